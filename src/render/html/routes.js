// Each view has an address, so it can be sent to someone, and Back works.

const subject = data.sections.length == 1 ? data.sections[0].name : counted(data.sections.length, "test");
const main = el("main", {});
// The lists are made once. On the way back they have their filters, their scrolling and their focus as they were left.
const lists = new Map();
let current = null;

function list(make) {
  if (!lists.has(make)) lists.set(make, make());
  return lists.get(make);
}

function viewAt(address) {
  const rule = address.match(/^#\/rule\/(.*)/)?.[1];
  if (findingsByAddress.has(address)) return findingView(findingsByAddress.get(address));
  if (functionsByAddress.has(address)) return functionView(functionsByAddress.get(address));
  if (Object.hasOwn(data.rules, rule)) return ruleView(rule);
  if (address == "#/functions") return list(functionsView);
  if (["", "#/"].includes(address)) return list(overview);
  return { title: "Not found", content: el("h2", { tabindex: -1 }, "This page has nothing at that address.") };
}

function show() {
  if (current) Object.assign(current, { scrolled: scrollY, focused: main.contains(document.activeElement) ? document.activeElement : null });
  current = viewAt(location.hash);
  current.node ??= el("div", {}, current.content);
  replace(main, current.node);
  document.title = `${current.title} · ${subject} · dwcheck`;
  (current.focused ?? main.querySelector("h2[tabindex]"))?.focus({ preventScroll: true });
  scrollTo(0, current.scrolled ?? 0);
  current.whenShown?.();
}

history.scrollRestoration = "manual";
fill(document.body, {}, [
  el("header", {}, el("h1", {}, faint("dwcheck "), subject), el("nav", { class: "links" }, el("a", { href: "#/" }, "Overview"),
    functions.length > 0 && el("a", { href: "#/functions" }, `Functions (${functions.length})`))),
  main]);
addEventListener("hashchange", show);
show();
