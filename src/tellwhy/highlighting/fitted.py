"""A fitted highlighter, and the calls that users make of one. Nothing here needs PyTorch."""

from __future__ import annotations  # or inspect.signature would look up a lazy import

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
import pandas as pd

from tellwhy.core import labels as labelling
from tellwhy.core import progress
from tellwhy.core.errors import require
from tellwhy.highlighting.eraser import Masks, erasure_scores
from tellwhy.highlighting.explanation import Explanation
from tellwhy.highlighting.labelled import gold_spans, parse_texts, require_one_per_text
from tellwhy.highlighting.scores import score, word_masks
from tellwhy.highlighting.words import Span, join_marked, word_spans
from tellwhy.modeling.tokens import count_and_example

if TYPE_CHECKING:
    from tellwhy.highlighting.evalx import EvalX

Texts = str | Iterable[str]
_CHUNK_CHARACTERS = 500_000


class Marks(NamedTuple):
    """What a highlighter makes of some texts. `kept` and `scores` hold their words end to end."""

    probabilities: np.ndarray
    kept: np.ndarray
    scores: np.ndarray


class Highlighter:
    """All that a prediction needs. Its methods get texts that it can read, a bounded amount."""

    queried = False
    """Whether each text comes with a query."""

    def find_unreadable_texts(self, texts: Sequence[str]) -> np.ndarray:
        raise NotImplementedError

    def format_unreadable_error(self, what: str) -> str:
        raise NotImplementedError

    def mark(self, texts: list[str], queries: list[str], answers: np.ndarray | None) -> Marks:
        """With `answers`, each highlight supports that class, and no probability is needed."""
        raise NotImplementedError

    def predictor(self, texts: list[str], queries: list[str]) -> Callable[[Masks], np.ndarray]:
        """Gives the probabilities from any choice of the texts' words."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Inputs:
    texts: list[str]
    queries: list[str]
    readable: np.ndarray

    def chunks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, list[str], list[str]]]:
        sizes = np.array([len(self.texts[row]) + 20 for row in rows], int)
        for chunk in np.split(
            rows, np.flatnonzero(np.diff(sizes.cumsum() // _CHUNK_CHARACTERS)) + 1
        ):
            if len(chunk):
                yield chunk, [self.texts[n] for n in chunk], [self.queries[n] for n in chunk]


class ExplainerMixin:
    """A text that is blank, or cannot be read, gets no label, no highlight and NaN."""

    classes_: list[Any]
    evalx_: EvalX | None

    def get_highlighter(self) -> Highlighter:
        raise NotImplementedError

    @overload
    def explain(self, texts: str, queries: Texts | None = None) -> Explanation: ...  # type: ignore[overload-overlap]
    @overload
    def explain(self, texts: Iterable[str], queries: Texts | None = None) -> list[Explanation]: ...
    def explain(self, texts: Texts, queries: Texts | None = None) -> Any:
        explanations = self._explain_inputs(self._parse_inputs(texts, queries))[1]
        return explanations[0] if isinstance(texts, str) else explanations

    def predict(self, texts: Texts, queries: Texts | None = None) -> np.ndarray:
        """Labels as they were typed."""
        probabilities = self.predict_proba(texts, queries)
        labels = labelling.as_array(self.classes_)[probabilities.argmax(1)]
        is_unanswered = np.isnan(probabilities[:, 0])
        return np.where(is_unanswered, np.array(None), labels) if is_unanswered.any() else labels

    def predict_proba(self, texts: Texts, queries: Texts | None = None) -> np.ndarray:
        """Probabilities [row, class], in the order of `classes_`."""
        inputs = self._parse_inputs(texts, queries)
        probabilities = np.full((len(inputs.texts), len(self.classes_)), np.nan)
        for rows, chunk_texts, chunk_queries in inputs.chunks(inputs.readable):
            probabilities[rows] = (
                self.get_highlighter().mark(chunk_texts, chunk_queries, None).probabilities
            )
        return probabilities

    def answer(
        self, texts: Texts, queries: Texts | None = None
    ) -> tuple[np.ndarray, list[list[Span]]]:
        """`predict_proba` and the highlight of each text, in one pass and in this process alone."""
        probabilities, explanations = self._explain_inputs(self._parse_inputs(texts, queries))
        return probabilities, [explanation.spans for explanation in explanations]

    def evidence(self, texts: Sequence[str], answers: np.ndarray) -> list[list[Span]]:
        """Highlights that support `answers`, which are indices in `classes_` from another model."""
        return [
            explanation.spans
            for explanation in self._explain_inputs(
                self._parse_inputs(texts, None, False), answers
            )[1]
        ]

    def evaluate(
        self,
        texts: Iterable[str],
        labels: Any = None,
        spans: Iterable[Any] | None = None,
        queries: Texts | None = None,
    ) -> dict[str, Any]:
        """Scores of the predictions and the highlights: those that the arguments allow."""
        return self.evaluate_and_explain(texts, labels, spans, queries)[0]

    def evaluate_and_explain(
        self,
        texts: Iterable[str],
        labels: Any = None,
        spans: Iterable[Any] | None = None,
        queries: Texts | None = None,
        erased_words: int | None = None,
    ) -> tuple[dict[str, Any], list[Explanation]]:
        """`evaluate` and `explain` in one pass.

        The scores that erase words read each text a dozen times. With `erased_words`, they are
        those of a random sample of about that many words.
        """
        inputs = self._parse_inputs(parse_texts(texts), queries)
        rows, count = inputs.readable, len(inputs.texts)
        require(len(rows), "Every text is blank or cannot be read. Check the text column.")
        indices = labelling.match([None] * count if labels is None else labels, self.classes_)
        require_one_per_text("label", indices, inputs.texts)
        gold = None if spans is None else gold_spans(spans, inputs.texts)
        probabilities, all_explanations = self._explain_inputs(inputs)
        explanations, blank = (
            [all_explanations[row] for row in rows],
            sum(not text.strip() for text in inputs.texts),
        )
        scores: dict[str, Any] = {"rows": len(rows), "without_text": blank}
        scores["unreadable"] = count - len(rows) - blank
        scores |= score(
            explanations,
            probabilities[rows],
            indices[rows],
            self.classes_,
            gold and [gold[n] for n in rows],
        )
        scores |= self._erasure_scores(
            inputs, all_explanations, probabilities.argmax(1), erased_words
        )
        if self.evalx_ and (indices[rows] != labelling.MISSING).any():
            named = labelling.decode_labels(indices[rows], self.classes_)
            scores |= self.evalx_.evaluate(
                [w.text for w in explanations], [w.spans for w in explanations], named
            )
        return scores, all_explanations

    def _erasure_scores(
        self,
        inputs: _Inputs,
        explanations: list[Explanation],
        answers: np.ndarray,
        words: int | None,
    ) -> dict[str, Any]:
        drawn = np.random.default_rng(0).permutation(inputs.readable)
        sizes = np.array([len(explanations[row].word_scores) for row in drawn])
        drawn = np.sort(drawn[sizes.cumsum() - sizes < (words or np.inf)])
        chunk_scores, weights = [], []
        for rows, texts, queries in inputs.chunks(drawn):
            kept = word_masks(texts, [explanations[row].spans for row in rows])
            ranked = [np.asarray(explanations[row].word_scores) for row in rows]
            predict = self.get_highlighter().predictor(texts, queries)
            chunk_scores.append(erasure_scores(predict, kept, ranked, answers[rows]))
            weights.append(len(rows) / len(drawn))
        return (weights @ pd.DataFrame(chunk_scores)).to_dict() | {"erased_rows": len(drawn)}

    def _parse_inputs(self, texts: Texts, queries: Texts | None, warn: bool = True) -> _Inputs:
        highlighter, text_list = (
            self.get_highlighter(),
            parse_texts([texts] if isinstance(texts, str) else texts),
        )
        require(
            highlighter.queried == (queries is not None),
            "This highlighter was trained with a query for each text. Give the queries too."
            if highlighter.queried
            else "This highlighter was trained without queries, so it takes none.",
        )
        if (is_unreadable := highlighter.find_unreadable_texts(text_list)).any() and warn:
            message = highlighter.format_unreadable_error(
                count_and_example(text_list, is_unreadable)
            )
            progress.warn(f"{message} Those rows get no answer.")
        has_text = np.array([bool(text.strip()) for text in text_list], bool)
        return _Inputs(
            text_list, parse_queries(text_list, queries), np.flatnonzero(has_text & ~is_unreadable)
        )

    def _explain_inputs(
        self, inputs: _Inputs, answers: np.ndarray | None = None
    ) -> tuple[np.ndarray, list[Explanation]]:
        probabilities = np.full((len(inputs.texts), len(self.classes_)), np.nan)
        explanations = [Explanation(text, None, np.nan, []) for text in inputs.texts]
        for rows, texts, queries in inputs.chunks(inputs.readable):
            marks = self.get_highlighter().mark(
                texts, queries, None if answers is None else answers[rows]
            )
            probabilities[rows], end = marks.probabilities, 0
            kept, scores = marks.kept.tolist(), marks.scores.tolist()
            best = zip(*(f(1).tolist() for f in (marks[0].argmax, marks[0].max)), strict=True)
            for row, text, (label, probability) in zip(rows, texts, best, strict=True):
                words = word_spans(text)
                word_slice, end = slice(end, end + len(words)), end + len(words)
                spans = join_marked(words, kept[word_slice])
                explanations[row] = Explanation(
                    text, self.classes_[label], probability, spans, scores[word_slice]
                )
        return probabilities, explanations


def parse_queries(texts: Sequence[str], queries: Texts | None) -> list[str]:
    """One for each text. A single string serves them all."""
    if queries is None or isinstance(queries, str):
        return [queries or ""] * len(texts)
    listed = parse_texts(queries)
    require_one_per_text("query text", listed, texts)
    return listed
