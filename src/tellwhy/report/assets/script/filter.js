// Which rows match a filter.
import { isCorrected } from "./corrections.js";
import { compilePatterns, foldText } from "./text.js";
/** @import { Numbers, Question, Rows, View } from "./types.d.ts" */

/** @type {Map<Rows, string[]>} */
const foldedTexts = new Map();

/** @param {Rows} rows */
function getFoldedTexts(rows) {
  return foldedTexts.get(rows) ?? foldedTexts.set(rows, rows.text.map(foldText)).get(rows) ?? [];
}

/**
 * @param {Numbers} first
 * @param {Numbers} second
 * @param {number} row
 */
export function isDifferent(first, second, row) {
  return first[row] != null && second[row] != null && first[row] !== second[row];
}

/**
 * @param {Question} question
 * @param {number} row
 * @param {number} answer
 */
function hasAnswer(question, row, answer) {
  return question.answer[row] === answer || Boolean(question.otherAnswers[row]?.includes(answer));
}

/**
 * The rows that match a filter, in the order that it asks for.
 * @param {Rows} rows
 * @param {URLSearchParams} filter
 * @returns {View}
 */
export function applyFilter(rows, filter) {
  const { search = "", partial, answer, reason, group, show } = Object.fromEntries(filter);
  const numbers = /^\s*row:([\d,\s]+)$/i.exec(search)?.[1].replaceAll(",", "").match(/\d+/g);
  const selected = rows.questions[parseInt(answer || reason)];
  const questions = selected ? [selected] : rows.questions;
  /** @type {((row: number) => boolean)[]} */
  const predicates = [];
  // A key is "none", "QUESTION.ANSWER", "QUESTION.ANSWER.THEME" or "QUESTION.ANSWER.none".
  for (const key of [answer, reason].filter(Boolean)) {
    const [questionIndex, answerIndex, theme] = key.split(".");
    const question = rows.questions[Number(questionIndex)];
    if (!question) predicates.push((row) => rows.questions.every((q) => q.answer[row] == null));
    else predicates.push((row) => hasAnswer(question, row, Number(answerIndex)));
    if (theme) predicates.push((row) => `${question.theme[row] ?? "none"}` === theme);
  }
  if (group) predicates.push((row) => `=${rows.group?.[row] ?? ""}` === group);
  if (show === "label" || show === "alternative" || show === "compared") {
    predicates.push((row) => questions.some((q) => isDifferent(q[show], q.answer, row)));
  }
  if (show === "person" || show === "llm") {
    predicates.push((row) => questions.some((q) => q.answeredBy[row] === show));
  }
  if (show === "corrected") predicates.push((row) => isCorrected(rows, row));
  if (numbers) {
    const numberSet = new Set(numbers.map(Number));
    predicates.push((row) => numberSet.has(rows.number[row]));
  }
  const patterns = numbers ? [] : compilePatterns(search, Boolean(partial));
  for (const pattern of patterns) {
    predicates.push((row) => getFoldedTexts(rows)[row].search(pattern) >= 0);
  }
  const matches = [...rows.text.keys()].filter((row) => predicates.every((test) => test(row)));
  if (show === "unsure") {
    const lowest = rows.text.map((_, row) =>
      Math.min(...questions.map((q) => q.probability[row] ?? Infinity))
    );
    matches.sort((a, b) => lowest[a] - lowest[b] || 0);
  }
  return { matches, patterns, questions };
}
