// Draws the page that the address names, and draws it again when its runs change.

/** @type {Map<string | undefined, (place: Place) => Promise<View>>} */
const PAGES = new Map([
  ["scores", scoresPage],
  ["history", historyPage],
  ["changes", changesPage],
  ["trials", trialsPage],
  ["task", taskPage],
]);
const main = document.getElementsByTagName("main")[0];
/** @type {Map<number, { scroll: number, focus: string, folds: [string, boolean][] }>} How the reader left each entry of the history. */
const visits = new Map();
/** @type {{ visit: number, page?: string, stamp?: string }} */
let shown = { visit: 0 };
let drawings = 0;

/**
 * The view of the current address, or null if a later one has been asked for meanwhile.
 * @param {boolean} isKnown Whether the reader has a place on it, which needs its full height.
 */
async function currentView(isKnown) {
  const [place, own] = [currentPlace(), ++drawings];
  const page = PAGES.has(place.page) ? place.page : "scores";
  /** @type {View} */
  const view = await (PAGES.get(page) ?? scoresPage)(place).catch((error) => ({
    title: "Nothing to show",
    content: [
      html("h1", {}, "Nothing to show"),
      problem(error),
      html("a", { href: address({ page: "history" }) }, "See the runs that are here."),
    ],
  }));
  if (isKnown) await allFilled();
  return own === drawings ? { ...view, page } : null;
}

async function arrive() {
  visits.set(shown.visit, {
    scroll: scrollY,
    focus: focusKey(document.activeElement),
    folds: [...folds],
  });
  if (!history.state) history.replaceState(Math.random(), "");
  const earlier = visits.get(history.state);
  const isSamePage = (currentPlace().page ?? "scores") === shown.page;
  folds.clear();
  for (const [id, isOpen] of earlier?.folds ?? []) folds.set(id, isOpen);
  shown = { visit: history.state, page: shown.page, stamp: "arriving" };
  const view = await currentView(Boolean(earlier));
  if (!view) return;
  const isFirst = !shown.page;
  shown = { visit: history.state, page: view.page, stamp: view.stamp };
  keepingFocus(() => refill(main, view.content));
  document.title = `${view.title} · evalkit`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#page=${view.page}` ? "page" : null;
  }
  if (!isFirst && !(isSamePage && main.contains(document.activeElement))) {
    const heading = main.querySelector("h1");
    heading?.setAttribute("tabindex", "-1");
    (findByKey(earlier?.focus) ?? heading)?.focus({ preventScroll: true });
  }
  scrollTo(0, earlier?.scroll ?? 0);
  if (!earlier) view.arrived?.();
}

async function redraw() {
  if (shown.stamp === "arriving") return arrive();
  const view = await currentView(true);
  if (!view || (view.stamp !== undefined && view.stamp === shown.stamp)) return;
  const [scroll, height] = [scrollY, () => document.documentElement.scrollHeight];
  const isFollowing = view.page === "task" && scroll > 0 && scroll + innerHeight >= height() - 2;
  shown.stamp = view.stamp;
  keepingFocus(() => refill(main, view.content));
  scrollTo(0, isFollowing ? height() : scroll);
}

async function start() {
  history.scrollRestoration = "manual";
  await takePulse();
  addEventListener("hashchange", arrive);
  await arrive();
  await keepUp(redraw);
}

start().catch((error) => refill(main, problem(error)));
