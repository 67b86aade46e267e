// A conversation as numbered steps. Those in the middle of a long one are folded to a line each.

const [MOST_OPEN_STEPS, LAST_OPEN_STEPS, SHORT_REASONING, SHORT_ARGUMENT] = [12, 2, 1000, 120];
/** @type {Record<string, string>} */
const SPEAKERS = { system: "System", user: "User", tool: "Tool", note: "evalkit" };

/** @param {Step[]} steps @param {Pane} pane @param {string} id */
function stepsView(steps, pane, id) {
  const task = steps.findIndex((it) => it.role === "user" && !isBoilerplate(it));
  return html(
    "ol",
    { class: "steps" },
    steps.map((step, index) => {
      const isNear =
        steps.length <= MOST_OPEN_STEPS ||
        index === task ||
        index >= steps.length - LAST_OPEN_STEPS;
      const isFound = holds(step, pane.find);
      const hasFailed = step.actions.some((it) => it.hasFailed);
      const kinds = ["step", step.role, hasFailed && "failing", isFound && "found"].filter(Boolean);
      const options = {
        class: kinds.join(" "),
        open: (isNear && !isBoilerplate(step)) || step.role === "note",
      };
      const details = fold(
        `${id}:${index}`,
        stepSummary(step, hasFailed),
        () => stepBody(step, pane, `${id}:${index}`),
        options,
      );
      if (step.number) details.dataset.step = String(step.number);
      return html("li", {}, details);
    }),
  );
}

/** @param {Step} step */
const isBoilerplate = (step) =>
  step.parts.length > 0 &&
  step.parts.every((it) => it && "form" in it && it.form === "boilerplate");

/** @param {Step} step @param {boolean} hasFailed */
function stepSummary(step, hasFailed) {
  const texts = step.parts.filter((it) => it !== null && "form" in it);
  const said = texts.find((it) => it.form !== "boilerplate") ?? texts[0] ?? step.reasoning;
  const gist = step.actions.length
    ? html("code", { class: "gist" }, step.actions.map(actionGist).join(" · "))
    : html("span", { class: "gist", dir: "auto" }, said && gistOf(said));
  return [
    html("b", {}, step.number ? `Step ${step.number}` : (SPEAKERS[step.role] ?? step.role)),
    hasFailed && badge("error"),
    gist,
  ];
}

/** @param {Action} action */
function actionGist({ tool, command, arguments: given }) {
  const first = given[0]?.[1];
  return command ? `$ ${gistOf(command)}` : `${tool} ${first ? gistOf(first) : ""}`;
}

/** @param {Step} step @param {Pane} pane @param {string} id */
function stepBody(step, pane, id) {
  const { reasoning, parts, actions, number } = step;
  const isOpen =
    reasoning !== null && (sizeOf(reasoning) < SHORT_REASONING || holds(reasoning, pane.find));
  // A step that is all boilerplate is folded already.
  const view = isBoilerplate(step) ? textView : partView;
  return [
    reasoning &&
      fold(
        `${id}:thought`,
        `Reasoning, ${grouped(sizeOf(reasoning))} characters`,
        () => textView(reasoning, pane, `${id}:reasoning`),
        { class: "aside", open: isOpen },
      ),
    parts.map((part, n) => view(/** @type {Passage} */ (part), pane, `${id}:part${n}`)),
    actions.map((action, n) => actionView(action, pane, `${id}:action${n}`)),
    number &&
      pane.addressOf(number) &&
      html("a", { class: "permalink", href: pane.addressOf(number) }, `Link to step ${number}`),
  ];
}

/** @param {Action} action @param {Pane} pane @param {string} id */
function actionView({ tool, command, arguments: given, output, hasFailed }, pane, id) {
  /** @param {Passage | null} value */
  const isShort = (value) =>
    !value || (sizeOf(value) <= SHORT_ARGUMENT && !value.text.includes("\n"));
  const [short, long] = [
    given.filter(([, it]) => isShort(it)),
    given.filter(([, it]) => !isShort(it)),
  ];
  return html(
    "div",
    { class: hasFailed ? "action failing" : "action" },
    html(
      "p",
      { class: "call" },
      html("b", { class: "text" }, tool),
      short.map(([name, it]) =>
        html("span", {}, name && `${name}: `, html("code", { class: "text" }, it?.text)),
      ),
    ),
    command && html("div", { class: "command" }, textView(command, pane, `${id}:command`)),
    long.map(([name, it]) => [
      html("p", { class: "call" }, name),
      textView(it, pane, `${id}:argument:${name}`),
    ]),
    html(
      "div",
      { class: "result" },
      output?.length
        ? output.map((it, n) => partView(it, pane, `${id}:output${n}`))
        : html("p", { class: "faint" }, output ? "No output." : "No result is recorded."),
    ),
  );
}

/** Open a fold, and bring the reader there. @param {Element | null | undefined} details */
function jumpTo(details) {
  if (!details) return;
  for (let it = details.closest("details"); it; it = it.parentElement?.closest("details") ?? null)
    setOpen(it);
  details.querySelector("summary")?.focus({ preventScroll: true });
  details.scrollIntoView();
}

/** The buttons that move through a pane's steps. @param {HTMLElement} root @param {Pane} pane */
function jumpBar(root, pane) {
  /** @param {string} selector */
  const all = (selector) => [...root.querySelectorAll(selector)];
  /** @type {Element | undefined} */
  let at;

  /** @param {string} selector */
  function next(selector) {
    const from = document.activeElement?.closest(".step") ?? at;
    const isLater = (/** @type {Element} */ it) =>
      from && from.compareDocumentPosition(it) & Node.DOCUMENT_POSITION_FOLLOWING;
    at = all(selector).find(isLater) ?? all(selector)[0];
    jumpTo(at);
    if (pane.find) highlight(root, pane.find);
  }

  function toggleAll() {
    const isAnyClosed = all(".step:not([open])").length > 0;
    for (const step of all(".step")) setOpen(step, isAnyClosed);
  }

  const [errors, matches] = [all(".step.failing").length, all(".step.found").length];
  return html(
    "div",
    { class: "jumps", role: "group", "aria-label": "Move through the steps" },
    button("Outcome", () => root.closest(".pane")?.scrollIntoView(), `${pane.id}:top`),
    errors > 0 &&
      button(`Next error (${grouped(errors)})`, () => next(".step.failing"), `${pane.id}:error`),
    matches > 0 &&
      button(`Next match (${grouped(matches)})`, () => next(".step.found"), `${pane.id}:match`),
    button("End", () => jumpTo(all(".step").at(-1)), `${pane.id}:end`),
    button("Open or fold all", toggleAll, `${pane.id}:all`),
  );
}
