// The list of rows. The URL's fragment holds the filter, and the form and the list both follow it.
import { correctionEvents, isStorageAvailable } from "./corrections.js";
import { listCorrectedRows, migrateCorrections } from "./corrections.js";
import { downloadRows } from "./download.js";
import { applyFilter } from "./filter.js";
import { renderItem, updateItem } from "./item.js";
/** @import { Rows } from "./types.d.ts" */

const PAGE_SIZE = 20;
const formatNumber = (/** @type {number} */ n) => n.toLocaleString("en");
const formatRowCount = (/** @type {number} */ n) => `${formatNumber(n)} row${n === 1 ? "" : "s"}`;

/**
 * Opens the folded sections around `section`, scrolls to it, and moves the focus to `target`.
 * @param {Element} section
 * @param {HTMLElement} target
 */
function reveal(section, target) {
  for (const details of document.querySelectorAll("details")) {
    if (details.contains(section)) details.open = true;
  }
  section.scrollIntoView();
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
  if (target.getBoundingClientRect().top > innerHeight - 120) target.scrollIntoView();
}

/** @param {Element} root */
function initializeList(root) {
  const find = (
    /** @type {string} */ selector,
  ) => /** @type {HTMLInputElement} */ (root.querySelector(selector));
  /** @type {Rows} */
  const rows = JSON.parse(find("script").textContent ?? "");
  const form = /** @type {HTMLFormElement} */ (root.querySelector("form"));
  let page = 1, view = applyFilter(rows, new URLSearchParams());

  const readFilter = () =>
    new URLSearchParams([...new FormData(form)].flatMap(([name, v]) => v ? [[name, `${v}`]] : []));
  const focusFirstRow = () => reveal(root, find("li") ?? find(".count"));

  function updateUrl() {
    const query = readFilter();
    if (page > 1) query.set("page", `${page}`);
    history.replaceState(null, "", `#${root.id}?${query}`);
  }

  function renderPendingCount() {
    const count = listCorrectedRows(rows).length;
    find(".pending").hidden = !count;
    find(".pending b").textContent = `You labelled ${formatRowCount(count)}.` +
      (isStorageAvailable ? "" : " This browser cannot keep labels: download them before you go.");
  }

  /** @param {number} requestedPage */
  function renderPage(requestedPage) {
    const count = view.matches.length, pageCount = Math.max(1, Math.ceil(count / PAGE_SIZE));
    page = Math.min(Math.max(1, Math.floor(requestedPage) || 1), pageCount);
    const start = (page - 1) * PAGE_SIZE, visible = view.matches.slice(start, start + PAGE_SIZE);
    const scope = rows.text.length < rows.totalCount ? " that this page lists" : "";
    const isWholeWordSearch = view.patterns.length && !readFilter().has("partial");
    const range = `${formatNumber(start + 1)} to ${formatNumber(start + visible.length)}`;
    find("ol").replaceChildren(...visible.map((row) => renderItem(rows, row, view)));
    find(".count").textContent = count
      ? `${range} of ${formatRowCount(count)}${scope}`
      : `No row${scope} matches.${isWholeWordSearch ? " Try “Match inside words”." : ""}`;
    Object.assign(find("[name=page]"), { value: page, max: pageCount });
    find(".last").textContent = formatNumber(pageCount);
    find(".pages").hidden = pageCount === 1;
    find(".clear").hidden = !readFilter().size;
    form.classList.toggle("filtered", readFilter().size > 0);
    find("[name=back]").disabled = page === 1;
    find("[name=next]").disabled = page === pageCount;
    find("[name=download]").disabled = !count;
    find("[name=link]").textContent = "Copy link";
  }

  function refreshList(requestedPage = 1) {
    view = applyFilter(rows, readFilter());
    renderPage(requestedPage);
  }

  function followUrl() {
    const [id, query] = location.hash.slice(1).split("?");
    if (id && id !== root.id) return refreshList(page);
    const parameters = new URLSearchParams(query);
    for (const control of form.querySelectorAll("input, select")) {
      const field = /** @type {HTMLInputElement} */ (control);
      if (field.type === "checkbox") field.checked = parameters.has(field.name);
      else field.value = parameters.get(field.name) ?? "";
      field.value ||= ""; // a select element shows its first option for a value that it lacks
    }
    refreshList(Number(parameters.get("page")));
    if (id) focusFirstRow();
  }

  const goToPage = (/** @type {number} */ n) => (renderPage(n), updateUrl(), focusFirstRow());
  form.oninput = () => (refreshList(), updateUrl());
  form.onsubmit = (event) => event.preventDefault();
  find("[name=back]").onclick = () => goToPage(page - 1);
  find("[name=next]").onclick = () => goToPage(page + 1);
  find("[name=page]").onchange = () => goToPage(find("[name=page]").valueAsNumber);
  find("[name=download]").onclick = () => downloadRows("rows.csv", rows, view.matches);
  find("[name=corrections]").onclick = () =>
    downloadRows("corrections.csv", rows, listCorrectedRows(rows));
  find("[name=link]").onclick = async () => {
    updateUrl();
    try {
      await navigator.clipboard.writeText(location.href);
      find("[name=link]").textContent = "Copied";
    } catch {
      prompt("Copy this link", location.href);
    }
  };
  correctionEvents.addEventListener("change", () => {
    for (const item of root.querySelectorAll("li")) updateItem(rows, item);
    renderPendingCount();
  });
  addEventListener("hashchange", followUrl);
  // A link to the current URL fires no hashchange.
  addEventListener("click", ({ target, defaultPrevented }) => {
    const link = target instanceof Element && target.closest("a");
    if (link && link.href === location.href && !defaultPrevented) followUrl();
  });
  migrateCorrections(rows);
  renderPendingCount();
  followUrl();
}

document.querySelectorAll(".rows").forEach(initializeList);

// A link to a section leaves the URL alone, since the URL holds the filter.
for (const link of document.querySelectorAll("a[href^='#']:not([href*='?'])")) {
  const section = document.getElementById(link.getAttribute("href")?.slice(1) ?? "");
  if (!section) continue;
  link.addEventListener("click", (event) => (event.preventDefault(), reveal(section, section)));
}
