// Searching a text and marking it. Text enters the document through textContent alone.

/** @import { Span } from "./types.d.ts" */

const LETTER = String
  .raw`(?![\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Mymr}])[\p{L}\p{N}\p{M}]`;
const EDGE = `(?!(?<=${LETTER})${LETTER})`; // in a script without spaces, a word may end anywhere
const MARK = 1, GOLD = 2, HIT = 4, FOLDED = 8;
const MAX_LENGTH = 600, CONTEXT = 70; // characters

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 */
export function createElement(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** Without case, accents or curly quotes. @param {string} text */
export function foldText(text) {
  return text.replace(/[‘’ʼ´`]/g, "'").replace(/[“”„]/g, '"').normalize("NFKD").toUpperCase()
    .toLowerCase()
    .replace(/[\u0300-\u036f\u00ad\u200b]/g, "").replaceAll("ς", "σ");
}

/**
 * One pattern for each word or "quoted phrase". They are for folded texts.
 * @param {string} search
 * @param {boolean} partial
 */
export function compilePatterns(search, partial) {
  return [...foldText(search).matchAll(/"([^"]*)"?|\S+/g)].flatMap(([word, phrase]) => {
    const term = (phrase ?? word).trim().replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(
      /\s+/g,
      "\\s+",
    );
    return term ? [new RegExp(partial ? term : `(?=${term})${EDGE}${term}${EDGE}`, "gu")] : [];
  });
}

/**
 * @param {string[]} characters
 * @param {RegExp[]} patterns
 * @returns {Span[]}
 */
function findMatches(characters, patterns) {
  if (!patterns.length) return [];
  const folded = characters.map(foldText), text = folded.join("");
  const origin = [
    ...folded.flatMap((piece, index) => Array(piece.length).fill(index)),
    characters.length,
  ];
  return patterns.flatMap((pattern) => [...text.matchAll(pattern)]).map((
    { index, 0: { length } },
  ) => [
    origin[index],
    Math.max(origin[index + length], origin[index + length - 1] + 1),
  ]);
}

/**
 * A long text shows its start and each marked part, with a button instead of what lies between.
 * @param {string} text
 * @param {Span[]} highlight
 * @param {Span[]} gold
 * @param {RegExp[]} patterns
 */
export function renderPassage(text, highlight, gold, patterns, isExpanded = false) {
  const characters = Array.from(text), length = characters.length, flags = new Uint8Array(length);
  const matches = findMatches(characters, patterns);
  for (
    const [flag, spans] of /** @type {const} */ ([[MARK, highlight], [GOLD, gold], [HIT, matches]])
  ) {
    for (const [start, end] of spans) for (let n = start; n < end; n++) flags[n] |= flag;
  }
  if (length > MAX_LENGTH && !isExpanded) {
    const findWordStart = (/** @type {number} */ n) =>
      n + characters.slice(n, n + 20).indexOf(" ") + 1;
    let from = 3 * CONTEXT;
    for (const [start, end] of [...highlight, ...gold, ...matches].sort((a, b) => a[0] - b[0])) {
      if (start - from > 3 * CONTEXT) {
        flags.fill(FOLDED, findWordStart(from), findWordStart(start - CONTEXT) - 1);
      }
      from = Math.max(from, end + CONTEXT);
    }
    if (length - from > 2 * CONTEXT) flags.fill(FOLDED, findWordStart(from));
  }
  const paragraph = createElement("p");
  paragraph.dir = "auto";
  for (let start = 0, end = 1; start < length; end++) {
    if (flags[end] === flags[start]) continue;
    const flag = flags[start], piece = characters.slice(start, end).join("");
    if (flag === FOLDED) {
      const more = paragraph.appendChild(createElement("button", "… show more …", "more"));
      more.onclick = () => {
        const expanded = renderPassage(text, highlight, gold, patterns, true);
        paragraph.replaceWith(Object.assign(expanded, { tabIndex: -1 }));
        expanded.focus({ preventScroll: true });
      };
    } else {
      paragraph.append(
        createElement(
          flag & MARK ? "mark" : "span",
          piece,
          `${flag & GOLD ? "gold" : ""} ${flag & HIT ? "hit" : ""}`,
        ),
      );
    }
    start = end;
  }
  return paragraph;
}
