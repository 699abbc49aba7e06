// A function's source beside its instructions, with a column for each variable and a plot of its values.

const SIGNS = { right: "✓", wrong: "✗", suspect: "!", unchecked: "?", unavailable: "–" };
const COLUMNS_AT_FIRST = 4;

function plot(track) {
  const samples = track.samples.filter(sample => isFinite(sample.actual));
  if (!samples.length) return null;
  const values = samples.flatMap(sample => [sample.actual, ...sample.expected]).filter(isFinite);
  const low = values.reduce((least, value) => +value < +least ? value : least);
  const high = values.reduce((most, value) => +value > +most ? value : most);
  const [first, last] = [samples[0].step, samples.at(-1).step];
  const x = step => 20 + 520 * (last > first ? (step - first) / (last - first) : .5);
  const y = value => 100 - 75 * (+high > +low ? (value - low) / (high - low) : .5);
  const mark = ({ step, standing, actual, expected }) => svg("g", { class: `sample ${standing}` },
    svg("title", {}, `step ${step}: ${actual}, ${expected.length ? `expected ${expected.join(" or ")}` : standing}`),
    expected.filter(isFinite).map(value => svg("circle", { cx: x(step), cy: y(value), r: 6, class: "expected" })),
    expected.length || standing == "wrong"
      ? svg("text", { x: x(step), y: y(actual) + 5 }, SIGNS[standing])
      : svg("circle", { cx: x(step), cy: y(actual), r: 3 }));
  const caption = ` over the run. A dot is a reading, ${SIGNS.wrong} a wrong one, and a ring what was expected.`;
  return el("figure", {}, el("figcaption", {}, el("code", {}, track.subject), faint(caption)),
    svg("svg", { viewBox: "0 0 560 125", role: "img", "aria-label": `${track.subject} over the run` },
      svg("text", { x: 4, y: 13 }, high), svg("text", { x: 4, y: 120 }, low),
      svg("text", { x: 556, y: 120, "text-anchor": "end" }, `steps ${first} to ${last}`), samples.map(mark)));
}

function narration(span) {
  const width = Math.max(0, ...span.narration.map(line => line.operation.length));
  const told = span.narration.map(line => `  ${line.operation.padEnd(width)}  ${line.failure ?? `[${line.stack.join(", ")}]`}`);
  return [span.readable ?? "optimized out", ...(told.length ? told : [span.operations ?? ""])].join("\n");
}

// The index of the instruction that an address is in, or -1.
function instructionAt(chart, pc) {
  return pc == null ? -1 : chart.instructions.findLastIndex(instruction => BigInt(instruction.pc) <= BigInt(pc));
}

const excerptOf = (chart, finding) => chart.sources.findIndex(({ name, path }) => [name, path].includes(finding.path));
const spanAt = (track, index) => track.spans.find(span => span.first <= index && index <= span.last);

// Scrolls only the pane, and not the page around it.
function centre(pane, row) {
  if (!row) return;
  pane.scrollTop += row.getBoundingClientRect().top - pane.getBoundingClientRect().top - pane.clientHeight / 2;
}

class ChartView {
  // `finding` is the one that is being looked at, if any is.
  constructor(chart, finding) {
    this.chart = chart;
    this.finding = finding;
    this.focus = instructionAt(chart, finding?.pc);
    this.shown = new Set(this.tracksThatMatter());
    this.sourcePane = el("div", { class: "pane source", tabindex: 0, role: "region", "aria-label": "Source" });
    this.codePane = el("div", { class: "pane instructions", tabindex: 0, role: "region", "aria-label": "Instructions" });
    this.ranges = el("select", { "aria-label": "Range", onchange: () => this.select(...this.choices[this.ranges.selectedIndex], true) });
    this.narration = el("pre", { "aria-live": "polite" });
    this.plots = el("div", {});
  }

  tracksThatMatter() {
    const { chart: { tracks }, finding } = this;
    if (!finding) return tracks.slice(0, COLUMNS_AT_FIRST);
    const named = name => {
      const all = tracks.filter(track => track.variable == name || track.subject == name);
      const own = all.filter(track => track.function.split("<")[0] == finding.function?.split("<")[0]);
      const here = [own, all].map(some => some.filter(track => spanAt(track, this.focus)));
      return [...here, own].find(some => some.length) ?? [];
    };
    const own = [finding.variable, ...finding.operands].flatMap(named);
    return (own.length ? own : tracks.filter(track => spanAt(track, this.focus))).slice(0, COLUMNS_AT_FIRST);
  }

  drawSource() {
    const { chart, finding } = this, rows = [];
    const byLine = Map.groupBy(chart.findings, own => `${excerptOf(chart, own)}:${own.line}`);
    this.sourceRows = new Map();
    for (const [index, { path, lines }] of chart.sources.entries()) {
      rows.push(el("tr", {}, el("th", { colspan: 2 }, fileName(path), !lines.length && faint(` was not found at ${path}`))));
      for (const [at, [line, text]] of lines.entries()) {
        const here = byLine.get(`${index}:${line}`) ?? [], faults = here.filter(own => own.level != "note" || own == finding);
        const row = el("tr", { class: here.includes(finding) ? "focus" : faults.length ? "marked" : "" },
          el("td", { class: "faint figure" }, line), el("td", {}, text));
        this.sourceRows.set(`${index}:${line}`, row);
        const remark = own => el("tr", {}, el("td", {}), el("td", { class: "remark" },
          el("a", { href: own.address, tabindex: -1 }, levelOf(own), " ", prose(own.message))));
        rows.push(at > 0 && lines[at - 1][0] + 1 < line && el("tr", {}, el("td", { class: "faint figure" }, "⋮")),
          row, (finding ? [] : faults).map(remark));
      }
    }
    replace(this.sourcePane, rows.length ? el("table", { class: "code" }, rows) : faint("The debug info names no source."));
  }

  drawInstructions() {
    const { chart } = this, tracks = [...this.shown];
    const marked = new Set(chart.findings.filter(own => own.level != "note").map(own => instructionAt(chart, own.pc)));
    const cell = (track, index) => {
      const span = spanAt(track, index);
      if (!span) return el("td", {});
      const isFirst = span.first == index, title = `${track.subject} in ${track.function}: ${span.standing}`;
      return el("td", { class: `span ${span.standing}${isFirst ? " first" : ""}`, title, onclick: () => this.select(track, span) },
        (isFirst || index == this.focus) && SIGNS[span.standing]);
    };
    this.codeRows = chart.instructions.map(({ pc, text, line, follows_gap }, index) => el("tr",
      { class: `${index == this.focus ? "focus" : marked.has(index) ? "marked" : ""}${follows_gap ? " after-gap" : ""}` },
      tracks.map(track => cell(track, index)),
      el("td", { class: "faint figure line", onclick: () => this.showLine(line) }, line?.[1]),
      el("td", { class: "faint" }, pc), el("td", {}, text)));
    const heads = [tracks.map(track => el("th", { class: "track", title: track.subject }, track.subject)),
      ["line", "address", "instruction"].map(name => el("th", {}, name))];
    replace(this.codePane, el("table", { class: "code" }, el("tr", {}, heads), this.codeRows));
    this.choices = tracks.flatMap(track => track.spans.map(span => [track, span]));
    replace(this.ranges, this.choices.map(([track, { first, last, standing }]) =>
      el("option", {}, `${track.subject} from ${chart.instructions[first].pc} to ${chart.instructions[last].pc}: ${standing}`)));
    replace(this.plots, tracks.map(plot));
    const choice = this.choices.find(([, span]) => span.first <= this.focus && this.focus <= span.last)
      ?? this.choices.find(([, span]) => span.standing == "wrong") ?? this.choices[0];
    this.ranges.hidden = this.narration.hidden = !choice;
    if (choice) this.select(...choice);
  }

  showLine(line) {
    const row = this.sourceRows.get(line?.join(":"));
    this.sourcePane.querySelector(".visited")?.classList.remove("visited");
    row?.classList.add("visited");
    centre(this.sourcePane, row);
  }

  select(track, span, scrolls) {
    this.selected = span;
    this.ranges.selectedIndex = this.choices.findIndex(([, own]) => own == span);
    this.narration.textContent = `${track.subject} is ${narration(span)}`;
    for (const cell of this.codePane.querySelectorAll(".selected")) cell.classList.remove("selected");
    const column = [...this.shown].indexOf(track);
    for (const row of this.codeRows.slice(span.first, span.last + 1)) row.cells[column].classList.add("selected");
    if (scrolls) {
      centre(this.codePane, this.codeRows[span.first]);
      this.showLine(this.chart.instructions[span.first].line);
    }
  }

  picker() {
    const { tracks, tracks_left_out, function: own } = this.chart;
    const box = track => {
      const input = el("input", { type: "checkbox", onchange: () => {
        if (input.checked) this.shown.add(track);
        else this.shown.delete(track);
        this.drawInstructions();
      } });
      input.checked = this.shown.has(track);
      const worst = ["wrong", "suspect"].find(standing => track.spans.some(span => span.standing == standing));
      return el("label", {}, input, el("code", {}, track.subject), track.function != own && faint(` in ${track.function}`),
        worst && el("b", {}, ` ${SIGNS[worst]}`));
    };
    return el("details", { class: "picker" }, el("summary", {}, `Choose among ${counted(tracks.length, "variable")}`), tracks.map(box),
      tracks_left_out > 0 && el("p", { class: "faint" }, `${tracks_left_out} more, which have no findings, are left out.`));
  }

  // `evidence` stands under the source.
  draw(evidence) {
    const { instructions, instructions_left_out, tracks } = this.chart;
    this.drawSource();
    if (!instructions.length) return [this.sourcePane, evidence];
    this.drawInstructions();
    const key = Object.entries(SIGNS).map(([name, sign]) => el("span", { class: `key ${name}` }, `${sign} ${name}`));
    return [el("div", { class: "columns" }, this.sourcePane, this.codePane),
      el("div", { class: "columns" }, el("div", {}, evidence), el("div", {},
        instructions_left_out > 0 && el("p", { class: "faint" },
          `${counted(instructions_left_out, "instruction")} of this long function, far from any finding, are left out.`),
        tracks.length > 0 && [el("p", {}, key), this.picker()], this.ranges, this.narration, this.plots))];
  }

  // This needs the panes to be laid out.
  scroll() {
    const index = this.focus >= 0 ? this.focus : this.selected?.first ?? 0;
    const row = this.sourcePane.querySelector(".focus") ?? this.sourceRows.get(this.chart.instructions[index]?.line?.join(":"));
    centre(this.sourcePane, row);
    centre(this.codePane, this.codeRows?.[index]);
  }
}
