// Loads the data. It comes as scripts that call `receive`, since a page on disk may not fetch.

/** @type {Pulse} */
let pulse;
/** @type {Overview} */
let overview;
/** @type {WeakMap<Element, string>} */
const received = new WeakMap();
/** @type {Map<string, { version: string, data: Promise<unknown> }>} */
const remembered = new Map();
const MOST_REMEMBERED = 200;
let loadedCharacters = 0;

/** @param {string} json */
function receive(json) {
  if (document.currentScript) received.set(document.currentScript, json);
}

/**
 * The data of a file, in the shape that shapes.d.ts gives for it.
 * @template Data @param {string} name @param {string} version @returns {Promise<Data>}
 */
function loadAnew(name, version) {
  return new Promise((resolve, reject) => {
    const script = html("script", { src: `data/${name}.js?${version}` });
    script.onload = script.onerror = () => {
      const json = received.get(script);
      script.remove();
      loadedCharacters += json?.length ?? 0;
      if (json) return resolve(JSON.parse(json));
      const advice = pulse?.written
        ? "If its files are being written, wait."
        : "Look at the terminal of `evalkit view`, or start it again.";
      reject(new Error(`The viewer's data cannot be loaded. ${advice}`));
    };
    document.head.append(script);
  });
}

/**
 * Like `loadAnew`, but once for each version.
 * @template Data @param {string} name @param {string} version @returns {Promise<Data>}
 */
function load(name, version = pulse.version) {
  let entry = remembered.get(name);
  if (entry?.version !== version) {
    entry = { version, data: loadAnew(name, version) };
    entry.data.catch(() => remembered.delete(name));
  }
  remembered.delete(name);
  remembered.set(name, entry);
  if (remembered.size > MOST_REMEMBERED) remembered.delete([...remembered.keys()][0]);
  return /** @type {Promise<Data>} */ (entry.data);
}

/** @type {<Data>(run: Run, name: string) => Promise<Data>} */
const loadOfRun = (run, name) => load(`${run.id}/${name}`, run.version);

/** @param {Uint8Array} bytes */
function crc32(bytes) {
  let crc = ~0;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc >>> 0;
}

/** What a trial's files are called, as `name_of` in runs.py has it. @param {TrialKey} key */
function trialName({ row, task, repeat }) {
  const bytes = new TextEncoder().encode(`${row}\n${task}\n${repeat}`);
  const sums = [bytes, bytes.slice().reverse()].map(crc32);
  return sums.map((it) => it.toString(16).padStart(8, "0")).join("");
}

/**
 * The file with a piece of a trial's data. The main piece has a blank name, and may share a file.
 * @param {Run} run @param {TrialKey} key @param {string} piece
 */
function fileOf({ id, packs }, key, piece) {
  const name = trialName(key);
  if (piece) return `${id}/trials/${name}-${piece}`;
  if (!packs) return `${id}/trials/${name}`;
  return `${id}/packs/${Number.parseInt(name.slice(0, 8), 16) % packs}-of-${packs}`;
}

/**
 * A piece of a trial's data, if the run has that trial.
 * @template Content
 * @param {Run} run @param {TrialKey} key @param {string} piece
 * @returns {Promise<Piece<Content> | undefined>}
 */
async function loadPiece(run, key, piece, version = run.version) {
  /** @type {PieceFile<Content>} */
  const pieces = await load(fileOf(run, key, piece), version);
  return pieces?.[trialName(key)];
}

/** @param {string | null | undefined} id */
const findRun = (id) => overview.runs.find((run) => run.id === id);
/** @param {string} id */
const rowName = (id) => overview.rows.find((row) => row[0] === id)?.[1] ?? id;
/** @param {Run} run @param {string} row */
const hasRow = (run, row) => run.rows.some(([id]) => id === row);
/** The run that a row of this one is compared with. @param {Run} run @param {string} row */
const runBefore = (run, row) => findRun(run.rows.find(([id]) => id === row)?.[1]);
/** @param {Run} run */
const runTitle = (run) => `${run.name} · ${timeText(run.time)} · ${run.label}`;
/** The newest first. @param {Run[]} runs @returns {[string, string][]} */
const runOptions = (runs) =>
  runs.map((run) => /** @type {[string, string]} */ ([run.id, runTitle(run)])).reverse();
