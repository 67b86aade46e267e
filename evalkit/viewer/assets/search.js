// Searches a run's transcripts and kept files, through the index that search.py writes.

const UNSPACED = "\\u3040-\\u30ff\\u3400-\\u9fff";
const WORD = new RegExp(`(?:(?![${UNSPACED}])[\\p{L}\\p{N}]){1,16}`, "gu");
const PAIR = new RegExp(`(?=([${UNSPACED}]{1,2}))`, "gu");
const [KEY_BYTES, MOST_WORDS, FREE_CHARACTERS, READ_AT_ONCE] = [3, 4, 1_000_000, 6];

/** How a phrase and a text are made alike before they are matched. @param {string} text */
const normalized = (text) => text.toLowerCase().replace(/\s+/g, " ");

/**
 * Whether any text in some data holds the phrase.
 * @param {unknown} data @param {string} phrase @returns {boolean}
 */
function holds(data, phrase) {
  if (!phrase || !data || typeof data !== "object") return false;
  if ("form" in data && "text" in data) return normalized(String(data.text)).includes(phrase);
  if ("members" in data && Array.isArray(data.members))
    return data.members.some(([name]) => normalized(name).includes(phrase));
  if ("url" in data && "name" in data) return normalized(String(data.name)).includes(phrase);
  if ("tool" in data && normalized(String(data.tool)).includes(phrase)) return true;
  return Object.values(data).some((it) => holds(it, phrase));
}

/** One search. It outlives the page, so that its hits are there when the reader comes back. */
class Search {
  /** @type {Search | undefined} */
  static #latest;
  /** @type {Map<number, string>} The piece that holds the phrase, by the trial's number. */
  hits = new Map();
  /** @type {"going" | "paused" | "done"} */
  state = "going";
  doing = "Searching";
  done = 0;
  total = 0;
  failure = "";
  onchange = () => {};
  goOn = () => {};

  /** The search that was made last, if it is this one. @param {Run} run @param {string} text @param {(trial: number) => TrialKey | undefined} keyOf */
  static of(run, text, keyOf) {
    // Writing the files anew gives the trials other numbers. A server keeps them.
    const id = [run.id, pulse.written && run.version, text].join(" ");
    if (Search.#latest?.id !== id) Search.#latest = new Search(id, run, text, keyOf);
    return Search.#latest;
  }

  static forget() {
    Search.#latest = undefined;
  }

  /** @param {string} id @param {Run} run @param {string} text @param {(trial: number) => TrialKey | undefined} keyOf */
  constructor(id, run, text, keyOf) {
    this.id = id;
    this.run = run;
    this.phrase = normalized(text).trim();
    this.keyOf = keyOf;
    this.#find()
      .catch((error) => {
        this.failure = error.message;
      })
      .then(() => this.#report("done"));
  }

  async #find() {
    const words = [
      ...(this.phrase.match(WORD) ?? []),
      ...[...this.phrase.matchAll(PAIR)].map((it) => it[1]),
    ];
    const head = await this.#index();
    if (!head) return;
    const longest = [...new Set(words)].sort((a, b) => bytesOf(b).length - bytesOf(a).length);
    // A short word is found only whole, so it is used only where there is no longer one.
    const used = longest
      .filter((it, n) => n === 0 || bytesOf(it).length >= KEY_BYTES)
      .slice(0, MOST_WORDS);
    const holders = await Promise.all(used.map((word) => this.#holdersOf(word, head.files)));
    const candidates = head.pieces
      .filter((_, place) => holders.every((it) => it.has(place)))
      .filter((it) => it !== null);
    candidates.sort(([one], [other]) => one - other);
    if (words[0] !== this.phrase) return this.#read(candidates);
    for (const [trial, piece] of candidates.reverse()) this.hits.set(trial, piece);
  }

  /** A server makes the index when it is first wanted, a part for each request. */
  async #index() {
    do {
      /** @type {IndexHead} */
      const head = await loadAnew(`${this.run.id}/index/head`, this.run.version);
      if ("pieces" in head) return head;
      this.#report("going", "Indexing trials", head.done, head.total);
    } while (Search.#latest === this);
    return null;
  }

  /** The pieces with a word that begins so. @param {string} start @param {number} files */
  async #holdersOf(start, files) {
    const number = crc32(bytesOf(start).slice(0, KEY_BYTES)) % files;
    /** @type {IndexFile} */
    const words = await loadAnew(`${this.run.id}/index/${number}-of-${files}`, this.run.version);
    const isWhole = bytesOf(start).length < KEY_BYTES;
    const places = new Set();
    for (const [, steps] of words.filter(([word]) =>
      isWhole ? word === start : word.startsWith(start),
    )) {
      let place = 0;
      for (const step of steps) {
        place += step;
        places.add(place);
      }
    }
    return places;
  }

  /** Look for the phrase itself where its words are. That may load much, so it asks first. @param {Hit[]} candidates */
  async #read(candidates) {
    const keyed = candidates.flatMap(([trial, piece]) => {
      const key = this.keyOf(trial);
      return key ? [{ trial, piece, key }] : [];
    });
    const files = [...Map.groupBy(keyed, (it) => fileOf(this.run, it.key, it.piece))];
    const doing = "Reading the texts that have these words";
    let [free, done] = [loadedCharacters + FREE_CHARACTERS, 0];
    for (let at = 0; at < files.length && Search.#latest === this; at += READ_AT_ONCE) {
      if (loadedCharacters > free) {
        this.#report("paused", doing, done, keyed.length);
        await new Promise((resolve) => {
          this.goOn = () => resolve(null);
        });
        free = Number.POSITIVE_INFINITY;
      }
      this.#report("going", doing, done, keyed.length);
      const some = files.slice(at, at + READ_AT_ONCE);
      await Promise.all(some.map(([file, own]) => this.#readFile(file, own)));
      done += some.flatMap(([, own]) => own).length;
    }
  }

  /** @param {string} file @param {{ trial: number, piece: string, key: TrialKey }[]} candidates */
  async #readFile(file, candidates) {
    if (candidates.every((it) => this.hits.has(it.trial))) return;
    /** @type {PieceFile<unknown>} */
    const pieces = await loadAnew(file, this.run.version);
    for (const { trial, piece, key } of candidates) {
      if (!this.hits.has(trial) && holds(pieces?.[trialName(key)], this.phrase))
        this.hits.set(trial, piece);
    }
  }

  /** @param {Search["state"]} state */
  #report(state, doing = this.doing, done = this.done, total = this.total) {
    Object.assign(this, { state, doing, done, total });
    this.onchange();
  }
}

/** @param {string} text */
const bytesOf = (text) => new TextEncoder().encode(text);
