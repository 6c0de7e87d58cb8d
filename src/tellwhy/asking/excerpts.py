"""What the teachers read of a long text: the sentences that are nearest to the question."""

from collections.abc import Sequence

from tellwhy.asking.documents import Document
from tellwhy.asking.embedder import Embedder
from tellwhy.asking.passages import count_words, split_sentences
from tellwhy.modeling.predictions import Span

_MAX_WHOLE_WORDS = 120
_EXCERPT_WORDS = 90


def is_long(document: Document) -> bool:
    return count_words(document.text) > _MAX_WHOLE_WORDS


def select_excerpts(
    documents: Sequence[Document], statements: Sequence[str], embedder: Embedder
) -> list[list[Span]]:
    """The spans to read of each document, in order: all its sentences, unless it is long."""
    sentences = [_split_document(document) for document in documents]
    long_indices = [i for i, item in enumerate(documents) if is_long(item)]
    passages = [documents[i].text[a:b] for i in long_indices for a, b in sentences[i]]
    if not passages:
        return sentences
    distinct = list(dict.fromkeys(passages))
    queries = embedder.topic_embedder.embed(statements)[:, -1]
    cosines = (embedder.topic_embedder.embed_cached(distinct, -1)[:, -1] @ queries.T).max(1)
    relevance = dict(zip(distinct, cosines.tolist(), strict=True))
    for index in long_indices:
        sentences[index] = _fill_word_budget(documents[index], sentences[index], relevance)
    return sentences


def format_excerpt(document: Document, spans: Sequence[Span] | None = None) -> str:
    """The text of `spans`, or all of it. With several columns, each follows its name."""
    lines = []
    for name, start, end in get_columns(document):
        pieces = [(start, end)] if spans is None else [s for s in spans if start <= s[0] < end]
        text = " ".join(document.text[a:b] for a, b in pieces)
        lines.append(f"{name}: {text}" if len(document.fields) > 1 else text)
    return "\n".join(lines)


def get_columns(document: Document) -> list[tuple[str, int, int]]:
    return [field[:3] for field in document.fields] or [("", 0, len(document.text))]


def _split_document(document: Document) -> list[Span]:
    """No sentence crosses from one column to the next."""
    return [
        (start + a, start + b)
        for _, start, end in get_columns(document)
        for a, b in split_sentences(document.text[start:end])
    ]


def _fill_word_budget(
    document: Document, sentences: list[Span], relevance: dict[str, float]
) -> list[Span]:
    """The most relevant sentence, each column's first, and then more while they fit."""
    text = document.text
    ranked = sorted(sentences, key=lambda span: -relevance[text[slice(*span)]])
    openings = [
        next((span for span in sentences if span[0] >= start), ranked[0])
        for _, start, _ in get_columns(document)
    ]
    required = {*ranked[:2], *(openings if len(openings) > 1 else ())}
    selected = {text[slice(*span)]: span for span in sorted(required, reverse=True)}
    word_count = sum(map(count_words, selected))
    for span in [*openings, *ranked[:20]]:
        sentence = text[slice(*span)]
        if sentence not in selected and word_count + count_words(sentence) <= _EXCERPT_WORDS:
            selected[sentence], word_count = span, word_count + count_words(sentence)
    return sorted(selected.values())
