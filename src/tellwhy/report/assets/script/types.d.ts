// What report/rows.py gives the script. A column has one entry for each row, or is empty.

/** [start, end) in code points, as Python counts. */
export type Span = number[];
export type Numbers = (number | null)[];

export interface Question {
  tag: string | null;
  names: string[];
  colours: number[];
  isYesNo: boolean;
  /** The run found nothing, so its probabilities mean nothing. */
  isGuessed: boolean;
  /** This column and the next three hold indices into `names`. */
  answer: Numbers;
  label: Numbers;
  alternative: Numbers;
  compared: Numbers;
  probability: Numbers;
  theme: Numbers;
  /** In a run of discover, the themes of a row besides its main one, which is `answer`. */
  otherAnswers: number[][];
  highlight: (Span[] | null)[];
  /** "person" or "llm", and null for the run's other models. */
  answeredBy: (string | null)[];
}

export interface Rows {
  text: string[];
  number: number[];
  noun: string;
  group: string[] | null;
  query: string[] | null;
  gold: (Span[] | null)[] | null;
  totalCount: number;
  /** What gave the columns `alternative` and `compared`. */
  alternativeSource: string;
  comparedSource: string;
  /** Null if the run cannot learn. A run shares its id with the runs learned from it. */
  runId: string | null;
  /** Differs between the runs of one id. */
  revision: string;
  /** Maps a row to the first row with an equal text, if that is another row. */
  duplicateOf: Record<number, number>;
  questions: Question[];
}

/** The rows that match a filter, its search patterns, and the questions that it selects. */
export interface View {
  matches: number[];
  patterns: RegExp[];
  questions: Question[];
}

/** What the server of review --serve sends after each request. */
export interface ReviewState {
  /** Identifies the review, since another one may take over the port. */
  review: string;
  /** Changes with each action, so that the server can tell that a tab is out of date. */
  version: string;
  phase: "label" | "audit" | "result";
  /** Rendered by the server's templates, which escape the user's text. */
  html: string;
  row: { index: number; text: string; highlight: Span[] } | null;
  questionCount: number;
}
