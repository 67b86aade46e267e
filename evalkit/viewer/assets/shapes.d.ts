// The data that evalkit/viewer gives to the browser, and the types that the scripts share.

type Interval = [low: number, high: number];
type MetricScore = { name: string; score: number | null; ci95: Interval | null };

// site.py

interface Pulse {
  version: string;
  /** When the files were written. It is null if they are served. */
  written: number | null;
  /** Of the runs that are going, or have been since the server started. */
  progress: RunProgress[];
}

interface RunProgress {
  run: string;
  isGoing: boolean;
  graded: number;
  errors: number;
  planned: number;
  running: number;
  longest: [
    row: string,
    task: string,
    repeat: number,
    phase: string,
    steps: number,
    seconds: number,
  ][];
}

interface Overview {
  linesPerFile: number;
  /** The runs that can be compared. It is null if any two can. */
  pairs: [earlier: string, later: string][] | null;
  rows: [id: string, name: string][];
  runs: Run[];
}

interface Run {
  id: string;
  version: string;
  /** Over how many files its trials are spread. It is null if each has its own. */
  packs: number | null;
  name: string;
  label: string;
  time: number;
  build: string;
  rows: [id: string, runBefore: string | null][];
}

// scores.py

interface Scores {
  table: string;
  advice: string[];
  card: string | null;
  columns: string[];
  rows: ScoreRow[];
}

interface ScoreRow {
  id: string;
  name: string;
  section: string;
  lowerIsBetter: boolean;
  cells: ScoreCell[];
}

interface ScoreCell {
  column: number;
  run: string;
  status: string;
  graded: number;
  planned: number;
  caveats: string[];
  cited: [model: string, scores: number[]][];
  metrics: (MetricScore & { verdict: CardVerdict | null })[];
  figures: [name: string, figure: number][];
  causes: [cause: string, trials: number][];
  notes: string[];
  groups: { name: string; tasks: number; metrics: MetricScore[] }[];
}

interface CardVerdict {
  word: string;
  card: number | null;
  difference: number | null;
  /** The score that the difference is from, if it is not the one that is shown. */
  basis: string | null;
  hasFailed: boolean;
  remarks: string[];
}

// history.py

interface Night {
  run: string;
  series: string;
  metrics: MetricScore[];
  status: string;
  reason: string | null;
  unlike: string[];
  before: string | null;
  isJoined: boolean;
  isNewBuild: boolean;
}

// changes.py

interface RowChange {
  id: string;
  lowerIsBetter: boolean;
  verdict: string;
  hasFailed: boolean;
  baseline: number | null;
  candidate: number | null;
  difference: number | null;
  ci95: Interval | null;
  movedBy: string;
  causes: { cause: string; baseline: number; candidate: number; points: number | null }[];
  remarks: string[];
  worse: Flip[];
  better: Flip[];
}

type Flip = [
  task: string,
  was: number,
  now: number,
  repeatBefore: number,
  repeat: number,
  cause: string,
];

// runs.py and search.py

interface TrialList {
  kinds: [row: string, outcome: string, marks: string[], causes: string[]][];
  lines: [number: number, task: string, repeat: number, kind: number, grade: number | null][];
}

type IndexHead = { done: number; total: number } | { pieces: (Hit | null)[]; files: number };
type IndexFile = [word: string, steps: number[]][];
type Hit = [trial: number, piece: string];

// trial.py, texts.py and files.py

type Piece<Content> = { stamp: string; content: Content };
/** By the trial's name. A server gives null for a trial that it does not have. */
type PieceFile<Content> = Record<string, Piece<Content>> | null;

interface Trial {
  row: string;
  task: string;
  repeat: number;
  repeats: [repeat: number, outcome: string][];
  tries: Try[];
}

interface Try {
  /** Whether it is the try that decides the trial's outcome. */
  counts: boolean;
  outcome: string;
  marks: string[];
  grade: number | null;
  why: string;
  reason: Passage | null;
  target: Passage | null;
  answer: Passage | null;
  tests: [name: string, words: Passage | null][];
  testsOutput: Passage | null;
  incidents: string[];
  earlierGrades: [grade: number, reason: Passage | null][];
  phase: string | null;
  seconds: number | null;
  conversations: [role: string, steps: Step[]][];
  files: KeptFile[];
}

interface Step {
  role: string;
  number: number | null;
  reasoning: Passage | null;
  parts: Part[];
  actions: Action[];
}

interface Action {
  tool: string;
  command: Passage | null;
  arguments: [name: string, value: Passage | null][];
  output: Part[] | null;
  hasFailed: boolean;
}

type Part = Passage | { image: string } | null;

interface Passage {
  form: "prose" | "code" | "output" | "boilerplate";
  text: string;
  html?: string;
  rest?: { piece: string; index: number; size: number; end: string };
}

type KeptFile = { name: string; size: number; piece: string | null; url: string | null };

interface Content {
  text?: Passage;
  url?: string;
  members?: [name: string, size: number, piece: string, index: number][];
  note?: string;
}

// The scripts' own

/** The parameters of an address. */
type Place = Record<string, string | undefined>;
type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | undefined | ((event: Event) => void)>;
type TrialKey = { row: string; task: string; repeat: number };

interface View {
  title: string;
  content: Child;
  /** While it stays the same, news of a run leaves the page alone. */
  stamp?: string;
  /** Called when the reader has arrived, and not when the page is only brought up to date. */
  arrived?: () => void;
}

/** What the parts of one try's page share. */
interface Pane {
  /** It tells the pane's folds from those of the pane beside it. */
  id: string;
  /** The searched phrase, or blank. */
  find: string;
  /** The piece in which the search found it. */
  foundIn: string;
  piece: (name: string) => Promise<Content[]>;
  addressOf: (step: number) => string;
}
