"""The part of a cell that models read: its visible text, without quoted earlier messages.

`clean_text` returns that text, and `map_spans_to_cell` maps offsets in it back to the cell.
"""

import html
import re
from collections.abc import Iterable, Iterator

import numpy as np

from tellwhy.modeling.predictions import Span

type _Edit = tuple[int, int, str]
"""A span and its replacement."""

# A lone "<div>" or "<name>" in prose is not markup: HTML has an end tag, a <br> or an attribute.
_HTML_MARKER = re.compile(
    r"</[a-z][\w:]*\s*>|<[bh]r\s*/?>|<[a-z]\w*\s+[\w-]+=[^<>]*>|<!--|<!doctype|^\s*<(p|div)>", re.I
)
_ENTITY = r"&(?:[a-z]\w{1,30}|#\d{1,7}|#x[\da-f]{1,6});"
_ENTITY_PATTERN = re.compile(_ENTITY, re.I)
_HTML_TOKEN = re.compile(
    r"<!--.*?(?:-->|\Z)|<(?P<hidden>style|script|head|title)\b[^<>]*>.*?(?:</(?P=hidden)\s*>|\Z)"
    r"|<(?P<end>/)?(?P<tag>[a-z][\w:-]*)(?:\s[^<>]*)?/?>|<[!?][^<>]*>|" + _ENTITY,
    re.I | re.S,
)
_BLOCK_TAG = re.compile(r"p|div|[bh]r|li|[uod]l|d[td]|t[rdh]|table|h\d|pre|section|article", re.I)
_WROTE = r"(?:wrote|writes|escribió|a écrit|schrieb|ha scritto|escreveu|schreef|skrev|写道)"
_QUOTED_MESSAGE = re.compile(
    # Lines after ">", with the line that introduces them. "> 50% of patients" is no quotation.
    rf"^(?:[^\n]{{0,200}}{_WROTE}[^\n]{{0,80}}[:：]\s*\n)?[ \t]*>(?![ \t]*[\d=.<_:$])"
    r"[^\n]*(?:\n[ \t]*>[^\n]*)*"
    # A mail client's header, which everything after it belongs to.
    rf"|^(?:(?:On|El|Le|Am|Il|Em|Op|在)\b[^\n]{{0,200}}\n?[^\n]{{0,80}}{_WROTE}[^\n]{{0,80}}[:：]"
    r"(?=[ \t\r]*\n)(?!\s*>)|[ \t]*-{2,} ?(?i:original|reply|urspr|mensaje|message d)[^\n]*--"
    r"|(?:From|Von|De|Da|Van) ?:[^\n]+\s+(?:Sent|Date|To|Gesendet|Enviado|Envoyé|Inviato)[ \w]*:"
    r")(?s:.*)",
    re.M,
)
_FORWARDED = re.compile(r"forwarded message\W*\Z", re.I)
_NON_ANSWER = re.compile(
    r"(?:n\W?a|n\W[dc]|nil|null|nan|none|nothing|idk|dunno|tbd|x+|blank|empty|unknown|skip(?:ped)?"
    r"|(?:no|none|nothing)(?: (?:further|other|additional|more|else|really))?"
    r"(?: (?:comments?|answer|response|opinion|idea|feedback|remarks?|text|to (?:add|say|report)"
    r"|at (?:this time|the moment)|comes to mind))+|(?:nothing|none) (?:else|really|more)"
    r"|not (?:applicable|available|provided|answered|given|specified|sure)"
    r"|(?:i )?(?:do not|don['’]?t) know|prefer not to (?:say|answer)"
    r"|nada|ninguno|ns/nc|sin comentarios?|no aplica|rien|ras|sans commentaires?|nichts|k\.? ?a"
    r"|kein kommentar|keine angabe|niente|nessun commento|sem comentários?|无|無|特になし|なし)?",
    re.I,
)
_PADDING = " \t\r\n\xa0.,!?-–—_*/\\#…。'\""
_MAX_NON_ANSWER_LENGTH = 60


def clean_text(cell: str) -> str:
    """`cell` without HTML markup and quoted messages. Any other cell is returned unchanged."""
    visible_text = _apply_edits(cell, _find_markup(cell))
    return _apply_edits(visible_text, _find_quotations(visible_text))


def is_non_answer(text: str) -> bool:
    """Whether a cleaned `text` is blank or a placeholder, such as "n/a", "-" or "No comment"."""
    text = text.strip(_PADDING)
    if len(text) > _MAX_NON_ANSWER_LENGTH:
        return False
    if text[:1] + text[-1:] in ("()", "[]", "<>"):
        text = text[1:-1]
    return bool(_NON_ANSWER.fullmatch(" ".join(text.split())))


def map_spans_to_cell(cell: str, spans: Iterable[Span]) -> list[Span]:
    """Converts `spans` of `clean_text(cell)` to spans of `cell`, which are split at markup."""
    markup_edits = _find_markup(cell)
    visible_text = _apply_edits(cell, markup_edits)
    quotation_edits = _find_quotations(visible_text)
    if not markup_edits and not quotation_edits:
        return list(spans)
    sources = np.arange(len(cell))[:, None] + [0, 1]  # each character's span in `cell`
    for edits in (markup_edits, quotation_edits):
        pieces, position = [], 0
        for start, end, replacement in edits:
            # Whitespace that replaces a tag or a quotation has no source: its span is empty.
            source_end = sources[end - 1, 1] if cell[sources[start, 0]] == "&" else 0
            source = [sources[start, 0], max(sources[start, 0], source_end)]
            pieces += [sources[position:start], np.tile(source, (len(replacement), 1))]
            position = end
        sources = np.concatenate([*pieces, sources[position:]])
    cell_spans = []
    for start, end in spans:
        characters = sources[start:end][np.diff(sources[start:end])[:, 0] > 0]
        gaps = np.flatnonzero(characters[1:, 0] > characters[:-1, 1]) + 1
        runs = [(int(run[0, 0]), int(run[-1, 1])) for run in np.split(characters, gaps) if len(run)]
        cell_spans += [run for run in runs if cell[slice(*run)].strip()]
    return cell_spans


def _apply_edits(text: str, edits: list[_Edit]) -> str:
    pieces, position = [], 0
    for start, end, replacement in edits:
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]]) if edits else text


def _find_markup(cell: str) -> list[_Edit]:
    if "<" in cell and _HTML_MARKER.search(cell):
        return list(_iterate_html_edits(cell))
    if "&" not in cell:
        return []
    return [(*match.span(), _decode_entity(match[0])) for match in _ENTITY_PATTERN.finditer(cell)]


def _iterate_html_edits(cell: str) -> Iterator[_Edit]:
    """A <blockquote> becomes lines that start with ">", as in a plain-text message."""
    quote_depth = position = 0
    for match in _HTML_TOKEN.finditer(cell):
        if quote_depth:  # line breaks of the source would end the quotation
            yield from ((i, i + 1, " ") for i in range(position, match.start()) if cell[i] == "\n")
        tag, position = (match["tag"] or "").lower(), match.end()
        if tag == "blockquote":
            quote_depth = max(0, quote_depth + (-1 if match["end"] else 1))
        if match[0][0] == "&":
            yield *match.span(), _decode_entity(match[0])
        elif tag == "blockquote" or _BLOCK_TAG.fullmatch(tag):
            yield *match.span(), "\n> " if quote_depth else "\n"
        else:
            yield *match.span(), ""


def _decode_entity(entity: str) -> str:
    return html.unescape(entity).replace("\xa0", " ")


def _find_quotations(text: str) -> list[_Edit]:
    """None if the text is nothing but a quotation, or if it forwards the message."""
    if "\n" not in text or not (">" in text or ":" in text or "：" in text or "--" in text):
        return []
    edits = [
        (*match.span(), "")
        for match in _QUOTED_MESSAGE.finditer(text, _skip_own_header(text))
        if not _FORWARDED.search(text[max(0, match.start() - 60) : match.start()])
    ]
    return edits if any(map(str.isalnum, _apply_edits(text, edits))) else []


def _skip_own_header(text: str) -> int:
    """The offset after a "From:" that starts the text, which is the message's own header."""
    return len(text) - len(text.lstrip().removeprefix("From:")) if "From:" in text[:40] else 0
