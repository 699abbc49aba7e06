// The page's data, and the elements that every view is made of.

const data = JSON.parse(document.getElementById("data").textContent);
const ROWS_AT_ONCE = 100;

// Strings become text nodes here, and nowhere is markup parsed.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(child => child != null && child !== false));
  return node;
}

const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const replace = (node, ...children) => { node.replaceChildren(); return fill(node, {}, children); };
const faint = (...children) => el("span", { class: "faint" }, children);
const counted = (count, noun) => `${count} ${noun}${count == 1 ? "" : "s"}`;
const fileName = path => path?.split("/").at(-1);

// Text between backquotes is code.
const prose = text => text.split("`").map((part, index) => index % 2 ? el("code", {}, part) : part);

// Adds rows to a container as they are asked for, and gives the button that asks.
function paged(container, items, makeRow) {
  let shown = 0;
  const more = el("button", { onclick: add });
  function add() {
    container.append(...items.slice(shown, shown += ROWS_AT_ONCE).map(makeRow));
    more.hidden = shown >= items.length;
    more.textContent = `Show more (${items.length - shown} left)`;
  }
  add();
  return more;
}

// Each row has a name and then figures.
function table({ heads, rows }) {
  const row = (tag, cells) => el("tr", {}, cells.map((cell, index) => el(tag, { class: index ? "figure" : "name" }, cell)));
  return el("table", { class: "figures" }, row("th", heads), rows.map(cells => row("td", cells)));
}

// Gives each item an address that is made of its names, so that it stays the same from one run to the next.
function addressed(kind, items, namesOf) {
  const byAddress = new Map(), uses = new Map();
  for (const item of items) {
    const plain = `#/${kind}/${namesOf(item).filter(name => name != null).map(encodeURIComponent).join("/")}`;
    uses.set(plain, (uses.get(plain) ?? 0) + 1);
    item.address = uses.get(plain) > 1 ? `${plain};${uses.get(plain)}` : plain;
    byAddress.set(item.address, item);
  }
  return byAddress;
}
