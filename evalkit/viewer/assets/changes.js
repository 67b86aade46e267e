// The page of changes: how each score moved between two runs, why, and which tasks flipped.

/** @param {Place} place @returns {Promise<View>} */
async function changesPage(place) {
  const run = runOf(place);
  const usual = (place.row ? [place.row] : run.rows.map(([id]) => id))
    .map((row) => runBefore(run, row))
    .find(Boolean);
  const against = place.against ? namedRun(place.against) : usual;
  pin(place, { against: against?.id });
  const others = overview.runs.filter((it) => it !== run && canCompare(it, run));
  const controls = html(
    "div",
    { class: "controls" },
    menu("run", "Run", runOptions(overview.runs), run.id, (id) =>
      goTo({ ...place, run: id, against: undefined }),
    ),
    others.length > 0 &&
      menu(
        "against",
        "Against",
        runOptions(against && !others.includes(against) ? [...others, against] : others),
        against?.id ?? "",
        (id) => goTo({ ...place, against: id }),
      ),
    menu("row", "Row", [["", "All"], ...overview.rows], place.row ?? "", (row) =>
      goTo({ ...place, row: row || undefined }),
    ),
  );
  const body = against
    ? await changesBetween(against, run, place.row)
    : problem("No earlier run has a score to compare this one with.");
  return {
    title: `Changes in ${run.name}`,
    content: [html("h1", {}, "What changed"), controls, body],
  };
}

/** @param {Run} earlier @param {Run} later */
function canCompare(earlier, later) {
  return overview.pairs?.some(([one, other]) => one === earlier.id && other === later.id) ?? true;
}

/** @param {Run} against @param {Run} run @param {string | undefined} only */
async function changesBetween(against, run, only) {
  if (!canCompare(against, run)) {
    return problem(
      "These files hold no comparison of these two runs. `evalkit view` without -o compares any two.",
    );
  }
  /** @type {RowChange[]} */
  const all = await load(`${run.id}/changes/${against.id}`);
  const rows = all
    .filter((it) => !only || it.id === only)
    .sort((a, b) => Number(b.hasFailed) - Number(a.hasFailed));
  return [
    against.build !== run.build &&
      html(
        "p",
        { class: "faint" },
        "Build before: ",
        isolated(against.build || "unknown"),
        ". Now: ",
        isolated(run.build || "unknown"),
        ".",
      ),
    rows.length
      ? rows.map((row) => rowChange(row, against, run))
      : problem("Neither run has this row."),
  ];
}

/** @param {RowChange} row @param {Run} against @param {Run} run */
function rowChange(row, against, run) {
  const causes = row.causes.map(({ cause, baseline, candidate, points }) => [
    html(
      "a",
      {
        href: address({ page: "trials", run: (candidate ? run : against).id, row: row.id, cause }),
      },
      cause,
    ),
    grouped(baseline),
    grouped(candidate),
    points !== null && differenceOf(points, row.lowerIsBetter),
  ]);
  const isPaired = row.baseline !== null;
  return html(
    "section",
    { class: "panel change" },
    html("h2", {}, rowName(row.id)),
    html(
      "p",
      { class: "headline" },
      isPaired && html("strong", {}, `${scoreText(row.baseline)} → ${scoreText(row.candidate)}`),
      row.difference !== null && differenceOf(row.difference, row.lowerIsBetter),
      row.ci95 &&
        html(
          "span",
          { class: "faint" },
          `95% interval ${intervalText(row.ci95, (it) => signed(it ?? 0))}`,
        ),
      badge(row.verdict, row.hasFailed ? "failed" : row.verdict),
    ),
    row.movedBy && html("p", {}, row.movedBy),
    remarkList(row.remarks),
    causes.length > 0 &&
      paged(`causes:${row.id}`, causes, 8, (some) =>
        grid("causes", ["Cause", "Trials before", "Trials now", "Points"], some),
      ),
    isPaired &&
      html(
        "div",
        { class: "halves" },
        flipList(row, "worse", against, run),
        flipList(row, "better", against, run),
      ),
  );
}

/** @param {RowChange} row @param {"worse" | "better"} way @param {Run} against @param {Run} run */
function flipList(row, way, against, run) {
  /** @param {Flip} flip */
  function line([task, was, now, besideRepeat, repeat, cause]) {
    const href = address({
      page: "task",
      run: run.id,
      row: row.id,
      task,
      repeat,
      beside: against.id,
      besideRepeat,
    });
    return [html("a", { href }, task), `${gradeText(was)} → ${gradeText(now)}`, cause];
  }
  const headings = ["Task", "Grade", way === "worse" ? "Cause now" : "Cause before"];
  return html(
    "div",
    { class: `flips ${way}` },
    html("h3", {}, `${counted(row[way].length, "task")} ${way}`),
    row[way].length > 0 &&
      paged(`${way}:${row.id}`, row[way], 25, (some) => grid("", headings, some.map(line))),
  );
}
