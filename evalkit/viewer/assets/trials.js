// The page of trials: those of one run, filtered and searched.

/** @typedef {TrialKey & { number: number, outcome: string, marks: string[], causes: string[], grade: number | null }} Listed */

const FILTERS = /** @type {const} */ (["row", "outcome", "cause"]);
const [LINES_SHOWN, MOST_CAUSES, REDRAW_MS] = [50, 200, 200];
/** @type {WeakMap<TrialList, Listed[]>} */
const listings = new WeakMap();
/** The filters that the last change of run has dropped. */
let dropped = { run: "", filters: /** @type {string[]} */ ([]) };

/** @param {Run} run */
async function trialsOf(run) {
  /** @type {TrialList} */
  const list = await loadOfRun(run, "list");
  const trials =
    listings.get(list) ??
    list.lines.map(([number, task, repeat, kind, grade]) => {
      const [row, outcome, marks, causes] = list.kinds[kind];
      return { number, row, task, repeat, outcome, marks, causes, grade };
    });
  listings.set(list, trials);
  return trials;
}

/** The values under which a filter finds a trial. @param {Listed} trial @param {(typeof FILTERS)[number]} filter */
function valuesOf(trial, filter) {
  if (filter === "outcome") return [trial.outcome, ...trial.marks];
  return filter === "row" ? [trial.row] : trial.causes;
}

/** @param {Listed[]} trials @param {Place} place @param {readonly (typeof FILTERS)[number][]} filters */
function filtered(trials, place, filters = FILTERS) {
  return trials.filter((trial) =>
    filters.every((it) => !place[it] || valuesOf(trial, it).includes(place[it])),
  );
}

/** @param {Place} place @returns {Promise<View>} */
async function trialsPage(place) {
  const run = runOf(place);
  const trials = await trialsOf(run);
  const [status, progress, list] = [
    html("span", { role: "status" }),
    html("div", { class: "searching" }),
    html("div"),
  ];
  const box = html("input", {
    id: "text",
    type: "search",
    value: place.text,
    placeholder: "A task's id, or any phrase",
    oninput: typed,
  });
  const candidates = filtered(trials, place);
  /** @type {Search | undefined} */
  let search;
  let drawn = { at: 0, lines: "" };

  function typed() {
    pin(place, { text: box.value || undefined, whole: undefined });
    start();
  }

  /** @param {Event} event */
  function submitted(event) {
    event.preventDefault();
    Search.forget();
    pin(place, { whole: box.value.trim() ? "1" : undefined });
    start();
  }

  function start() {
    if (search && !place.whole) Search.forget();
    const byNumber = place.whole ? new Map(trials.map((it) => [it.number, it])) : undefined;
    search = byNumber && Search.of(run, place.text ?? "", (number) => byNumber.get(number));
    if (search)
      search.onchange = () =>
        (search?.state !== "going" || Date.now() > drawn.at + REDRAW_MS) && draw();
    draw();
  }

  function draw() {
    const text = (place.text ?? "").trim().toLowerCase();
    const found = candidates.filter(
      (it) => search?.hits.has(it.number) || it.task.toLowerCase().includes(text),
    );
    status.textContent = `${grouped(found.length)} of ${counted(trials.length, "trial")}${search && search.state !== "done" ? " so far" : ""}`;
    refill(
      progress,
      search
        ? searchProgress(search, run)
        : text && "Only the tasks' ids are matched until you search.",
    );
    const lines = `${Boolean(search)} ${found.map((it) => it.number)}`;
    if (lines !== drawn.lines) refill(list, trialTable(run, found, search));
    drawn = { at: Date.now(), lines };
  }

  start();
  const content = [
    html("h1", {}, "Trials"),
    html("div", { class: "controls" }, trialFilters(place, run, trials)),
    html(
      "form",
      { class: "controls", role: "search", onsubmit: submitted },
      html("span", { class: "field" }, html("label", { for: "text" }, "Text"), box),
      html("button", { id: "search" }, "Search whole transcripts"),
      status,
    ),
    progress,
    dropped.run === run.id &&
      dropped.filters.map((it) =>
        problem(`This run has no trial under ${it}, so that filter is off.`),
      ),
    !candidates.length && nothingListed(place, run, trials),
    list,
  ];
  dropped = { run: "", filters: [] };
  return { title: `Trials of ${run.name}`, content };
}

/** @param {Place} place @param {Run} run @param {Listed[]} trials */
function trialFilters(place, run, trials) {
  const menus = FILTERS.map((filter) => {
    /** @type {Map<string, number>} */
    const counts = new Map(place[filter] ? [[place[filter], 0]] : []);
    for (const trial of filtered(
      trials,
      place,
      FILTERS.filter((it) => it !== filter),
    )) {
      for (const value of new Set(valuesOf(trial, filter)))
        counts.set(value, (counts.get(value) ?? 0) + 1);
    }
    const values =
      filter === "row"
        ? [...counts]
        : [...counts].sort((a, b) => b[1] - a[1]).slice(0, MOST_CAUSES);
    /** @type {[string, string][]} */
    const options = values.map(([value, n]) => [
      value,
      `${filter === "row" ? rowName(value) : value} (${grouped(n)})`,
    ]);
    const label = filter[0].toUpperCase() + filter.slice(1);
    return menu(filter, label, [["", "All"], ...options], place[filter] ?? "", (value) =>
      goTo({ ...place, [filter]: value || undefined }),
    );
  });
  return [
    menu("run", "Run", runOptions(overview.runs), run.id, (id) => changeRun(place, namedRun(id))),
    menus,
  ];
}

/** Go to another run's trials, with those filters that find something there. @param {Place} place @param {Run} run */
async function changeRun(place, run) {
  const trials = await trialsOf(run).catch(() => []);
  /** @type {Place} */
  const next = { ...place, run: run.id };
  dropped = { run: run.id, filters: [] };
  for (const [index, filter] of FILTERS.entries()) {
    if (next[filter] && !filtered(trials, next, FILTERS.slice(0, index + 1)).length) {
      dropped.filters.push(`“${filter === "row" ? rowName(next[filter]) : next[filter]}”`);
      next[filter] = undefined;
    }
  }
  goTo(next);
}

/** @param {Place} place @param {Run} run @param {Listed[]} trials */
function nothingListed({ row }, run, trials) {
  const other = row && !hasRow(run, row) && overview.runs.findLast((it) => hasRow(it, row));
  return html(
    "p",
    { class: "notice" },
    trials.length ? "No trial of this run fits the filters. " : "This run has no trials. ",
    other
      ? html(
          "a",
          { href: address({ page: "trials", run: other.id, row }) },
          `See this row in ${other.name}.`,
        )
      : trials.length > 0 &&
          html("a", { href: address({ page: "trials", run: run.id }) }, "See all its trials."),
  );
}

/** @param {Search} search @param {Run} now */
function searchProgress({ run, state, failure, doing, done, total, goOn }, now) {
  if (failure) return problem(failure);
  if (state === "done")
    return (
      run.version !== now.version && "The run has gone on. Search again to take in its new trials."
    );
  return [
    html("progress", { value: total ? done : undefined, max: total || 1, "aria-label": doing }),
    total ? `${doing}: ${grouped(done)} of ${grouped(total)}` : doing,
    state === "paused" && button("Read the rest", goOn, "go-on"),
  ];
}

/** @param {Run} run @param {Listed[]} found @param {Search | undefined} search */
function trialTable(run, found, search) {
  /** @param {Listed} trial */
  function line(trial) {
    const { row, task, repeat, number } = trial;
    const hit = search?.hits.has(number)
      ? { find: search.phrase, in: search.hits.get(number) || undefined }
      : {};
    const why = html("span", { class: "excerpt", dir: "auto" });
    loadOfRun(run, `excerpts/${Math.floor(number / overview.linesPerFile)}`).then(
      (it) => refill(why, /** @type {Record<string, string> | null} */ (it)?.[trialName(trial)]),
      () => {}, // The pulse reports a server that has gone.
    );
    return [
      html("a", { href: address({ page: "task", run: run.id, row, task, repeat, ...hit }) }, task),
      row,
      repeat,
      [trial.outcome, ...trial.marks].map((it) => badge(it)),
      gradeText(trial.grade),
      why,
    ];
  }
  const headings = ["Task", "Row", "Repeat", "Outcome", "Grade", "Cause, or the reply's end"];
  return (
    found.length > 0 &&
    paged("more", found, LINES_SHOWN, (some) => grid("trials panel", headings, some.map(line)))
  );
}
