// Builds elements. A run's text becomes a text node, and so is never read as markup.

/** @type {Map<string, boolean>} Which folds of this page are open, so that a redraw keeps them. */
const folds = new Map();
/** @type {WeakMap<Element, () => void>} */
const foldFillers = new WeakMap();
/** @type {Set<Promise<void>>} One for each element whose content is still loading. */
const filling = new Set();

/**
 * @template {Element} Kind
 * @param {Kind} element @param {Attributes} attributes @param {Child} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    else if (value !== false && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  append(element, children);
  return element;
}

/** @param {Element} element @param {Child} child */
function append(element, child) {
  if (Array.isArray(child)) for (const it of child) append(element, it);
  else if (typeof child === "number") element.append(String(child));
  else if (child) element.append(child);
}

/** @param {Element} element @param {Child} children */
function refill(element, children) {
  element.replaceChildren();
  append(element, children);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} label @param {() => void} onclick @param {string} [id] */
function button(label, onclick, id) {
  return html("button", { type: "button", id, onclick }, label);
}

/**
 * A labelled menu. What is chosen is always among its options, so that no filter is hidden.
 * @param {string} id @param {string} label @param {[string, string][]} options
 * @param {string} chosen @param {(value: string) => void} choose
 */
function menu(id, label, options, chosen, choose) {
  const all = options.some(([value]) => value === chosen)
    ? options
    : [...options, [chosen, chosen]];
  const items = all.map(([value, text]) =>
    html("option", { value, selected: value === chosen }, text),
  );
  const select = html("select", { id, onchange: () => choose(select.value) }, items);
  return html("span", { class: "field" }, html("label", { for: id }, label), select);
}

/**
 * A fold, whose content is made when it is first opened.
 * @param {string} id @param {Child} summary @param {() => Child | Promise<Child>} content
 * @param {{ open?: boolean, class?: string }} options
 */
function fold(id, summary, content, options = {}) {
  if (options.open && !folds.has(id)) folds.set(id, true);
  const body = html("div", { class: "body" });
  const attributes = { class: options.class, open: folds.get(id), ontoggle: toggled };
  const details = html("details", attributes, html("summary", { id }, summary), body);
  let isFilled = false;

  function toggled() {
    folds.set(id, details.open);
    if (details.open && !isFilled) {
      isFilled = true;
      fillWhenReady(body, content());
    }
  }

  foldFillers.set(details, toggled);
  if (details.open) toggled();
  return details;
}

/** Open or close a fold at once, since its own event comes later. @param {Element} details */
function setOpen(details, isOpen = true) {
  details.toggleAttribute("open", isOpen);
  foldFillers.get(details)?.();
}

/** @param {Element} element @param {Child | Promise<Child>} content */
function fillWhenReady(element, content) {
  if (!(content instanceof Promise)) return refill(element, content);
  if (!element.hasChildNodes()) element.append(html("p", { class: "faint" }, "Loading…"));
  const filled = content.catch(problem).then((it) => {
    filling.delete(filled);
    refill(element, it);
  });
  filling.add(filled);
}

/** Wait for all content that is loading, and for any that it brings with it. */
async function allFilled() {
  while (filling.size) await Promise.all(filling);
}

/** @param {unknown} error */
function problem(error) {
  return html(
    "p",
    { class: "notice", role: "alert" },
    error instanceof Error ? error.message : String(error),
  );
}

/**
 * A table. On a narrow screen its lines become cards, whose cells carry their headings.
 * @param {string} kind @param {string[]} headings @param {Child[][]} lines
 */
function grid(kind, headings, lines) {
  const head = html(
    "tr",
    {},
    headings.map((it) => html("th", { scope: "col" }, it)),
  );
  const body = lines.map((cells) =>
    html(
      "tr",
      {},
      cells.map((it, n) => html("td", { "data-heading": headings[n] }, it)),
    ),
  );
  return html("table", { class: `grid ${kind}` }, html("thead", {}, head), html("tbody", {}, body));
}

/**
 * Shows the first of many things, and more on request.
 * @template Item
 * @param {string} id @param {Item[]} items @param {number} step @param {(some: Item[]) => Child} draw
 */
function paged(id, items, step, draw) {
  const holder = html("div");
  /** @param {number} shown */
  function show(shown) {
    const left = items.length - shown;
    const more = () => {
      folds.set(`${id}:${shown}`, true);
      show(shown + step);
      document.getElementById(id)?.focus({ preventScroll: true });
    };
    if (left > 0 && folds.get(`${id}:${shown}`)) show(shown + step);
    else
      refill(holder, [
        draw(items.slice(0, shown)),
        left > 0 && button(`Show more (${grouped(left)} left)`, more, id),
      ]);
  }
  show(step);
  return holder;
}

/** A name inside a sentence, whose direction must not spread. @param {string} name */
const isolated = (name) => html("bdi", {}, name);
/** @param {string} word */
const badge = (word, kind = word) => html("span", { class: "badge", "data-kind": kind }, word);
/** @param {string[]} lines */
const remarkList = (lines) =>
  lines.length > 0 &&
  html(
    "ul",
    { class: "remarks" },
    lines.map((it) => html("li", {}, it)),
  );

/** @param {number} number */
const grouped = (number) => number.toLocaleString("en");
/** @param {number} number @param {string} noun */
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
/** @param {number | null} grade */
const gradeText = (grade) => (grade === null ? "—" : String(Number(grade.toFixed(3))));
/** @param {Interval | null} ends */
const intervalText = (ends, format = scoreText) =>
  ends ? `${format(ends[0])} to ${format(ends[1])}` : "";
/** In UTC, as the dates of tables are. @param {number} time */
const dayText = (time) => new Date(time * 1000).toISOString().slice(0, 10);
/** @param {number} time */
const timeText = (time) => `${dayText(time)} ${new Date(time * 1000).toISOString().slice(11, 16)}`;

/** Rounded as the table is, where an exact half goes to the even digit. @param {number | null} score */
function scoreText(score) {
  if (score === null) return "—";
  const isHalf = Math.abs(score * 4) % 2 === 1;
  return (isHalf ? Math.round(score * 5) / 5 : score).toFixed(1);
}

/** @param {number} difference */
function signed(difference) {
  const size = scoreText(Math.abs(difference));
  return Number(size) ? `${difference > 0 ? "+" : "−"}${size}` : size;
}

/** A difference, with the word for its direction. @param {number} points @param {boolean} lowerIsBetter */
function differenceOf(points, lowerIsBetter) {
  if (!Number(scoreText(points))) return html("span", { class: "difference" }, "0.0");
  const way = points < 0 === lowerIsBetter ? "better" : "worse";
  return html("span", { class: `difference ${way}` }, `${signed(points)} ${way}`);
}

/** @param {number} seconds */
function durationText(seconds) {
  if (seconds < 100) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {number} bytes */
function sizeText(bytes) {
  if (bytes < 1000) return counted(bytes, "byte");
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}
