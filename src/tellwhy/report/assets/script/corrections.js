// The labels given on the page. localStorage has one key for each, so that neither another tab nor
// another run on the same page can overwrite them.
/** @import { Question, Rows } from "./types.d.ts" */

/**
 * `revisions` are those of the runs on whose pages the label was given.
 * @type {Map<string, { answer: string, revisions: string[] }>}
 */
const corrections = new Map();
const KEY_PREFIX = '["tellwhy label",';
export const correctionEvents = new EventTarget();
export let isStorageAvailable = true;

function loadCorrections() {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(KEY_PREFIX));
    if (isStorageAvailable) corrections.clear();
    for (const key of keys) corrections.set(key, JSON.parse(localStorage[key]));
  } catch {
    isStorageAvailable = false;
  }
}

/**
 * Equal texts share a key, because `learn` takes one label for each text.
 * @param {Rows} rows
 * @param {Question} question
 * @param {number} row
 */
function getKey(rows, question, row) {
  const number = rows.number[rows.duplicateOf[row] ?? row];
  return `${KEY_PREFIX}${JSON.stringify([rows.runId, question.tag, number]).slice(1)}`;
}

/**
 * The index of the answer given on the page, if any. A label that the run has learned takes
 * precedence over one that was given on the page of another run.
 * @param {Rows} rows
 * @param {Question} question
 * @param {number} row
 */
export function getCorrection(rows, question, row) {
  const correction = corrections.size ? corrections.get(getKey(rows, question, row)) : undefined;
  if (!correction || question.answer[row] == null) return undefined;
  const isLearned = question.answeredBy[row] === "person";
  if (isLearned && !correction.revisions.includes(rows.revision)) return undefined;
  const answer = question.names.indexOf(correction.answer);
  return answer < 0 ? undefined : answer;
}

/**
 * @param {Rows} rows
 * @param {number} row
 */
export function isCorrected(rows, row) {
  return rows.questions.some((question) => getCorrection(rows, question, row) != null);
}

/** One row for each corrected text. @param {Rows} rows */
export function listCorrectedRows(rows) {
  const numbers = new Set([...corrections.keys()].map((key) => JSON.parse(key).at(-1)));
  return [...rows.text.keys()].filter((row) =>
    numbers.has(rows.number[row]) && !(row in rows.duplicateOf) && isCorrected(rows, row)
  );
}

/**
 * @param {Rows} rows
 * @param {Question} question
 * @param {number} row
 * @param {number | null} answer null removes the correction
 */
export function setCorrection(rows, question, row, answer) {
  const key = getKey(rows, question, row);
  const revisions = [...new Set(corrections.get(key)?.revisions).add(rows.revision)];
  if (answer == null) corrections.delete(key);
  else corrections.set(key, { answer: question.names[answer], revisions });
  try {
    if (answer == null) localStorage.removeItem(key);
    else localStorage.setItem(key, JSON.stringify(corrections.get(key)));
  } catch {
    isStorageAvailable = false;
  }
}

/** Copies, once, what a page of tellwhy 0.2 stored for this run. @param {Rows} rows */
export function migrateCorrections(rows) {
  const key = JSON.stringify(["tellwhy", rows.runId, rows.questions.map((q) => [q.tag, q.names])]);
  if (!isStorageAvailable || !localStorage[key] || localStorage[`${key} migrated`]) return;
  const answersByNumber = JSON.parse(localStorage[key]);
  rows.number.forEach((number, row) => {
    for (const [index, answer] of Object.entries(answersByNumber[number] ?? {})) {
      const question = rows.questions[Number(index)];
      if (question.answeredBy[row] !== "person") setCorrection(rows, question, row, answer);
    }
  });
  if (isStorageAvailable) localStorage[`${key} migrated`] = "true";
}

export function announceCorrections() {
  correctionEvents.dispatchEvent(new Event("change"));
}

loadCorrections();
addEventListener("storage", () => (loadCorrections(), announceCorrections())); // from another tab
