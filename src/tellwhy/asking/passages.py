"""Splits a text in any script into sentences and clauses, as [start, end) character offsets."""

from collections.abc import Iterator

import regex

from tellwhy.modeling.predictions import Span

MAX_PASSAGE_WORDS = 100
_MIN_CLAUSE_WORDS = 3

_CLOSERS = r"""["'”’»)\]」』）]*"""
_ABBREVIATIONS = (
    r"\p{L}|Mr|Mrs|Ms|Dr|Prof|Sr|Sra|Jr|St|Mt|Inc|Ltd|Co|Corp|No|Nr|Art|Sec|Fig|vs|cf|al|approx|ca"
)
_SENTENCE_BOUNDARY = regex.compile(
    # A full stop ends a sentence unless it follows an initial, an abbreviation or a list number.
    rf"(?:\.(?<!(?:(?<![\w'’])(?:{_ABBREVIATIONS})|(?:^|\n|[.:] )\d{{1,2}})\.)"
    rf"|[!?…؟।۔։።]){_CLOSERS}\K\s+"
    rf"|[。！？]++{_CLOSERS}\K"
    r"|[.!?](?<=\p{Ll}{2}.)\K(?=\p{Lu}\p{Ll}+\s)"
    # A line that continues in lower case was only wrapped.
    r"|\n(?:[ \t\r]*\n|(?![ \t]*\p{Ll}))"
)
_CLAUSE_BOUNDARY = regex.compile(
    r"[,;،؛]\K\s+|[，；]\K|\s\p{Pd}+\s|—"
    r"|\s(?=(?i:but|however|although|though|whereas|pero|aunque|mais|aber|jedoch|porém|لكن)\s)"
)
# A clause that starts so depends on the clause before it, and cannot be quoted alone.
_DEPENDENT_START = regex.compile(
    r"\s*(?i:which|who|whom|whose|that|or|nor|if|unless|except|including|such as|provided"
    r"|in which|in whom|with|without|followed by|resulting|leading to"
    r"|is|are|was|were|has|had)\b"
)
_SUBORDINATE_START = regex.compile(
    r"\W*(?i:if|unless|when|whenever|in the event|in case|in addition to|after|before|because)\b"
)
# In scripts without spaces, two characters (or four, in alphabets) count as a word.
_WORD = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{1,4}"
    r"|[^\s\p{P}][^\s\p{Han}\p{Hiragana}\p{Katakana}]{0,60}"
)
_CONTENT = regex.compile(r"[^\s\p{P}]")
_LEADING, _TRAILING = " \t\r\n\xa0　,;•·*-–—", " \t\r\n\xa0　,;،؛，；-–—"


def split_sentences(text: str) -> list[Span]:
    """The sentences of `text`, in order. One over `MAX_PASSAGE_WORDS` words is split further."""
    sentences = []
    for start, end in _split_at(_SENTENCE_BOUNDARY, text, 0, len(text)):
        if end - start > 2 * MAX_PASSAGE_WORDS:
            sentences += _limit_length(text, start, end)
        else:
            sentences.append((start, end))
    return sentences


def split_clauses(text: str, sentence: Span) -> list[Span]:
    """The clauses of one `sentence` of `text`. Each has at least three words."""
    if _SUBORDINATE_START.match(text, *sentence):
        return [sentence]
    clauses: list[Span] = []
    for start, end in _split_at(_CLAUSE_BOUNDARY, text, *sentence):
        if clauses and (
            count_words(text, start, end) < _MIN_CLAUSE_WORDS
            or count_words(text, *clauses[-1]) < _MIN_CLAUSE_WORDS
            or _DEPENDENT_START.match(text, start, end)
        ):
            start = clauses.pop()[0]
        clauses.append((start, end))
    return clauses if len(clauses) > 1 else [sentence]


def split_passages(text: str) -> list[Span]:
    """The clauses of every sentence of `text`, in order and without overlap."""
    return [clause for span in split_sentences(text) for clause in split_clauses(text, span)]


def count_words(text: str, start: int = 0, end: int | None = None) -> int:
    return len(_WORD.findall(text, start, end))


def _split_at(boundary: regex.Pattern[str], text: str, start: int, end: int) -> Iterator[Span]:
    """The trimmed pieces between matches of `boundary`, without those of punctuation alone."""
    cuts = [match.span() for match in boundary.finditer(text, start, end)]
    for piece_end, next_start in [*cuts, (end, end)]:
        piece = text[start:piece_end].rstrip(_TRAILING)
        trimmed = piece.lstrip(_LEADING)
        if _CONTENT.search(trimmed):
            yield start + len(piece) - len(trimmed), start + len(piece)
        start = next_start


def _limit_length(text: str, start: int, end: int) -> list[Span]:
    """Pieces of at most `MAX_PASSAGE_WORDS` words, which end with a clause where they can."""
    pieces: list[Span] = []
    word_count = 0
    for clause_start, clause_end in _split_at(_CLAUSE_BOUNDARY, text, start, end):
        words = [match.start() for match in _WORD.finditer(text, clause_start, clause_end)]
        if pieces and word_count + len(words) <= MAX_PASSAGE_WORDS:
            pieces[-1], word_count = (pieces[-1][0], clause_end), word_count + len(words)
            continue
        starts = [clause_start, *words[MAX_PASSAGE_WORDS::MAX_PASSAGE_WORDS]]
        for piece_start, piece_end in zip(starts, [*starts[1:], clause_end], strict=True):
            pieces.append((piece_start, piece_start + len(text[piece_start:piece_end].rstrip())))
        word_count = (len(words) - 1) % MAX_PASSAGE_WORDS + 1
    return pieces
