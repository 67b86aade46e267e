// A trial's kept files. Each opens in place, and so does each file of an archive.

const MEMBERS_SHOWN = 100;

/** @param {KeptFile[]} files @param {Pane} pane @param {string} id */
function filesView(files, pane, id) {
  return files.map(({ name, size, piece, url }) => {
    if (!piece || !url)
      return html("p", { class: "faint" }, isolated(name), " is no longer in the run folder.");
    const isFound = pane.foundIn.split("-")[0] === piece;
    const content = async () => [
      downloadLink(url, name),
      contentView((await pane.piece(piece))[0], name, pane, `${id}:${name}`),
    ];
    return fold(`${id}:${name}`, fileSummary(name, size), content, {
      class: isFound ? "file found" : "file",
      open: isFound,
    });
  });
}

/** @param {string} name @param {number} size */
const fileSummary = (name, size) => [
  html("code", {}, name),
  html("span", { class: "faint" }, sizeText(size)),
];
/** @param {string} href @param {string} name */
const downloadLink = (href, name) =>
  html("a", { class: "download", href, download: name.split("/").at(-1) }, "Download");

/** @param {Content} content @param {string} name @param {Pane} pane @param {string} id @returns {Child} */
function contentView({ text, url, members, note }, name, pane, id) {
  const isPicture = url?.startsWith("data:image/");
  return [
    note && html("p", { class: "faint" }, note),
    text &&
      (text.text
        ? textView(text, pane, `${id}:text`)
        : html("p", { class: "faint" }, "It is empty.")),
    url &&
      (isPicture
        ? html("img", { src: url, alt: name })
        : html("p", { class: "faint" }, "It is not text.")),
    members && membersView(members, pane, id),
  ];
}

/** @param {NonNullable<Content["members"]>} members @param {Pane} pane @param {string} id */
function membersView(members, pane, id) {
  if (!members.length) return html("p", { class: "faint" }, "It holds no files.");
  /** @param {Content[]} searched The piece in which a search has found its phrase. */
  function listed(searched) {
    /** @param {(typeof members)[number]} member */
    const isFound = ([, , piece, index]) =>
      piece === pane.foundIn && holds(searched[index], pane.find);
    const inOrder = members.toSorted((a, b) => Number(isFound(b)) - Number(isFound(a)));
    return paged(`${id}:more`, inOrder, MEMBERS_SHOWN, (some) =>
      some.map((it) => memberView(it, isFound(it), pane, id)),
    );
  }
  const holder = html("div");
  const hasHit = members.some(([, , piece]) => piece === pane.foundIn);
  fillWhenReady(holder, hasHit ? pane.piece(pane.foundIn).then(listed) : listed([]));
  return holder;
}

/** @param {NonNullable<Content["members"]>[number]} member @param {boolean} isFound @param {Pane} pane @param {string} archive */
function memberView([name, size, piece, index], isFound, pane, archive) {
  const id = `${archive}:${piece}:${index}`;
  async function content() {
    const member = (await pane.piece(piece))[index];
    return [member.url && downloadLink(member.url, name), contentView(member, name, pane, id)];
  }
  return fold(id, fileSummary(name, size), content, { class: "file", open: isFound });
}
