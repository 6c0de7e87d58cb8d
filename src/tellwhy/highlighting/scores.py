"""Scores of highlights. Here a word is a whitespace-separated run, marked if a span overlaps it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tellwhy.core import metrics
from tellwhy.core.errors import require
from tellwhy.highlighting.diagnostics import share_by_class, word_counts
from tellwhy.highlighting.eraser import Masks, auprc, erasure_scores, iou_f1
from tellwhy.highlighting.explanation import Explanation
from tellwhy.highlighting.labelled import Gold, gold_spans, parse_texts, require_one_per_text
from tellwhy.highlighting.words import Span, join_marked, overlapped, runs, split_words, word_spans
from tellwhy.io.tables.cells import is_blank, parse_spans


def score(
    explanations: Sequence[Explanation],
    probabilities: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[Any],
    gold: Gold | None,
) -> dict[str, Any]:
    """Every row must have an answer."""
    kept, words = word_counts(explanations)
    scores = metrics.score(labels, probabilities)
    scores |= {
        "kept": float(kept.sum() / max(words.sum(), 1)),
        "kept_by_class": share_by_class(kept, words, labels, classes),
        "spans_per_text": float(np.mean([len(explanation.spans) for explanation in explanations])),
    }
    if gold is not None and any(gold):
        texts, spans = [e.text for e in explanations], [e.spans for e in explanations]
        ranked = [explanation.word_scores for explanation in explanations]
        scores |= highlight_scores(texts, spans, gold, ranked if any(map(len, ranked)) else None)
    return scores


def highlight_scores(
    texts: Iterable[str],
    highlights: Iterable[Any],
    gold: Iterable[Any],
    word_scores: Iterable[Any] | None = None,
) -> dict[str, Any]:
    """Agreement with the gold spans, in the rows that have any. Arguments pair up by position.

    `word_scores` has a number for each word of each text, and adds `highlight_auprc`.
    """
    texts = parse_texts(texts)
    predicted, expected = gold_spans(highlights, texts), gold_spans(gold, texts)
    rows = {row: runs(text) for row, text in enumerate(texts) if expected[row] and text.strip()}
    require(rows, "No row has gold spans, so there is nothing to score the highlights against.")
    truth = {row: overlapped(words, expected[row] or ()) for row, words in rows.items()}
    kept = np.concatenate([overlapped(words, predicted[row] or ()) for row, words in rows.items()])
    marked = np.concatenate(list(truth.values()))
    both, share, gold_share = (kept & marked).sum(), kept.mean(), marked.mean()
    ratios = {
        "highlight_precision": (both, kept.sum()),
        "highlight_recall": (both, marked.sum()),
        "highlight_f1": (2 * both, kept.sum() + marked.sum()),
        "highlight_iou": (both, (kept | marked).sum()),
        # What as many words drawn at random would be expected to score.
        "random_words_f1": (2 * share * gold_share, share + gold_share),
        "every_word_f1": (2 * gold_share, 1 + gold_share),
    }
    scores = {
        name: float(top / bottom) if bottom else 0.0 for name, (top, bottom) in ratios.items()
    }
    scores |= iou_f1(
        [_in_words(words, predicted[row]) for row, words in rows.items()],
        [_in_words(words, expected[row]) for row, words in rows.items()],
    )
    if word_scores is not None:
        ranked, areas = _word_scores(word_scores, texts), []
        for row, words in rows.items():  # a run of several words takes the best of their scores
            firsts = _in_words(word_spans(texts[row]), words)[:, 0]
            areas.append(auprc(np.maximum.reduceat(ranked[row], firsts), truth[row]))
        scores["highlight_auprc"] = float(np.mean(areas))
    return {"annotated_rows": len(rows), **scores}


def faithfulness(
    predict_proba: Callable[[list[str]], Any],
    texts: Iterable[str],
    highlights: Iterable[Any],
    word_scores: Iterable[Any] | None = None,
) -> dict[str, float]:
    """How far any classifier's answer rests on the highlights, found by deleting words.

    It gives `sufficiency` and `comprehensiveness`, and with `word_scores` the AOPC of each. Texts
    that are blank, or for which the classifier gives NaN, are left out.
    """
    texts = parse_texts(texts)
    kept = word_masks(texts, highlights)
    ranked = None if word_scores is None else _word_scores(word_scores, texts)
    words, known = [word_spans(text) for text in texts], dict[str, np.ndarray]()

    def ask(shown: list[str]) -> np.ndarray:
        if new := [text for text in dict.fromkeys(shown) if text not in known]:
            known.update(zip(new, _probabilities(predict_proba(new), len(new)), strict=True))
        return np.array([known[text] for text in shown])

    def predict(masks: Masks) -> np.ndarray:
        spans = (join_marked(words[row], mask) for row, mask in zip(rows, masks, strict=True))
        pieces = zip(rows, spans, strict=True)
        return ask([" ".join(texts[row][a:b] for a, b in row_values) for row, row_values in pieces])

    rows = [row for row, row_values in enumerate(words) if row_values]
    whole = ask([texts[row].strip() for row in rows])
    rows = [
        row for row, row_values in zip(rows, whole, strict=True) if not np.isnan(row_values).any()
    ]
    require(rows, "Every text is blank or gets no answer. Check the texts and the classifier.")
    ranked = ranked and [ranked[row] for row in rows]
    return erasure_scores(predict, [kept[row] for row in rows], ranked)


def word_masks(texts: Sequence[str], highlights: Iterable[Any]) -> list[np.ndarray]:
    """For each text, whether its highlight touches each of its `word_spans`."""
    pairs = zip(texts, gold_spans(highlights, texts), strict=True)
    return [overlapped(word_spans(text), spans or ()) for text, spans in pairs]


def _in_words(words: Sequence[Span], spans: Sequence[Span] | None) -> np.ndarray:
    """The distinct spans, as [start, end) numbers of the words that they overlap."""
    (starts, ends), (opens, closes) = np.array(words).T, np.reshape(spans or [], (-1, 2)).T
    pairs = zip(ends.searchsorted(opens, "right"), starts.searchsorted(closes), strict=True)
    return np.array(sorted({(a, b) for a, b in pairs if a < b}), int).reshape(-1, 2)


def _word_scores(word_scores: Iterable[Any], texts: Sequence[str]) -> list[np.ndarray]:
    """A score for each of a text's `word_spans`. Where a row has none, all its words tie."""
    cells, parsed = list(word_scores), []
    require_one_per_text("word score list", cells, texts)
    for row, (cell, text) in enumerate(zip(cells, texts, strict=True)):
        count = len(split_words(text))
        try:
            row_scores = np.array([] if is_blank(cell) else parse_spans(cell), float)
        except ValueError, TypeError:
            row_scores = np.array([np.nan])
        require(
            row_scores.shape in ((count,), (0,)) and not np.isnan(row_scores).any(),
            f"The word scores of row {row + 1} must be {count} numbers, one for each of "
            "tellwhy.word_spans(text). Add up the scores of the tokens in each word.",
        )
        parsed.append(row_scores if len(row_scores) else np.zeros(count))
    return parsed


def _probabilities(outputs: Any, rows: int) -> np.ndarray:
    try:
        probabilities = np.asarray(
            outputs.tolist() if hasattr(outputs, "tolist") else outputs, float
        )
    except ValueError, TypeError:
        probabilities = np.zeros(0)
    require(
        probabilities.ndim == 2
        and len(probabilities) == rows
        and not ((probabilities < 0) | (probabilities > 1.001)).any(),
        "predict_proba must take a list of texts and give probabilities [text, class]. "
        "Apply a softmax to logits.",
    )
    return probabilities
