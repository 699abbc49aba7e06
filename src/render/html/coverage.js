// The figures of `stats`.

function coverageRows({ rows, counts }) {
  const share = (part, whole) => whole ? 100 * part / whole : null;
  const percent = value => value == null ? "–" : `${value.toFixed(1)}%`;
  const columns = [
    { name: "Variable", style: "name", key: row => row[2] },
    { name: "Function", style: "name", key: row => row[1] },
    { name: "Unit", style: "name", key: row => row[0] },
    { name: "Uncovered bytes", style: "figure", key: row => row[3] - row[4] },
    { name: "Scope bytes", style: "figure", key: row => row[3] },
    { name: "Bytes covered", style: "figure", key: row => share(row[4], row[3]), text: percent },
    { name: "Lines covered", style: "figure", key: row => share(row[6], row[5]), text: percent },
  ];
  const kind = el("select", { onchange: drawHeads, "aria-label": "Rows" }, ["Units", "Functions", "Variables"].map(name => el("option", {}, name)));
  const search = el("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", oninput: drawRows });
  const heads = el("tr", {}), body = el("tbody", {}), rest = el("div", {});
  const shown = () => columns.slice(2 - kind.selectedIndex);
  let sorted = columns[3], direction = -1;

  // A row with no figure comes last in both directions.
  function compare(left, right) {
    const [a, b] = [sorted.key(left), sorted.key(right)];
    return a == null || b == null ? (a == null) - (b == null) : direction * ((a > b) - (a < b));
  }

  // The heads stay in place, so the one that was pressed keeps the focus.
  function drawRows() {
    const all = rows[kind.selectedIndex], count = counts[kind.selectedIndex];
    const wanted = all.filter(row => row.slice(0, 3).some(name => name?.includes(search.value))).sort(compare);
    for (const [index, column] of shown().entries()) {
      heads.cells[index].ariaSort = column != sorted ? null : direction > 0 ? "ascending" : "descending";
    }
    const cell = ({ style, key, text }, row) => el("td", { class: style }, text ? text(key(row)) : key(row));
    replace(rest, paged(replace(body), wanted, row => el("tr", {}, shown().map(column => cell(column, row)))),
      count > all.length && el("p", { class: "faint" }, prose(`The worst ${all.length} of ${count} are here; \`--format json\` has all.`)));
  }

  function sortBy(column) {
    direction = column == sorted ? -direction : 1;
    sorted = column;
    drawRows();
  }

  function drawHeads() {
    replace(heads, shown().map(column => el("th", { class: column.style }, el("button", { onclick: () => sortBy(column) }, column.name))));
    drawRows();
  }

  kind.selectedIndex = 1;
  drawHeads();
  return [el("div", { class: "filters" }, kind, search),
    el("div", { class: "wide" }, el("table", { class: "figures sortable" }, el("thead", {}, heads), body)), rest];
}

function coverage(figures) {
  const most = Math.max(1, ...figures.histogram.map(([, count]) => count));
  const bar = ([label, count]) => el("tr", {}, el("td", { class: "figure" }, label), el("td", { class: "figure" }, count),
    el("td", { class: "bars" }, el("div", { class: "bar", style: `width: ${100 * count / most}%` })));
  return [el("div", { class: "columns" }, figures.changes.map(table)),
    el("div", { class: "columns" },
      el("div", {}, el("h2", {}, "Coverage"),
        el("table", {}, figures.totals.map(([label, text]) => el("tr", {}, el("th", {}, label), el("td", {}, text))))),
      el("div", {}, el("h2", {}, "Locals, by the share of their scope that is covered"), el("table", {}, figures.histogram.map(bar)))),
    el("h2", {}, "In detail"), coverageRows(figures)];
}
