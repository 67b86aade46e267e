// The page of history: each metric by date, on a scale that fits its scores.

const CHART = { top: 12, bottom: 162, noScore: 182, dates: 206, height: 212 };
const HOUR = 3600;

/** @returns {Promise<View>} */
async function historyPage() {
  /** @type {[row: string, nights: Night[]][]} */
  const rows = await load("history");
  const scored = rows.flatMap(([, nights]) => nights).filter((it) => it.metrics[0].score !== null);
  const series = [...new Set(scored.map((it) => it.series))];
  const legend = html(
    "p",
    { class: "legend" },
    series.map((name, index) => html("span", { class: `key dot colour${index % 6}` }, name)),
    html("span", { class: "key ring" }, "partial"),
    html("span", { class: "key diamond" }, "unlike the others"),
    html("span", { class: "key cross" }, "no score"),
    html("span", { class: "key dashes" }, "another build"),
  );
  const panels = rows.map(([row, nights]) => {
    const metrics = [...new Set(nights.flatMap((it) => it.metrics.map((metric) => metric.name)))];
    return html(
      "section",
      { class: "panel" },
      html("h2", {}, rowName(row)),
      metrics.map((name) => [
        metrics.length > 1 && html("h3", {}, name),
        historyChart(row, nights, name, series),
      ]),
      fold(`nights:${row}`, counted(nights.length, "run"), () => nightTable(row, nights), {
        open: rows.length === 1,
      }),
    );
  });
  const hint = html(
    "p",
    { class: "faint" },
    "Choose a run to see which tasks flipped since the one before. Dates are in UTC.",
  );
  return {
    title: "History",
    content: [html("h1", {}, "History"), legend, hint, html("div", { class: "charts" }, panels)],
  };
}

/** @param {string} row @param {Night} night */
function nightAddress(row, { run, before, metrics }) {
  const canCompare = before && metrics[0].score !== null;
  return address(
    canCompare ? { page: "changes", run, against: before, row } : { page: "trials", run, row },
  );
}

/** @param {Night} night */
function nightRemarks(night) {
  return [
    night.unlike.length > 0 && `Unlike the others in ${night.unlike.join("; ")}`,
    night.status !== "complete" && night.reason,
    night.isJoined &&
      night.isNewBuild &&
      `Another build: ${namedRun(night.run).build || "unnamed"}`,
  ].filter((it) => typeof it === "string");
}

/** @param {string} row @param {Night[]} nights @param {string} metric @param {string[]} series */
function historyChart(row, nights, metric, series) {
  const points = nights.flatMap((night) => {
    const own = night.metrics.find((it) => it.name === metric);
    return own ? [{ night, run: namedRun(night.run), ...own }] : [];
  });
  // An unlike run may be a small sample, whose wide interval would flatten the rest.
  const ticks = scoreTicks(
    points.flatMap((it) =>
      it.score === null ? [] : it.night.unlike.length ? [it.score] : (it.ci95 ?? [it.score]),
    ),
  );
  const [low, high] = [ticks[0], ticks[ticks.length - 1]];
  const [first, last] = [points[0].run.time, points[points.length - 1].run.time];
  /** @param {number} time */
  const x = (time) => `${last > first ? 4 + (92 * (time - first)) / (last - first) : 50}%`;
  /** @param {number} score */
  const y = (score) =>
    CHART.bottom -
    ((CHART.bottom - CHART.top) * (Math.min(Math.max(score, low), high) - low)) / (high - low);
  /** @param {Night} night */
  const colour = (night) => `measured colour${Math.max(series.indexOf(night.series), 0) % 6}`;

  const joins = points.map(({ night, run, score }) => {
    const before = points.find((it) => it.run.id === night.before);
    if (!night.isJoined || score === null || typeof before?.score !== "number") return null;
    const ends = { x1: x(before.run.time), y1: y(before.score), x2: x(run.time), y2: y(score) };
    return svg(
      "g",
      { class: colour(night) },
      svg("line", { class: night.isNewBuild ? "join rebuilt" : "join", ...ends }),
    );
  });
  const marks = points.map(({ night, run, score, ci95 }) => {
    const said = [
      `${runTitle(run)}: ${score === null ? "no score" : scoreText(score)}`,
      ...nightRemarks(night),
    ].join(". ");
    const at = { x: x(run.time), y: score === null ? CHART.noScore : y(score) };
    return svg(
      "g",
      { class: colour(night) },
      ci95 &&
        svg("line", { class: "interval", x1: at.x, x2: at.x, y1: y(ci95[0]), y2: y(ci95[1]) }),
      svg(
        "a",
        {
          href: nightAddress(row, night),
          "aria-label": said,
          id: `night:${row}:${metric}:${run.id}`,
        },
        svg("title", {}, said),
        svg("svg", at, svg("circle", { class: "reach", r: 11 }), nightMark(night, score)),
      ),
    );
  });
  return svg(
    "svg",
    {
      class: "chart",
      height: CHART.height,
      role: "group",
      "aria-label": `${rowName(row)} by date`,
    },
    ticks.map((at) => [
      svg("line", { class: "rule", x1: 0, x2: "100%", y1: y(at), y2: y(at) }),
      svg("text", { class: "scale", x: -6, y: y(at) + 4 }, at),
    ]),
    dateTicks(first, last).map(([time, label]) =>
      svg("text", { class: "date", x: x(time), y: CHART.dates }, label),
    ),
    joins,
    marks,
  );
}

/** @param {Night} night @param {number | null} score */
function nightMark(night, score) {
  if (score === null) return svg("path", { class: "none", d: "M-4-4 4 4M-4 4 4-4" });
  if (night.unlike.length)
    return svg("path", { class: `unlike ${night.status}`, d: "M0-6 6 0 0 6-6 0Z" });
  return svg("circle", { class: `point ${night.status}`, r: 4 });
}

/** Round numbers that span the scores. @param {number[]} scores */
function scoreTicks(scores) {
  const [least, most] = scores.length ? [Math.min(...scores), Math.max(...scores)] : [0, 100];
  const step = [0.5, 1, 2, 5, 10, 20].find((it) => most - least <= 4 * it) ?? 25;
  const low = Math.min(Math.floor(least / step) * step, 100 - step);
  const steps = Math.max(Math.ceil((most - low) / step), 1);
  return Array.from({ length: steps + 1 }, (_, n) => low + n * step);
}

/** Midnights, or the two ends with their hours if those are close. @param {number} first @param {number} last @returns {[number, string][]} */
function dateTicks(first, last) {
  const day = 24 * HOUR;
  const format = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
  if (last - first < 2 * day) {
    return [...new Set([first, last])].map((it) => [
      it,
      `${format.format(it * 1000)}, ${timeText(it).slice(11)}`,
    ]);
  }
  const [start, step] = [Math.ceil(first / day) * day, Math.ceil((last - first) / day / 5) * day];
  const times = Array.from(
    { length: Math.floor((last - start) / step) + 1 },
    (_, n) => start + n * step,
  );
  return times.map((it) => [it, format.format(it * 1000)]);
}

/** @param {string} row @param {Night[]} nights */
function nightTable(row, nights) {
  const lines = nights.toReversed().map((night) => {
    const run = namedRun(night.run);
    return [
      html("a", { href: nightAddress(row, night) }, timeText(run.time)),
      isolated(run.name),
      night.metrics.map((it) => scoreText(it.score)).join(" / "),
      nightRemarks(night).join(". "),
    ];
  });
  return grid("nights", ["Date", "Run", "Score", "Remarks"], lines);
}
