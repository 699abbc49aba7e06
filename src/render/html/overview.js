// The first view: what was run, how it went, and what it found.

function fixedList(fixed) {
  const rows = el("table", { class: "figures" });
  const row = ([rule, subject]) => el("tr", {}, el("td", { class: "rule" }, rule), el("td", { class: "name" }, subject));
  return [el("h2", {}, `Fixed: ${counted(fixed.length, "finding")}`), rows, paged(rows, fixed, row)];
}

function suiteTable(sections) {
  const rows = el("table", { class: "figures" });
  const row = ({ name, summary }) => el("tr", {}, el("td", { class: "name" }, name), el("td", {}, summary));
  return [el("h2", {}, counted(sections.length, "test")), rows, paged(rows, sections, row)];
}

function overview() {
  const { sections, compilers } = data, isSuite = sections.length != 1;
  const all = name => sections.flatMap(section => section[name] ?? []);
  const shortfall = ({ name, shortfalls }) => shortfalls.map(text =>
    el("p", {}, el("b", { class: "level error" }, "incomplete"), " ", isSuite && `${name}: `, prose(text)));
  const others = compilers.length > 1 && el("details", {}, el("summary", {}, `and ${compilers.length - 1} more`),
    compilers.slice(1).map(name => el("div", {}, name)));
  const tables = (title, list) => list.length > 0 && [el("h2", {}, title), el("div", { class: "columns" }, list.map(table))];
  return {
    title: "Overview",
    content: [
      !isSuite && !data.coverage && el("p", { class: "summary" }, sections[0].summary), sections.map(shortfall),
      el("dl", {}, el("dt", {}, "command"), el("dd", {}, el("code", {}, data.command), faint(` (version ${data.version})`)),
        compilers.length > 0 && [el("dt", {}, "compiler"), el("dd", {}, compilers[0], others)]),
      el("div", { class: "columns" }, all("totals").map(table)),
      data.coverage && coverage(data.coverage),
      data.findings.length > 0 && [el("h2", {}, "Findings"), filteredFindings()],
      all("fixed").length > 0 && fixedList(all("fixed")),
      tables("What has changed most", all("movers")),
      isSuite ? suiteTable(sections) : tables("What was not checked", all("gaps"))],
  };
}
