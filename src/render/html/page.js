"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const PAGE = 100, SIGNS = { right: "✓", wrong: "✗", unavailable: "", unchecked: "?" };

// Strings become text nodes here, and nowhere is markup parsed.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value; else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(child => child != null && child !== false));
  return node;
}
const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Its content is made when it is first opened, so that a large page opens at once.
function lazy(title, make, isOpen) {
  const node = el("details", {}, el("summary", {}, title));
  const open = () => node.childElementCount == 1 && fill(node, {}, [make()]);
  node.ontoggle = open;
  if (isOpen) { node.open = true; open(); }
  return node;
}

function paged(container, items, make) {
  let shown = 0;
  const more = el("button", { onclick: add });
  function add() {
    container.append(...items.slice(shown, shown += PAGE).map(make));
    more.hidden = shown >= items.length;
    more.textContent = `Show more (${items.length - shown} left)`;
  }
  add();
  return more;
}

function plot(track) {
  const samples = track.samples.filter(sample => sample.actual != null && isFinite(sample.actual));
  if (!samples.length) return null;
  const values = samples.flatMap(sample => [sample.actual, sample.expected]).filter(text => text != null && isFinite(text));
  const [low, high] = [(a, b) => +b < +a ? b : a, (a, b) => +b > +a ? b : a].map(pick => values.reduce(pick));
  const [first, last] = [samples[0].step, samples.at(-1).step];
  const x = step => 20 + 520 * (last > first ? (step - first) / (last - first) : .5);
  const y = value => 100 - 75 * (+high > +low ? (value - low) / (high - low) : .5);
  const dot = ({ step, actual, expected }) => svg("g", {},
    svg("title", {}, `step ${step}: ${actual}` + (expected == null ? "" : `, expected ${expected}`)),
    expected != null && isFinite(expected) && svg("circle", { cx: x(step), cy: y(expected), r: 6, class: "expected" }),
    svg("circle", { cx: x(step), cy: y(actual), r: 3, class: expected == null ? "unjudged" : expected == actual ? "actual" : "differs" }));
  return el("div", {}, el("h3", {}, track.variable, el("span", { class: "faint" }, " over the run: dots are read, rings expected")),
    svg("svg", { viewBox: "0 0 560 125", role: "img" }, svg("text", { x: 4, y: 13 }, high), svg("text", { x: 4, y: 120 }, low),
      svg("text", { x: 556, y: 120, "text-anchor": "end" }, `steps ${first} to ${last}`), samples.map(dot)));
}

function narration(track, span) {
  const width = Math.max(0, ...span.narration.map(line => line.operation.length));
  const told = span.narration.map(line => `  ${line.operation.padEnd(width)}  ${line.failure ?? `[${line.stack.join(", ")}]`}`);
  const heading = `${track.variable} is ${span.readable ?? "optimized out"}: ${span.verdict}`;
  return [heading, ...(told.length ? told : [span.operations ?? ""])].join("\n");
}

function chart(it, all) {
  const findings = all.filter(({ place }) => (place.inlined_into ?? place.function) == it.function);
  const isOwn = ({ file }) => file?.split("/").at(-1) == it.file?.split("/").at(-1);
  const source = it.source.map(([line, text], index) => {
    const here = findings.filter(({ place }) => place.line == line && isOwn(place));
    return [index > 0 && it.source[index - 1][0] + 1 < line && el("tr", {}, el("td", { class: "faint" }, "⋮")),
      el("tr", { class: here.length ? "marked" : "" }, el("td", { class: "faint" }, line), el("td", {}, text)),
      here.slice(0, 5).map(finding => el("tr", {}, el("td", {}), el("td", { class: `remark ${finding.level}` }, finding.message)))];
  });
  const detail = el("pre", { "aria-live": "polite" }, "Click a range to see its expression narrated.");
  const worst = it.tracks[0]?.spans.find(span => span.verdict == "wrong");
  if (worst) detail.textContent = narration(it.tracks[0], worst);
  const cell = (track, index) => {
    const span = track.spans.find(span => span.first <= index && index <= span.last);
    if (!span) return el("td", {});
    const show = () => { detail.textContent = narration(track, span); };
    return span.first == index && el("td", { class: `span ${span.verdict}`, rowspan: span.last - span.first + 1, tabindex: 0,
      title: `${track.variable} in ${track.function}: ${span.verdict}`, onclick: show, onfocus: show }, SIGNS[span.verdict]);
  };
  const marked = new Set(findings.map(finding => finding.place.pc));
  const code = it.instructions.map(({ pc, text, line }, index) => el("tr", { class: marked.has(pc) ? "marked" : "" },
    it.tracks.map(track => cell(track, index)), el("td", { class: "faint" }, line), el("td", { class: "faint" }, pc), el("td", {}, text)));
  const heads = el("tr", {}, [...it.tracks.map(track => track.variable), "line", "address", "instruction"].map(name => el("th", {}, name)));
  return el("div", { class: "columns" },
    el("div", {}, el("div", { class: "scroll" }, source.length ? el("table", { class: "code" }, source) : "The source was not found."), it.tracks.map(plot)),
    el("div", {}, el("div", { class: "scroll" }, el("table", { class: "code" }, heads, code)),
      it.left_out > 0 && el("p", { class: "faint" }, `${it.left_out} more instructions are left out.`), detail));
}

function report(section) {
  const list = el("div", {}), filter = el("input", { type: "search", placeholder: "Filter findings", oninput: draw });
  function draw() {
    const wanted = section.findings.filter(finding => finding.text.includes(filter.value));
    const row = finding => lazy([el("b", { class: finding.level }, finding.rule), " ", finding.message, " ",
      el("span", { class: "faint" }, finding.place.function)], () => el("pre", {}, finding.text));
    const rows = el("div", { class: "scroll" });
    list.replaceChildren(rows, paged(rows, wanted, row));
  }
  draw();
  const total = section.counts.reduce((sum, [, , count]) => sum + count, 0);
  return [el("h1", {}, section.name), el("p", {}, section.summary), section.shortfalls.map(text => el("p", { class: "error" }, text)),
    total > 0 && [el("h2", {}, "Findings"), total > 10 && [filter, section.counts.map(([level, rule, count]) =>
      el("button", { class: level, onclick() { filter.value = `[${rule}]`; draw(); } }, `${count} ${rule}`))],
      total > section.findings.length && el("p", { class: "faint" }, `${section.findings.length} of ${total} are listed; --format json has all.`), list],
    section.charts.length > 0 && [el("h2", {}, "Functions"),
      el("p", {}, Object.entries(SIGNS).map(([name, sign]) => el("span", { class: `key ${name}` }, `${sign} ${name}`))),
      section.charts.map((it, index) => lazy([el("b", {}, it.function), " ", el("span", { class: "faint" }, it.file)], () => chart(it, section.findings), index == 0))]];
}

function coverage({ totals, histogram, rows, counts }) {
  const share = (part, whole) => whole ? 100 * part / whole : -1, percent = value => value < 0 ? "-" : `${value.toFixed(1)}%`;
  const columns = [["Variable", row => row[2]], ["Function", row => row[1]], ["Unit", row => row[0]], ["Uncovered bytes", row => row[3] - row[4]],
    ["Scope bytes", row => row[3]], ["Bytes covered", row => share(row[4], row[3]), percent], ["Lines covered", row => share(row[6], row[5]), percent]];
  const kind = el("select", { onchange: draw, "aria-label": "Rows" }, ["Units", "Functions", "Variables"].map(name => el("option", {}, name)));
  const filter = el("input", { type: "search", placeholder: "Filter by name", oninput: draw }), place = el("div", {});
  let [sorted, sign] = [columns[3], -1];
  function draw() {
    const depth = kind.selectedIndex, shown = columns.slice(2 - depth), key = sorted[1];
    const wanted = rows[depth].filter(row => row.slice(0, 3).some(name => name?.includes(filter.value)));
    wanted.sort((left, right) => sign * ((key(left) > key(right)) - (key(left) < key(right))));
    const style = column => ({ class: columns.indexOf(column) < 3 ? "name" : "" });
    const head = column => el("th", style(column), el("button", { onclick() { [sorted, sign] = [column, column == sorted ? -sign : 1]; draw(); } },
      column[0], column == sorted && (sign > 0 ? " ▲" : " ▼")));
    const table = el("table", { class: "figures" }, el("tr", {}, shown.map(head)));
    const more = paged(table, wanted, row => el("tr", {}, shown.map(column => el("td", style(column), (column[2] ?? String)(column[1](row))))));
    place.replaceChildren(table, more, counts[depth] > rows[depth].length ? `The worst ${rows[depth].length} of ${counts[depth]} are here; --format json has all.` : "");
  }
  kind.selectedIndex = 1;
  draw();
  const most = Math.max(1, ...histogram.map(([, count]) => count));
  return [el("div", { class: "columns" },
    el("div", {}, el("h2", {}, "Coverage"), el("table", {}, totals.map(([label, text]) => el("tr", {}, el("th", {}, label), el("td", {}, text))))),
    el("div", {}, el("h2", {}, "Locals by the share of their scope that is covered"), el("table", {}, histogram.map(([label, count]) =>
      el("tr", {}, el("td", {}, label), el("td", {}, count), el("td", {}, el("div", { class: "bar", style: `width: ${24 * count / most}em` }))))))),
    el("h2", {}, "In detail"), kind, filter, place];
}

document.title = `dwcheck: ${data.sections.map(section => section.name).join(", ")}`;
fill(document.body, {}, [data.sections.map(report), data.coverage && coverage(data.coverage)]);
