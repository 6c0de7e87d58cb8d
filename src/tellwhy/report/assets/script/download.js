// Rows as a CSV file, in which no text runs as a formula.
import { getCorrection } from "./corrections.js";
/** @import { Rows } from "./types.d.ts" */

/**
 * Saves rows as CSV, with the columns that `tellwhy learn` reads if the run can learn.
 * @param {string} filename
 * @param {Rows} rows
 * @param {number[]} indices
 */
export function downloadRows(filename, rows, indices) {
  /** @type {[string, (row: number) => unknown][]} */
  const columns = [["row", (row) => rows.number[row]], ["text", (row) => rows.text[row]]];
  if (rows.query) columns.push(["query", (row) => rows.query?.[row]]);
  if (rows.group) columns.push(["group", (row) => rows.group?.[row]]);
  for (const question of rows.questions) {
    const prefix = question.tag ? `${question.tag}_` : "", { names, highlight } = question;
    const getLabel = (/** @type {number} */ row) =>
      rows.runId ? getCorrection(rows, question, row) : question.label[row];
    const getEvidence = (/** @type {number} */ row, characters = Array.from(rows.text[row])) =>
      highlight[row]?.map(([start, end]) => characters.slice(start, end).join("")).join(" … ");
    columns.push([`${prefix}prediction`, (row) => names[question.answer[row] ?? -1]]);
    // With a column `probability`, learn would take the file for a run's whole answers file.
    columns.push([`${prefix}sure`, (row) => question.probability[row]]);
    if (highlight.length) columns.push([`${prefix}evidence`, getEvidence]);
    columns.push([`${prefix}label`, (row) => names[getLabel(row) ?? -1]]);
  }
  if (rows.runId) columns.push(["run", () => rows.runId]);
  saveCsv(filename, [
    columns.map(([heading]) => heading),
    ...indices.map((row) => columns.map(([, getValue]) => getValue(row))),
  ]);
}

/**
 * @param {string} filename
 * @param {unknown[][]} lines
 */
function saveCsv(filename, lines) {
  const quoteCell = (/** @type {unknown} */ value) => {
    const text = String(value ?? ""), isFormula = /^\s*[=+\-@]/.test(text) && isNaN(Number(text));
    return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
  };
  const content = ["\ufeff", ...lines.map((line) => `${line.map(quoteCell)}\r\n`)];
  const href = URL.createObjectURL(new Blob(content, { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: filename }).click();
}
