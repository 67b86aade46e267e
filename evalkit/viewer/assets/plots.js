// The card's table, each score against the cited ones, and scores over time.
"use strict";

const TICKS = [0, 25, 50, 75, 100];
const points = (score) => score.toFixed(1);
const interval = (ci) => (ci ? ` (95%: ${points(ci[0])} to ${points(ci[1])})` : "");
const isPercentage = (mark) => mark.cell.scores[0] >= 0 && mark.cell.scores[0] <= 100;

function legend(names, kind) {
  return names.map((name, index) =>
    html("span", { class: `key ${kind} colour${index % 7}` }, name));
}

pages.scores = () => {
  const table = html("section", { class: "card" });
  table.innerHTML = overview.table; // evalkit's own template, which escapes every name
  for (const link of table.querySelectorAll("sup a")) {
    link.onclick = (event) => {
      event.preventDefault(); // The address's fragment chooses the page.
      table.querySelector(link.hash).scrollIntoView();
    };
  }
  table.append(...overview.advice.map((line) => html("p", {}, line)));
  const rows = overview.rows.filter((row) => row.marks.some(isPercentage));
  const named = (kind) => [...new Set(rows.flatMap((row) =>
    row.marks.filter((mark) => mark.kind === kind).map((mark) => mark.name)))];
  const names = { measured: named("measured"), cited: named("cited") };
  const lines = rows.map((row) => html("div", { class: "line" },
    html("a", { href: address({ page: "trials", row: row.id }) }, row.name), scorePlot(row, names)));
  const axis = svg("svg", { height: 20 }, TICKS.map((at) => svg("text", { x: `${at}%`, y: 14 }, at)));
  return [
    html("section", {},
      html("h2", {}, "Scores, with their 95% intervals"),
      html("p", {}, legend(names.measured, "measured"), legend(names.cited, "cited")),
      lines, html("div", { class: "line" }, html("span"), axis)),
    table,
  ];
};

function scorePlot(row, names) {
  const height = 20 + 12 * names.measured.length;
  const marks = row.marks.filter(isPercentage).map(({ name, kind, cell }) => {
    const index = names[kind].indexOf(name);
    const [x, y] = [`${cell.scores[0]}%`, 22 + 12 * index];
    const shapes = kind === "cited"
      ? [svg("line", { x1: x, x2: x, y1: 3, y2: 14 })]
      : [cell.ci95 && svg("line", { x1: `${cell.ci95[0]}%`, x2: `${cell.ci95[1]}%`, y1: y, y2: y }),
        svg("circle", { cx: x, cy: y, r: 4.5, class: cell.status })];
    return svg("g", { class: `${kind} colour${index % 7}` },
      svg("title", {}, `${name}: ${cell.text}${interval(cell.ci95)}`), shapes);
  });
  const grid = TICKS.map((at) =>
    svg("line", { class: "grid", x1: `${at}%`, x2: `${at}%`, y1: 0, y2: height }));
  return svg("svg", { height, role: "img", "aria-label": row.name }, grid, marks);
}

pages.history = () => {
  const labels = [...new Set(overview.runs.map((run) => run.label))];
  const plots = overview.rows.map((row) =>
    html("section", {}, html("h2", {}, row.name), historyPlot(row, labels)));
  return [
    html("p", {}, legend(labels, "measured"), "A hollow point is a partial score."),
    html("div", { class: "plots" }, plots),
  ];
};

function historyPlot(row, labels) {
  const runs = overview.runs;
  const x = (index) => 45 + (360 * (index + 0.5)) / runs.length;
  const y = (score) => 160 - 1.5 * score;
  const day = (run) => new Date(run.time * 1000).toISOString().slice(0, 10);
  const series = labels.map((label, colour) => {
    const nights = runs.map((run, index) => ({ run, index, ...run.scores[row.id] }))
      .filter((night) => night.run.label === label && typeof night.score === "number");
    return svg("g", { class: `measured colour${colour % 7}` },
      svg("polyline", { points: nights.map((it) => `${x(it.index)},${y(it.score)}`).join(" ") }),
      nights.map(({ run, index, score, ci95, status }) =>
        svg("a", { href: address({ page: "trials", run: index, row: row.id }) },
          svg("title", {}, `${run.name}, ${day(run)}: ${points(score)}${interval(ci95)}`),
          svg("line", { x1: x(index), x2: x(index), y1: y(ci95[0]), y2: y(ci95[1]) }),
          svg("circle", { cx: x(index), cy: y(score), r: 4, class: status }))));
  });
  return svg("svg", { viewBox: "0 0 420 185", role: "img", "aria-label": row.name },
    TICKS.map((at) => [
      svg("line", { class: "grid", x1: 35, x2: 415, y1: y(at), y2: y(at) }),
      svg("text", { x: 18, y: y(at) + 4 }, at)]),
    [...new Set([0, runs.length - 1])].map((index) =>
      svg("text", { x: Math.min(x(index), 385), y: 180 }, day(runs[index]))),
    series);
}
