// The list of findings with its filters, and the views of one finding, one function and one rule.

const NOTES_AT_FIRST = 20;
const findingsByAddress = addressed("finding", data.findings, it => [it.rule, it.function, it.variable, fileName(it.file), it.line]);
for (const chart of data.charts) chart.findings = [];
for (const finding of data.findings) data.charts[finding.chart]?.findings.push(finding);
const functions = data.charts.filter(chart => chart.function != null);
const functionsByAddress = addressed("function", functions, chart => [chart.function, fileName(chart.sources[0]?.path)]);

const levelName = finding => finding.known ? "known" : finding.level;
const levelOf = finding => el("b", { class: `level ${finding.level}` }, levelName(finding));

function placeOf(finding) {
  const file = finding.file && [fileName(finding.file), finding.line].filter(part => part != null).join(":");
  return [finding.function, file, data.sections.length > 1 && data.sections[finding.section].name].filter(Boolean).join(", ");
}

function findingList(findings) {
  const row = finding => el("li", {}, el("a", { href: finding.address }, levelOf(finding),
    el("span", {}, prose(finding.message), el("br", {}), faint(`${finding.rule} · ${placeOf(finding)}`))));
  const list = el("ul", { class: "findings" });
  return [list, paged(list, findings, row)];
}

// The findings that the filters let through, which Previous and Next go along.
let filtered = data.findings;

function filteredFindings() {
  const list = el("div", {}), count = el("span", { class: "faint", "aria-live": "polite" });
  const choice = (name, valueOf) => {
    const groups = [...Map.groupBy(data.findings, valueOf)].filter(([value]) => value != null);
    if (name != "level") groups.sort(([left], [right]) => left.localeCompare(right));
    const select = el("select", { name, "aria-label": name, onchange: draw }, el("option", { value: "" }, `Any ${name}`),
      groups.map(([value, all]) => el("option", { value }, `${value} (${all.length})`)));
    return { select, lets: finding => !select.value || valueOf(finding) == select.value };
  };
  const choices = [choice("level", levelName), ...["rule", "function", "variable"].map(name => choice(name, it => it[name]))];
  // Real programs have notes by the hundred, which would bury the rest of the overview.
  const isFault = finding => finding.level != "note", faults = data.findings.filter(isFault).length, [byLevel] = choices;
  if (faults > 0 && data.findings.length - faults > NOTES_AT_FIRST) {
    const option = el("option", { selected: "" }, `errors and warnings (${faults})`);
    byLevel.select.options[0].after(option);
    choices[0] = { ...byLevel, lets: finding => option.selected ? isFault(finding) : byLevel.lets(finding) };
  }
  const search = el("input", { type: "search", placeholder: "Filter by text", "aria-label": "Filter by text", oninput: draw });
  function draw() {
    const words = search.value.toLowerCase().replaceAll("`", "");
    const visibleText = it => `${levelName(it)} ${it.message.replaceAll("`", "")} ${it.rule} · ${placeOf(it)}`.toLowerCase();
    filtered = data.findings.filter(it => choices.every(({ lets }) => lets(it)) && visibleText(it).includes(words));
    count.textContent = `${filtered.length} of ${data.findings.length}`;
    replace(list, findingList(filtered));
  }
  draw();
  return [el("div", { class: "filters" }, choices.map(({ select }) => select), search, count),
    data.findings_left_out > 0 && el("p", { class: "faint" },
      prose(`${data.findings_left_out} more findings of the commonest rules are left out; \`--format json\` has all.`)),
    list];
}

function findingView(finding) {
  const chart = data.charts[finding.chart], view = chart && new ChartView(chart, finding);
  const sequence = filtered.includes(finding) ? filtered : data.findings, at = sequence.indexOf(finding);
  const neighbour = (other, words) => other && el("a", { href: other.address }, words);
  const detail = ([name, text]) => [el("dt", {}, name), el("dd", {}, text.includes("\n") ? el("pre", {}, text) : prose(text))];
  const evidence = [el("dl", {}, finding.circumstances && detail(["where", finding.circumstances]),
    finding.file && detail(["file", finding.file]), finding.details.map(detail), detail(["rule", data.rules[finding.rule].summary])),
    !chart?.function && finding.pc != null && finding.function && data.functions_left_out > 0 && el("p", { class: "faint" },
      prose(`This page has no room for its instructions; \`--in ${finding.function}\` makes one that has.`))];
  return {
    title: finding.message,
    content: [el("h2", { tabindex: -1 }, levelOf(finding), " ", prose(finding.message)),
      el("p", { class: "links" }, el("a", { href: `#/rule/${finding.rule}` }, finding.rule),
        chart?.address ? el("a", { href: chart.address }, placeOf(finding)) : el("span", {}, placeOf(finding)),
        faint(`${at + 1} of ${sequence.length}`), neighbour(sequence[at - 1], "Previous"), neighbour(sequence[at + 1], "Next")),
      view ? view.draw(evidence) : evidence],
    whenShown: () => view?.scroll(),
  };
}

function functionView(chart) {
  const view = new ChartView(chart, null);
  return {
    title: chart.function,
    content: [el("h2", { tabindex: -1 }, el("code", {}, chart.function), " ", faint(fileName(chart.sources[0]?.path))),
      view.draw(chart.findings.length ? findingList(chart.findings) : el("p", {}, "It has no findings."))],
    whenShown: () => view.scroll(),
  };
}

function functionsView() {
  const list = el("div", {});
  const search = el("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", oninput: draw });
  const countsOf = chart => ["error", "warning", "note"].map(level => chart.findings.filter(it => it.level == level).length);
  const row = chart => el("tr", {},
    el("td", { class: "name" }, el("a", { href: chart.address }, chart.function), " ", faint(fileName(chart.sources[0]?.path))),
    countsOf(chart).map(count => el("td", { class: "figure" }, count || "")));
  function draw() {
    const rows = table({ heads: ["function", "errors", "warnings", "notes"], rows: [] });
    const wanted = functions.filter(chart => chart.function.toLowerCase().includes(search.value.toLowerCase()));
    replace(list, rows, paged(rows, wanted, row));
  }
  draw();
  return {
    title: "Functions",
    content: [el("h2", { tabindex: -1 }, "Functions"), el("div", { class: "filters" }, search),
      data.functions_left_out > 0 && el("p", { class: "faint" },
        prose(`${data.functions_left_out} more are left out, the least grave first; \`--in NAME\` draws any.`)),
      list],
  };
}

function ruleView(name) {
  const { summary, explanation } = data.rules[name], findings = data.findings.filter(finding => finding.rule == name);
  return {
    title: name,
    content: [el("h2", { tabindex: -1 }, name), el("p", {}, el("b", {}, prose(`${summary}.`))),
      explanation.split("\n\n").map(paragraph => el("p", { class: "prose" }, prose(paragraph))),
      el("h3", {}, counted(findings.length, "finding")), findingList(findings)],
  };
}
