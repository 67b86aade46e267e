// The page of scores: each metric against the card, why its trials failed, and the card's table.

const SCORE_TICKS = [0, 25, 50, 75, 100];

/** @returns {Promise<View>} */
async function scoresPage() {
  /** @type {Scores} */
  const scores = await load("scores");
  const sections = [...Map.groupBy(scores.rows, (row) => row.section)].map(([title, rows]) => [
    title && html("h2", { class: "section" }, title),
    rows.map((row) => scoreRow(row, scores)),
  ]);
  const content = [
    html("h1", {}, scores.card ? ["Scores against ", isolated(scores.card)] : "Scores"),
    shortfalls(scores),
    html("section", { class: "panel" }, scoreHeadings(scores), sections),
    cardTable(scores),
  ];
  return { title: "Scores", content };
}

/** @param {Scores} scores */
function shortfalls(scores) {
  return scores.columns.map((column, index) => {
    /** @param {ScoreCell} cell */
    const fallsShort = (cell) =>
      cell.column === index && cell.metrics.some((it) => it.verdict?.hasFailed);
    const rows = scores.rows.filter((row) => row.cells.some(fallsShort));
    const names = rows.map((row, n) => [n > 0 && ", ", isolated(row.name)]);
    const start = scores.columns.length > 1 ? [isolated(column), " is clearly"] : "Clearly";
    return (
      rows.length > 0 &&
      html("p", { class: "notice bad" }, start, " worse than the card: ", names, ".")
    );
  });
}

/** @param {Scores} scores */
function scoreHeadings({ card }) {
  const axis = svg(
    "svg",
    { height: 16, "aria-hidden": "true" },
    SCORE_TICKS.map((at) => svg("text", { x: `${at}%`, y: 12 }, at)),
  );
  const headings = card ? ["Score", "Card", "Difference", "Verdict"] : ["Score"];
  return [
    html(
      "p",
      { class: "legend" },
      html("span", { class: "key dot" }, "measured, with its 95% interval"),
      html("span", { class: "key ring" }, "partial"),
      card && [
        html("span", { class: "key bar" }, card),
        html("span", { class: "key tick" }, "other cited models"),
      ],
    ),
    html(
      "div",
      { class: "metric headings" },
      html("span"),
      axis,
      headings.map((it) => html("span", {}, it)),
    ),
  ];
}

/** @param {ScoreRow} row @param {Scores} scores */
function scoreRow(row, scores) {
  const isOneLine = scores.columns.length === 1 && row.cells[0].metrics.length === 1;
  const run = overview.runs.findLast((it) => row.cells.some((cell) => cell.run === it.id));
  const name = html(
    "h3",
    {},
    html("a", { href: address({ page: "trials", run: run?.id, row: row.id }) }, row.name),
  );
  const cells = row.cells.map((cell) => [
    cell.metrics.map((metric, index) => {
      const words = [
        scores.columns.length > 1 && scores.columns[cell.column],
        cell.metrics.length > 1 && metric.name,
      ];
      const href = address({ page: "trials", run: cell.run, row: row.id });
      const label = isOneLine
        ? name
        : html("a", { href, class: "column" }, words.filter(Boolean).join(": "));
      return metricLine(label, row, cell, index, scores.card);
    }),
    scoreDetails(row, cell),
  ]);
  return html("article", { class: "row" }, !isOneLine && name, cells);
}

/** @param {Child} label @param {ScoreRow} row @param {ScoreCell} cell @param {number} index @param {string | null} card */
function metricLine(label, row, cell, index, card) {
  const { score, ci95, verdict } = cell.metrics[index];
  const marks = cell.cited
    .toSorted(([a], [b]) => Number(a === card) - Number(b === card))
    .map(([name, them]) =>
      svg(
        "line",
        {
          class: name === card ? "card" : "cited",
          x1: `${them[index]}%`,
          x2: `${them[index]}%`,
          y1: 1,
          y2: name === card ? 27 : 8,
        },
        svg("title", {}, `${name}: ${them[index]}`),
      ),
    );
  return html(
    "div",
    { class: `metric colour${cell.column % 6}${verdict?.hasFailed ? " short" : ""}` },
    label,
    scorePlot(cell.metrics[index], cell.status, score === null ? [] : marks),
    html("span", { class: "score", title: intervalText(ci95) }, scoreText(score)),
    verdict && [
      html("span", { class: "theirs" }, scoreText(verdict.card)),
      verdict.difference === null
        ? html("span", {}, "—")
        : differenceOf(verdict.difference, row.lowerIsBetter),
      html("span", {}, badge(verdict.word, verdict.hasFailed ? "failed" : verdict.word)),
    ],
  );
}

/** @param {MetricScore} metric @param {string} status @param {Child} marks */
function scorePlot({ score, ci95 }, status, marks) {
  const label =
    score === null
      ? "No score"
      : `${scoreText(score)}, with a 95% interval from ${intervalText(ci95)}`;
  return svg(
    "svg",
    { height: 28, role: "img", "aria-label": label },
    SCORE_TICKS.map((at) =>
      svg("line", { class: "rule", x1: `${at}%`, x2: `${at}%`, y1: 0, y2: 28 }),
    ),
    score !== null &&
      svg(
        "g",
        { class: "measured" },
        svg("title", {}, label),
        ci95 && svg("line", { x1: `${ci95[0]}%`, x2: `${ci95[1]}%`, y1: 17, y2: 17 }),
        svg("circle", { cx: `${score}%`, cy: 17, r: 5, class: status }),
      ),
    marks,
  );
}

/** @param {ScoreRow} row @param {ScoreCell} cell */
function scoreDetails(row, cell) {
  const id = `${row.id}:${cell.column}`;
  const notes = [
    ...new Set([...cell.notes, ...cell.metrics.flatMap((it) => it.verdict?.remarks ?? [])]),
  ];
  /** @param {[string, number]} cause */
  const causeLink = ([cause, trials]) =>
    html(
      "a",
      { href: address({ page: "trials", run: cell.run, row: row.id, cause }) },
      isolated(cause),
      ` (${grouped(trials)})`,
    );
  const [first, others] = [cell.causes.slice(0, 5), cell.causes.slice(5)];
  return html(
    "div",
    { class: "facts" },
    html(
      "span",
      {},
      cell.planned ? `${grouped(cell.graded)} of ${grouped(cell.planned)} graded` : "not run",
      overview.runs.length > 1 && [" in ", isolated(namedRun(cell.run).name)],
    ),
    cell.caveats.map((it) => badge(it, "partial")),
    cell.metrics.map(
      ({ verdict }) =>
        verdict?.basis &&
        html("span", {}, `compared as ${verdict.basis}, with ungraded trials as worst`),
    ),
    cell.figures.map(([name, figure]) => html("span", {}, `${name} ${scoreText(figure)}`)),
    first.map(causeLink),
    others.length > 0 &&
      fold(`causes:${id}`, counted(others.length, "more cause"), () =>
        html("div", { class: "facts" }, others.map(causeLink)),
      ),
    notes.length > 0 && fold(`notes:${id}`, counted(notes.length, "note"), () => remarkList(notes)),
    cell.groups.length > 0 && fold(`groups:${id}`, "By group", () => groupTable(cell)),
  );
}

/** @param {ScoreCell} cell */
function groupTable({ groups, metrics, column }) {
  const names = metrics.flatMap((it) => [metrics.length > 1 ? it.name : "Score", "95% interval"]);
  const lines = groups.map((group) => [
    isolated(group.name || "(no group)"),
    grouped(group.tasks),
    ...group.metrics.flatMap((it) => [scoreText(it.score), intervalText(it.ci95)]),
    html("div", { class: `plot colour${column % 6}` }, scorePlot(group.metrics[0], "", [])),
  ]);
  return grid("groups", ["Group", "Tasks", ...names, ""], lines);
}

/** @param {Scores} scores */
function cardTable(scores) {
  const table = html("div", {
    class: "card",
    tabindex: 0,
    role: "group",
    "aria-label": "The card's table",
  });
  table.innerHTML = scores.table; // It is evalkit's own template, which escapes every name.
  for (const link of table.querySelectorAll("a")) {
    link.onclick = (event) => {
      event.preventDefault(); // The address's fragment chooses the page.
      table.querySelector(link.hash)?.scrollIntoView();
    };
  }
  append(
    table,
    scores.advice.map((line) => html("p", {}, line)),
  );
  return html("section", { class: "panel" }, html("h2", {}, "The table"), table);
}
