// Keeps the page up with its runs, and shows the progress of those that are going.

const [SERVED_POLL_MS, WRITTEN_POLL_MS] = [1500, 5000];

/** Ask the site what has changed, and say whether its data has. */
async function takePulse() {
  /** @type {Pulse} */
  const now = await loadAnew("pulse", String(Date.now()));
  const hasChanged = now.version !== pulse?.version;
  if (hasChanged) overview = await loadAnew("overview", now.version);
  pulse = now;
  showProgress(pulse.progress.map(progressView));
  return hasChanged;
}

/** @param {() => Promise<void>} redraw */
async function keepUp(redraw) {
  for (let isBehind = false; ; ) {
    await new Promise((resolve) =>
      setTimeout(resolve, pulse.written ? WRITTEN_POLL_MS : SERVED_POLL_MS),
    );
    if (document.hidden) continue;
    try {
      isBehind = (await takePulse()) || isBehind;
    } catch {
      // Files that are being written anew come back.
      if (!pulse.written)
        showProgress(
          problem("The viewer's server has stopped, so this page is no longer kept up to date."),
        );
      continue;
    }
    if (isBehind && !isReaderBusy()) {
      isBehind = false;
      await redraw();
    }
  }
}

/** A redraw would close a menu, or lose text that has been selected. */
function isReaderBusy() {
  const hasOpenMenu = CSS.supports("selector(:open)") && document.querySelector("select:open");
  return Boolean(hasOpenMenu) || getSelection()?.type === "Range";
}

/** @param {Child} content */
function showProgress(content) {
  const banner = document.getElementById("live");
  if (banner) keepingFocus(() => refill(banner, content));
}

/** What tells a control or a link again on a page that is drawn anew. @param {Element | null} element */
const focusKey = (element) => element?.id || element?.getAttribute("href") || "";
/** @param {string | undefined} key @returns {HTMLElement | null} */
const findByKey = (key) =>
  key
    ? (document.getElementById(key) ?? document.querySelector(`[href="${CSS.escape(key)}"]`))
    : null;

/** Give the focus to the successor of an element that a change replaces. @param {() => void} change */
function keepingFocus(change) {
  const before = document.activeElement;
  change();
  const after = before?.isConnected ? null : findByKey(focusKey(before));
  after?.focus({ preventScroll: true });
  if (
    before instanceof HTMLInputElement &&
    after instanceof HTMLInputElement &&
    before.selectionStart !== null
  ) {
    after.setSelectionRange(before.selectionStart, before.selectionEnd);
  }
}

/** @param {RunProgress} progress */
function progressView({ run: id, isGoing, graded, errors, planned, running, longest }) {
  const state = pulse.written
    ? ` was still going when these files were written, at ${timeText(pulse.written)} UTC`
    : isGoing
      ? " is going"
      : " has ended";
  const lines = longest.map(([row, task, repeat, phase, steps, seconds]) => [
    html("a", { href: address({ page: "task", run: id, row, task, repeat, beside: "" }) }, task),
    row,
    phase,
    steps,
    durationText(seconds),
  ]);
  return html(
    "div",
    { class: "going" },
    html(
      "p",
      {},
      html("progress", {
        value: graded + errors,
        max: planned || 1,
        "aria-label": "Trials that have ended",
      }),
      html(
        "span",
        {},
        isolated(findRun(id)?.name ?? id),
        `${state}: ${grouped(graded)} of ${counted(planned, "trial")} graded, ${counted(errors, "error")}.`,
      ),
    ),
    running > 0 &&
      fold(`going:${id}`, `${grouped(running)} running`, () => [
        grid("", ["Task", "Row", "Phase", "Steps", "Time"], lines),
        running > lines.length &&
          html("p", { class: "faint" }, `These are the ${lines.length} that have run longest.`),
      ]),
  );
}
