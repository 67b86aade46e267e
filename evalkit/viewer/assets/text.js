// Shows one text or image of a trial. A long text shows both of its ends, and folds its middle.

const LONG = { prose: 12_000, code: 6000, output: 2500, boilerplate: 12_000 };
const [MOST_LINES, LINES_AT_EACH_END, CHARACTERS_AT_EACH_END, BLOCKS_AT_EACH_END] = [
  30, 8, 1000, 6,
];
/** A text up to this size is loaded without being asked for. */
const LOADED_UNASKED = 100_000;
/** Browsers take long to lay out more than this in one block. */
const BLOCK_CHARACTERS = 20_000;
const USUAL_COLUMNS = 150;

/** @param {Part} part @param {Pane} pane @param {string} id @returns {Child} */
function partView(part, pane, id) {
  if (!part) return null;
  if ("image" in part) return html("img", { src: part.image, alt: "An image of the conversation" });
  if (part.form !== "boilerplate") return textView(part, pane, id);
  const summary = html(
    "span",
    { class: "gist" },
    `Boilerplate, ${grouped(sizeOf(part))} characters: ${gistOf(part)}`,
  );
  return fold(`${id}:folded`, summary, () => textView(part, pane, id), {
    class: "aside",
    open: holds(part, pane.find),
  });
}

/** @param {Passage | null} passage @param {Pane} pane @param {string} id */
function textView(passage, pane, id) {
  if (!passage) return null;
  const holder = html("div", { class: `text ${passage.form}` });
  const { rest, form } = passage;
  /** @param {Passage} whole */
  const draw = (whole) =>
    folds.get(id) || holds(whole, pane.find) ? wholeText(whole) : shortText(whole, unfold);
  const loaded = async () => draw(await wholePassage(passage, pane));

  function unfold() {
    folds.set(id, true);
    fillWhenReady(holder, loaded());
    holder.tabIndex = -1;
    holder.focus({ preventScroll: true });
  }

  if (!rest) refill(holder, draw(passage));
  else {
    refill(holder, endsOf(passage.text, rest.end, rest.size, unfold));
    if (folds.get(id) || rest.size <= (form === "prose" ? LOADED_UNASKED : LONG[form]))
      fillWhenReady(holder, loaded());
  }
  return holder;
}

/** @param {Passage} passage @param {Pane} pane */
async function wholePassage(passage, pane) {
  const { rest } = passage;
  return (rest && (await pane.piece(rest.piece))[rest.index].text) ?? passage;
}

/** @param {Passage} passage */
function wholeText({ text, html: markup, form }) {
  if (markup && !(form === "prose" && currentPlace().source)) {
    const block = html(form === "prose" ? "div" : "pre", { class: "rendered" });
    block.innerHTML = markup; // It is made inert in Python, and the page's policy runs no script.
    return [block];
  }
  const blocks = [];
  for (let start = 0; start < text.length; ) {
    const lineEnd = text.indexOf("\n", start + BLOCK_CHARACTERS) + 1 || text.length;
    const end = lineEnd - start > 2 * BLOCK_CHARACTERS ? start + BLOCK_CHARACTERS : lineEnd;
    blocks.push(plainBlock(text.slice(start, end), text.length > BLOCK_CHARACTERS));
    start = end;
  }
  return blocks;
}

/** A lazy one is laid out only when it comes into view. @param {string} text */
function plainBlock(text, isLazy = false) {
  if (!isLazy) return html("pre", { class: "plain" }, text);
  const lines = Math.max(text.split("\n").length - 1, Math.ceil(text.length / USUAL_COLUMNS));
  return html(
    "pre",
    { class: "plain lazy", style: `contain-intrinsic-height: auto ${lines}lh` },
    text,
  );
}

/** @param {Passage} passage @param {() => void} unfold */
function shortText(passage, unfold) {
  const { text, form } = passage;
  if (text.length <= LONG[form] && (form !== "output" || text.split("\n").length <= MOST_LINES))
    return wholeText(passage);
  const [block] = form === "prose" && passage.html ? wholeText(passage) : [];
  if (!block || block.children.length <= 3 * BLOCKS_AT_EACH_END)
    return endsOf(text, text, text.length, unfold);
  const middle = [...block.children].slice(BLOCKS_AT_EACH_END, -BLOCKS_AT_EACH_END);
  middle[0].before(unfolder(text.length, unfold));
  for (const it of middle) it.remove();
  return block;
}

/** @param {string} start @param {string} end @param {number} size @param {() => void} unfold */
function endsOf(start, end, size, unfold) {
  const first = start.slice(0, CHARACTERS_AT_EACH_END).split("\n").slice(0, LINES_AT_EACH_END);
  const last = end.slice(-CHARACTERS_AT_EACH_END).trimEnd().split("\n").slice(-LINES_AT_EACH_END);
  return [plainBlock(first.join("\n")), unfolder(size, unfold), plainBlock(last.join("\n"))];
}

/** @param {number} size @param {() => void} unfold */
const unfolder = (size, unfold) =>
  html("p", { class: "gap" }, button(`Show all ${grouped(size)} characters`, unfold));
/** @param {Passage} passage */
const sizeOf = (passage) => passage.rest?.size ?? passage.text.length;
/** Its start, on one line. @param {Passage} passage */
const gistOf = (passage) => passage.text.slice(0, 200).replace(/\s+/g, " ").trim();

/** Mark the phrase wherever the page shows it, and give the first place. @param {Element} root @param {string} phrase */
function highlight(root, phrase) {
  const pattern = new RegExp(
    phrase.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll(" ", "\\s+"),
    "gi",
  );
  const ranges = [];
  for (const text of root.querySelectorAll(".text")) {
    const walker = document.createTreeWalker(text, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      for (const found of (walker.currentNode.textContent ?? "").matchAll(pattern)) {
        const range = new Range();
        range.setStart(walker.currentNode, found.index);
        range.setEnd(walker.currentNode, found.index + found[0].length);
        ranges.push(range);
      }
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges.slice(0, 2000)));
  return ranges[0];
}
