// One row of the list.
import { announceCorrections, getCorrection, isCorrected, setCorrection } from "./corrections.js";
import { isDifferent } from "./filter.js";
import { createElement, renderPassage } from "./text.js";
/** @import { Numbers, Question, Rows, View } from "./types.d.ts" */

/** @type {Record<string, string>} */
const SOURCE_NAMES = { person: "labelled by a person", llm: "answered by the LLM" };

/**
 * @param {Rows} rows
 * @param {number} row
 * @param {View} view
 */
export function renderItem(rows, row, view) {
  const item = Object.assign(createElement("li"), { tabIndex: -1 });
  item.dataset.row = `${row}`;
  const number = rows.number[row].toLocaleString("en");
  const position = createElement("span", `${rows.noun} ${number}`, "where");
  if (rows.group?.[row]) position.append(createElement("span", rows.group[row]));
  const highlight = view.questions.flatMap((q) =>
    q.tag && q.isYesNo && !q.answer[row] ? [] : q.highlight[row] ?? []
  );
  const passage = renderPassage(rows.text[row], highlight, rows.gold?.[row] ?? [], view.patterns);
  item.append(position, renderHead(rows, row), passage);
  return item;
}

/**
 * Draws the corrections of a rendered row again, and keeps the focus on the same control.
 * @param {Rows} rows
 * @param {HTMLElement} item
 */
export function updateItem(rows, item) {
  const listControls = () => [...item.querySelectorAll(".head :is(select, button)")];
  const focusIndex = listControls().findIndex((control) => control === document.activeElement);
  item.querySelector(".head")?.replaceWith(renderHead(rows, Number(item.dataset.row)));
  /** @type {HTMLElement | undefined} */ (listControls()[focusIndex])?.focus();
}

/**
 * @param {Rows} rows
 * @param {number} row
 */
function renderHead(rows, row) {
  const head = createElement("div", "", "head"), corrected = isCorrected(rows, row);
  for (const question of rows.questions) {
    head.appendChild(createElement("span")).append(...renderAnswer(rows, question, row));
  }
  const answered = rows.questions.filter((question) => question.answer[row] != null);
  if (rows.runId && answered.length) {
    const button = createElement("button", corrected ? "Undo" : "Confirm", "confirm");
    head.appendChild(button).onclick = ({ detail: clickCount }) => {
      if (clickCount > 1) return; // the second click of a double click would undo the first
      for (const q of answered) setCorrection(rows, q, row, corrected ? null : q.answer[row]);
      announceCorrections();
    };
  }
  if (rows.query?.[row]) head.append(createElement("span", `Query: ${rows.query[row]}`, "query"));
  return head;
}

/**
 * A question's answer to a row. It is a select element if the run can learn.
 * @param {Rows} rows
 * @param {Question} question
 * @param {number} row
 */
function renderAnswer(rows, question, row) {
  const predicted = question.answer[row], { tag } = question;
  const otherThemes = question.otherAnswers[row]?.map((index) => question.names[index]);
  const missing = otherThemes ? "No theme" : "No answer";
  if (predicted == null) return tag ? [] : [createElement("span", missing, "quiet")];
  const correction = getCorrection(rows, question, row), current = correction ?? predicted;
  const names = question.names.map((name) => tag ? `${tag}: ${name}` : name);
  const chip = createElement(rows.runId ? "select" : "span", names[current], "chip");
  chip.style.setProperty("--c", `var(--c${question.colours[current]})`);
  if (otherThemes) return [chip, createElement("span", otherThemes.join(" · "), "quiet")];
  if (chip instanceof HTMLSelectElement) {
    chip.replaceChildren(...names.map((name, n) => new Option(name, name, false, n === current)));
    chip.ariaLabel = `The answer to row ${rows.number[row]}`;
    chip.onchange = () => {
      setCorrection(rows, question, row, chip.selectedIndex);
      announceCorrections();
    };
  }
  const percent = Math.min(99, Math.round(100 * (question.probability[row] ?? 0)));
  const rating = question.isGuessed ? "a guess" : `${percent}% sure`;
  const change = correction === predicted ? "confirmed" : `was ${question.names[predicted]}`;
  const status = correction == null
    ? createElement("span", SOURCE_NAMES[question.answeredBy[row] ?? ""] ?? rating, "quiet")
    : createElement("span", change, "pill reliable");
  const renderDifference = (/** @type {Numbers} */ column, /** @type {string} */ source) =>
    isDifferent(column, question.answer, row)
      ? [createElement("span", `${source}: ${question.names[column[row] ?? 0]}`, "pill doubtful")]
      : [];
  return [
    chip,
    status,
    ...renderDifference(question.label, "The file's label"),
    ...renderDifference(question.alternative, rows.alternativeSource),
    ...renderDifference(question.compared, rows.comparedSource),
  ];
}
