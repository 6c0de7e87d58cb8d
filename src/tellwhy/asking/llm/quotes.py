"""Where an LLM's quote stands in the text, if it does."""

import re
import unicodedata

import regex

_GRAPHEME = regex.compile(r"\X")
_IGNORED = regex.compile(r"[\p{Default_Ignorable_Code_Point}\s]")
_PUNCTUATION = str.maketrans("‘’‚“”„«»‐‑–—−", '\'\'\'"""""-----')
_ELLIPSIS = re.compile(r"\[?(?:\.{3,}|…+)\]?")
# Scripts without spaces have no word boundaries to check, and Korean attaches its particles.
_SPACED_LETTER = r"[[\p{L}\p{N}]&&[\p{Latin}\p{Cyrillic}\p{Greek}\p{N}]]"
_INSIDE_WORD = regex.compile(f"(?V1)(?<={_SPACED_LETTER})(?={_SPACED_LETTER})")


def find_quote_spans(text: str, quote: str) -> list[tuple[int, int]]:
    """The [start, end) offsets of `quote` in `text`, or no spans if any of it is not there.

    Case, spacing, Unicode normalization and the style of quotation marks may differ. A quote with
    an ellipsis gives a span for each part, in order. No span splits a word or a grapheme.
    """
    quote = quote.strip()
    if not regex.search(r"[\p{L}\p{N}\p{S}]", quote):
        return []
    graphemes = list(_GRAPHEME.finditer(text))
    folded_graphemes = [_fold(grapheme[0]) for grapheme in graphemes]
    # Offsets in `text`, by offset in the folded text.
    starts, ends, length = {}, {}, 0
    for grapheme, folded in zip(graphemes, folded_graphemes, strict=True):
        if folded:
            starts[length] = grapheme.start()
            length += len(folded)
            ends[length] = grapheme.end()
    folded_text = "".join(folded_graphemes)

    def find_span(part: str, minimum: int) -> tuple[int, int] | None:
        folded = "".join(map(_fold, _GRAPHEME.findall(part)))
        matches = regex.finditer(regex.escape(folded), folded_text, overlapped=True)
        spans = [
            (starts[match.start()], ends[match.end()])
            for match in matches
            if folded and starts.get(match.start(), -1) >= minimum and match.end() in ends
        ]
        spans = [s for s in spans if not any(_INSIDE_WORD.match(text, offset) for offset in s)]
        verbatim = [span for span in spans if text[slice(*span)] == part]
        return next(iter(verbatim or spans), None)

    unquoted = quote.strip("\"'‘’“”«»「」")
    for parts in ([quote], [unquoted], _ELLIPSIS.split(unquoted), [unquoted.rstrip(".。")]):
        spans: list[tuple[int, int]] = []
        for part in filter(None, map(str.strip, parts)):
            if not (span := find_span(part, spans[-1][1] if spans else 0)):
                break
            spans.append(span)
        else:
            return spans
    return []


def _fold(grapheme: str) -> str:
    decomposed = unicodedata.normalize("NFKD", grapheme.translate(_PUNCTUATION)).casefold()
    return _IGNORED.sub("", decomposed)
