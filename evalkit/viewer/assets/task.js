// The page of a task: a trial's outcome, steps and files, alone or beside another run's.

/** The names under which an address holds each pane's choices. */
const PANE_KEYS = [
  { run: "run", repeat: "repeat", try: "try", step: "step" },
  { run: "beside", repeat: "besideRepeat", try: "besideTry", step: "besideStep" },
];
const [MOST_OPEN_TESTS, TESTS_SHOWN] = [3, 20];

/** @param {Place} place @returns {Promise<View>} */
async function taskPage(place) {
  const { row = "", task = "" } = place;
  const run = runOf(place);
  const beside = place.beside === undefined ? runBefore(run, row) : undefined;
  pin(place, { repeat: place.repeat ?? "0", beside: beside?.id ?? place.beside ?? "" });
  const keys = PANE_KEYS.filter((it) => place[it.run]);
  const panes = await Promise.all(
    keys.map((it) =>
      taskPane(place, it).catch((error) => ({
        stamp: "",
        element: html("section", { class: "pane panel" }, problem(error)),
      })),
    ),
  );
  const withRow = overview.runs.filter((it) => hasRow(it, row));
  const controls = html(
    "div",
    { class: "controls" },
    menu("beside", "Beside", [["", "Nothing"], ...runOptions(withRow)], place.beside ?? "", (id) =>
      goTo({
        ...place,
        beside: id,
        besideRepeat: undefined,
        besideTry: undefined,
        besideStep: undefined,
      }),
    ),
    html(
      "label",
      {},
      html("input", {
        id: "source",
        type: "checkbox",
        checked: Boolean(place.source),
        onchange() {
          pin(place, { source: place.source ? undefined : "1" });
          redraw(); // The folds stay as they are.
        },
      }),
      " Show the text as it was written",
    ),
    panes[1] &&
      html(
        "span",
        { class: "narrow" },
        button("Go to the other run", () => panes[1].element.scrollIntoView()),
      ),
  );
  const back = html("a", { href: address({ page: "trials", run: run.id, row }) }, rowName(row));
  return {
    title: `${task} in ${run.name}`,
    content: [
      html("h1", {}, back, " / ", isolated(task)),
      controls,
      html(
        "div",
        { class: "panes" },
        panes.map((it) => it.element),
      ),
    ],
    stamp: [place.source, runOptions(withRow), ...panes.map((it) => it.stamp)].join(),
    arrived() {
      for (const [n, it] of keys.entries())
        jumpTo(panes[n].element.querySelector(`[data-step="${Number(place[it.step])}"]`));
      if (place.find && !place.step) showMatch(panes[0].element, place.find);
    },
  };
}

/** @param {HTMLElement} pane @param {string} phrase */
async function showMatch(pane, phrase) {
  jumpTo(pane.querySelector(".found"));
  await allFilled();
  const top = highlight(pane, phrase)?.getBoundingClientRect().top ?? 0;
  if (top > innerHeight * 0.8) scrollBy(0, top - innerHeight / 2);
}

/** @param {Place} place @param {(typeof PANE_KEYS)[number]} keys */
async function taskPane(place, keys) {
  const run = namedRun(place[keys.run] ?? "");
  const { row = "", task = "" } = place;
  /** @type {(repeat: number) => Promise<Piece<Trial> | undefined>} */
  const loadTrial = (repeat) => loadPiece(run, { row, task, repeat }, "");
  const chosen = place[keys.repeat];
  const loaded =
    (await loadTrial(Number(chosen ?? place.repeat))) ?? (chosen ? null : await loadTrial(0));
  /** @param {Place} change */
  const go = (change) =>
    goTo({ ...place, [keys.try]: undefined, [keys.step]: undefined, in: undefined, ...change });
  const runs = overview.runs.filter((it) => it === run || hasRow(it, row));
  const controls = html(
    "div",
    { class: "controls" },
    menu(`${keys.run}:run`, "Run", runOptions(runs), run.id, (id) => go({ [keys.run]: id })),
  );
  const element = html("section", { class: "pane panel", "aria-label": run.name }, controls);
  if (!loaded) {
    const other =
      Number(chosen) > 0 &&
      html("a", { href: address({ ...place, [keys.repeat]: 0 }) }, " Try repeat 0.");
    element.append(
      html(
        "p",
        { class: "notice" },
        `This run has no trial of the task${other ? ` with repeat ${chosen}` : ""}.`,
        other,
      ),
    );
    return { stamp: "", element };
  }

  const trial = loaded.content;
  pin(place, { [keys.run]: run.id, [keys.repeat]: String(trial.repeat) });
  const pane = paneOf(place, keys, run, loaded);
  if (pane.foundIn.startsWith("t"))
    await putBack(trial, pane.foundIn, await pane.piece(pane.foundIn).catch(() => []));
  const found = trial.tries.findLastIndex(
    (it) =>
      holds(it, pane.find) || it.files.some((file) => file.piece === pane.foundIn.split("-")[0]),
  );
  const usual = found < 0 ? trial.tries.findIndex((it) => it.counts) : found;
  const number = Number(place[keys.try] ?? usual + 1);
  append(controls, [
    trial.repeats.length > 1 &&
      menu(
        `${keys.run}:repeat`,
        "Repeat",
        trial.repeats.map(([n, outcome]) => [String(n), `${n}: ${outcome}`]),
        String(trial.repeat),
        (it) => go({ [keys.repeat]: it }),
      ),
    trial.tries.length > 1 &&
      menu(
        `${keys.run}:try`,
        "Try",
        trial.tries.map((it, n) => [
          String(n + 1),
          `${n + 1} of ${trial.tries.length}: ${it.outcome}`,
        ]),
        String(number),
        (it) => go({ [keys.try]: it }),
      ),
  ]);
  const shown = trial.tries[number - 1];
  append(
    element,
    shown
      ? tryView(shown, pane, `${pane.id}:${number}`)
      : problem(`This trial has no try ${place[keys.try]}.`),
  );
  return { stamp: JSON.stringify(loaded), element };
}

/** @param {Place} place @param {(typeof PANE_KEYS)[number]} keys @param {Run} run @param {Piece<Trial>} trial @returns {Pane} */
function paneOf(place, keys, run, { stamp, content }) {
  const isSearched = keys.run === "run";
  return {
    id: keys.run,
    find: (isSearched && place.find) || "",
    foundIn: (isSearched && place.in) || "",
    addressOf: (step) => address({ ...place, [keys.step]: step }),
    async piece(name) {
      /** @type {Piece<Content[]> | undefined} */
      const piece = await loadPiece(run, content, name, stamp);
      if (piece?.stamp !== stamp)
        throw new Error("This trial has changed since the page was drawn. Load the page again.");
      return piece.content;
    },
  };
}

/** Put the texts of a piece in the places of their ends. @param {unknown} data @param {string} piece @param {Content[]} texts */
function putBack(data, piece, texts) {
  if (!data || typeof data !== "object") return;
  const { rest } = /** @type {Partial<Passage>} */ (data);
  if (rest?.piece === piece && texts[rest.index])
    Object.assign(data, texts[rest.index].text, { rest: undefined });
  else for (const it of Object.values(data)) putBack(it, piece, texts);
}

/** @param {Try} shown @param {Pane} pane @param {string} id */
function tryView(shown, pane, id) {
  const steps = shown.conversations.find(([role]) => role === "model")?.[1] ?? [];
  const judges = shown.conversations.filter(([role]) => role !== "model");
  const transcript = html("div", { class: "transcript" }, stepsView(steps, pane, id));
  if (steps.length > 2) transcript.prepend(jumpBar(transcript, pane));
  const replies = steps.filter((it) => it.number).length;
  const facts = [
    shown.phase,
    shown.grade !== null && `grade ${gradeText(shown.grade)}`,
    replies > 1 && counted(replies, "step"),
    shown.seconds !== null && shown.seconds >= 0.1 && durationText(shown.seconds),
  ];
  return [
    html(
      "p",
      { class: "headline" },
      [shown.outcome, ...shown.marks].map((it) => badge(it)),
      html("span", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    ),
    !shown.counts && html("p", { class: "notice" }, "Another try decides this trial's outcome."),
    outcomeView(shown, pane, id),
    shown.files.length > 0 &&
      fold(
        `${id}:files`,
        `Kept files (${shown.files.length})`,
        () => filesView(shown.files, pane, `${id}:file`),
        { open: pane.foundIn.startsWith("f") },
      ),
    judges.map(([role, own]) =>
      fold(
        `${id}:judge:${role}`,
        ["The conversation of the judge ", isolated(role.replace(/^judge:/, ""))],
        () => stepsView(own, { ...pane, addressOf: () => "" }, `${id}:judge:${role}`),
        { open: holds(own, pane.find) },
      ),
    ),
    html("h2", {}, "Transcript"),
    steps.length ? transcript : html("p", { class: "faint" }, "No message is recorded."),
  ];
}

/** The target beside the answer, or the failing tests' own words. @param {Try} shown @param {Pane} pane @param {string} id */
function outcomeView(shown, pane, id) {
  /** @param {string} title @param {Passage | null} text */
  const titled = (title, text) =>
    text &&
    html("div", { class: "titled" }, html("h3", {}, title), textView(text, pane, `${id}:${title}`));
  /** @param {Try["tests"][number]} test @param {number} n */
  const testView = ([name, words], n) =>
    fold(
      `${id}:test${n}`,
      html("code", {}, name),
      () => textView(words, pane, `${id}:words${n}`) ?? "The tests said no more of it.",
      { class: "test", open: n < MOST_OPEN_TESTS || holds(words, pane.find) },
    );
  const { why, reason, target, answer, tests } = shown;
  return html(
    "div",
    { class: "outcome" },
    why && html("p", { class: "why" }, why),
    (target || answer) &&
      html("div", { class: "halves" }, titled("Target", target), titled("Answer", answer)),
    tests.length > 0 && [
      html("h3", {}, counted(tests.length, "failing test")),
      paged(`${id}:tests`, tests, TESTS_SHOWN, (some) => some.map(testView)),
    ],
    titled("The tests' output", shown.testsOutput),
    reason &&
      !why.includes(reason.text) &&
      titled(shown.grade === null ? "Error" : "The grader's reason", reason),
    remarkList(shown.incidents),
    shown.earlierGrades.map(([grade, said], n) =>
      fold(
        `${id}:earlier${n}`,
        `An earlier grade: ${gradeText(grade)}`,
        () => textView(said, pane, `${id}:reason${n}`),
        { open: holds(said, pane.find) },
      ),
    ),
  );
}
