// The page of review --serve. The server holds the state, and each tab shows it.
import { renderPassage } from "./text.js";
/** @import { ReviewState } from "./types.d.ts" */

const POLL_INTERVAL_MS = 1000;
const OFFLINE = "The server does not answer. Every label so far is saved, and this page goes on " +
  "when you repeat the command.";
const container = /** @type {HTMLElement} */ (document.getElementById("review"));
const message = /** @type {HTMLElement} */ (document.getElementById("message"));
const otherTabs = new BroadcastChannel("tellwhy review");
/** @type {ReviewState | undefined} */
let state;
let isBusy = false, isClosed = false, actionCount = 0;

/** @param {string} selector */
function findAll(selector) {
  return /** @type {HTMLInputElement[]} */ ([...container.querySelectorAll(selector)]);
}

function showMessage(text = "") {
  Object.assign(message, { textContent: text, hidden: !text });
}

/** @param {ReviewState} next */
function renderState(next) {
  if (state && next.review !== state.review) return location.reload();
  const isUnchanged = next.html === state?.html;
  state = next;
  if (isUnchanged) return; // keeps the focus, and the tags that are ticked
  container.innerHTML = next.html;
  if (next.row) {
    const { text, highlight } = next.row;
    findAll("#text")[0].append(renderPassage(text, highlight, [], [], true));
  }
  const [card] = findAll(".current");
  card.focus({ preventScroll: true });
  if (card.getBoundingClientRect().top < 0) card.scrollIntoView();
}

async function pollState() {
  if (isBusy || isClosed) return;
  const actionsBefore = actionCount;
  try {
    const next = await (await fetch("/state")).json();
    if (actionCount === actionsBefore) renderState(next); // otherwise it may be out of date
    if (message.textContent === OFFLINE) showMessage();
  } catch {
    if (!isClosed) showMessage(OFFLINE);
  }
}

/**
 * Keys are ignored until the server has answered, so none can label a row that was not shown.
 * @param {string} action
 * @param {(number | null)[] | null} answers
 */
async function sendAction(action, answers = null) {
  if (isBusy || !state) return;
  const { review, version, phase, row } = state;
  isBusy = true, actionCount++, container.ariaBusy = "true";
  try {
    const body = JSON.stringify({ action, answers, review, version, phase, index: row?.index });
    const headers = { "Content-Type": "application/json" };
    const reply = await (await fetch("/action", { method: "POST", headers, body })).json();
    showMessage(reply.error);
    if (reply.html) renderState(reply);
    otherTabs.postMessage("changed");
    if (action === "close" && !reply.error) {
      isClosed = true;
      findAll(".actions")[0].replaceChildren("The review is closed. You can close this tab.");
      for (const link of findAll("a[href='/report']")) link.replaceWith("Its report.html is there");
    }
  } catch {
    showMessage(OFFLINE);
  } finally {
    isBusy = false, container.ariaBusy = "false";
  }
}

/** @param {HTMLElement} button */
function activateButton({ dataset: { action = "", answer } }) {
  if (action === "skip") return sendAction("label");
  if (action !== "label") return sendAction(action);
  if (answer) return sendAction("label", [Number(answer)]);
  const answers = Array(state?.questionCount).fill(null);
  for (const field of findAll("[data-question]")) {
    if (!field.reportValidity()) return;
    const value = field.type === "checkbox" ? field.checked : field.value;
    answers[Number(field.dataset.question)] = Number(value);
  }
  return sendAction("label", answers);
}

container.addEventListener("click", ({ target, detail: clickCount }) => {
  const button = target instanceof Element && target.closest("button");
  // The second click of a double click would label the next row unread.
  if (button && clickCount < 2) activateButton(button);
});

container.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.type === "search")) return;
  for (const button of findAll("[data-answer]")) {
    const name = button.querySelector("span")?.textContent ?? "";
    button.hidden = !name.toLowerCase().includes(target.value.trim().toLowerCase());
    button.toggleAttribute("data-exact", name.toLowerCase() === target.value.trim().toLowerCase());
  }
});

addEventListener("keydown", (event) => {
  const target = /** @type {HTMLInputElement} */ (event.target), key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isSearching = target.type === "search";
  let control;
  if (key === "enter" && isSearching) {
    if (target.value.trim()) [control] = findAll("[data-exact]");
    if (target.value.trim()) control ??= findAll("[data-answer]:not([hidden])")[0];
  } else if (key === "enter") {
    if (!target.matches("button, a, summary")) [control] = findAll("[data-default]");
  } else if (!isSearching) {
    control = findAll("[data-key]").find((node) => node.dataset.key === key);
  }
  if (!control) return;
  event.preventDefault();
  if (event.repeat) return; // a held key would label rows unread
  if (control instanceof HTMLSelectElement) {
    const options = [...control.options].filter((option) => !option.hidden);
    options[(options.findIndex((option) => option.selected) + 1) % options.length].selected = true;
  } else if (control.type === "search") control.focus();
  else control.click();
});

otherTabs.onmessage = pollState;
addEventListener("focus", pollState);
setInterval(() => document.hidden || pollState(), POLL_INTERVAL_MS);
pollState();
