"""The algorithm of `discover`: from a file's distinct texts to their themes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tellwhy.asking.codebook import Codebook, CodebookAnswer, CodebookQuestion
from tellwhy.asking.discovery.grouping import PassageGroup, PassageGrouper, Passages
from tellwhy.asking.discovery.phrases import extract_phrases
from tellwhy.asking.discovery.quotes import QUOTE_COUNT
from tellwhy.asking.discovery.relevance import find_relevant
from tellwhy.asking.passages import split_passages
from tellwhy.core.errors import require
from tellwhy.core.labels import MISSING
from tellwhy.modeling.predictions import Span

_MIN_CLUSTERS, _MAX_CLUSTERS, _CLUSTERS_PER_ROOT = 6, 40, 1.2
_DEFAULT_QUESTION, _OTHER = "What is this text mainly about?", "none of these"
_MAX_EXAMPLE_LENGTH = 500


@dataclass(frozen=True)
class Discovery:
    texts: Sequence[str]
    passages: Passages
    """Those that bear on the question."""
    spans: list[Span]
    """Each passage's offsets in its text."""
    groups: list[PassageGroup]

    @classmethod
    def fit(
        cls,
        texts: Sequence[str],
        row_counts: np.ndarray,
        grouper: PassageGrouper,
        statement: str | None = None,
        theme_count: int | None = None,
        seed: int = 0,
    ) -> Discovery:
        """`row_counts` are the rows that have each text. An empty text gets no theme."""
        spans_by_text = list(map(_split_informative_passages, texts))
        text_indices = np.repeat(np.arange(len(texts)), list(map(len, spans_by_text)))
        spans = [span for text_spans in spans_by_text for span in text_spans]
        require(spans, "No row has a text that the models can read. Name the texts with --text.")
        passage_texts = [
            texts[i][a:b] for i, (a, b) in zip(text_indices.tolist(), spans, strict=True)
        ]
        passages = Passages.embed(passage_texts, text_indices, row_counts, grouper.embed)
        if statement and grouper.entails:
            relevant = np.flatnonzero(find_relevant(passages, statement, grouper.entails, seed))
            passages, spans = passages.select(relevant), [spans[index] for index in relevant]
        root = math.sqrt(passages.count_distinct())
        max_clusters = min(_MAX_CLUSTERS, math.ceil(_CLUSTERS_PER_ROOT * root))
        counts = range(min(_MIN_CLUSTERS, math.ceil(root / 3)), max_clusters + 1)
        return cls(texts, passages, spans, grouper.group(passages, theme_count or counts))

    @cached_property
    def theme_weights(self) -> np.ndarray:
        """[text, theme]: how much of the text is in the theme."""
        weights, passages = np.zeros((len(self.texts), len(self.groups)), np.float32), self.passages
        for theme, group in enumerate(self.groups):
            text_indices = passages.text_indices[group.members]
            np.add.at(weights[:, theme], text_indices, passages.weights[group.members])
        return weights

    @cached_property
    def main_themes(self) -> np.ndarray:
        """For each text, the theme that has most of it, or MISSING."""
        return np.pad(self.theme_weights, ((0, 0), (1, 0))).argmax(1) + MISSING

    def find_main_spans(self) -> list[list[Span]]:
        """For each text, the passages of its main theme."""
        spans: list[list[Span]] = [[] for _ in self.texts]
        for theme, group in enumerate(self.groups):
            for index in np.sort(group.members):
                if self.main_themes[text_index := self.passages.text_indices[index]] == theme:
                    spans[text_index].append(self.spans[index])
        return spans

    def build_codebook(self, question: str | None) -> Codebook:
        """One question, with an answer for each theme and one for the other rows."""
        answers = []
        for group in self.groups:
            # An example counts as a label, so it may have no second theme.
            indices = self.passages.text_indices[group.members[: len(group.members) // 2 + 1]]
            texts = [
                self.texts[index]
                for index in dict.fromkeys(indices.tolist())
                if np.count_nonzero(self.theme_weights[index]) == 1
                and len(self.texts[index]) <= _MAX_EXAMPLE_LENGTH
            ]
            examples = tuple(texts[:: max(1, len(texts) // QUOTE_COUNT)][:QUOTE_COUNT])
            answers.append(CodebookAnswer(group.title, group.definition, examples=examples))
        text = question or _DEFAULT_QUESTION
        return Codebook((CodebookQuestion(text, (*answers, CodebookAnswer(_OTHER))),))


def _split_informative_passages(text: str) -> list[Span]:
    """Omits passages such as "Please help.", unless the text has no others."""
    spans = split_passages(text)
    if len(spans) < 2:
        return spans
    return [span for span in spans if extract_phrases(text[slice(*span)])] or spans
