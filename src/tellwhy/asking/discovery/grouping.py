"""From passages to titled groups: cluster, separate opposites, merge repeats, check the titles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from tellwhy.asking.discovery.clustering import (
    add_context,
    cluster_vectors,
    rank_by_hash,
    select_sample,
)
from tellwhy.asking.discovery.opposites import SentimentAxis, imply_common_pole, split_opposites
from tellwhy.asking.discovery.phrases import extract_phrases
from tellwhy.asking.discovery.titles import Draft, Embed, Entails, PhraseIndex

_MIN_ROW_COUNT = 2
_MAX_COUNT_ADJUSTMENTS, _MAX_EXCESS = 4, 1.2


@dataclass(frozen=True)
class Passages:
    texts: list[str]
    text_indices: np.ndarray
    """The index of the text that each passage is from."""
    row_counts: np.ndarray
    """For each passage, the rows that have its text."""
    embeddings: np.ndarray
    """[passage, layer, width]"""

    @classmethod
    def embed(
        cls, texts: list[str], text_indices: np.ndarray, row_counts: np.ndarray, embed: Embed
    ) -> Passages:
        """Embeds each distinct passage once. `row_counts` are by text index."""
        positions = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        embeddings = embed(list(positions))[[positions[text] for text in texts]]
        return cls(texts, text_indices, row_counts[text_indices], embeddings)

    def select(self, indices: np.ndarray) -> Passages:
        arrays = self.text_indices, self.row_counts, self.embeddings
        return Passages([self.texts[i] for i in indices], *(array[indices] for array in arrays))

    @cached_property
    def weights(self) -> np.ndarray:
        """How much each passage says: the sum of its words' inverse document frequencies."""
        tfidf = TfidfVectorizer(norm=None, binary=True, token_pattern=r"\w+|\W$")
        return tfidf.fit_transform(self.texts).sum(1).A1

    def count_distinct(self) -> int:
        """The distinct texts, or the distinct passages if those are fewer."""
        return min(len(set(self.text_indices.tolist())), len(set(self.texts)))

    def count_rows(self, indices: np.ndarray) -> int:
        first_passages = np.unique(self.text_indices[indices], return_index=True)[1]
        return int(self.row_counts[indices[first_passages]].sum())


@dataclass(frozen=True)
class PassageGroup:
    title: str
    definition: str
    members: np.ndarray
    """Indices of passages, the most typical first."""


@dataclass(frozen=True)
class PassageGrouper:
    embed: Embed
    entails: Entails | None = None
    """The teacher that checks the titles. Without one, the embeddings do."""
    counts_repeats: bool = False
    """For evidence, where a repeated passage is a common reason and not boilerplate."""

    def group(self, passages: Passages, cluster_counts: range | int) -> list[PassageGroup]:
        """Disjoint groups with distinct titles, the largest first.

        `cluster_counts` are the counts to select from, or the most groups to return.
        """
        phrases = list(map(extract_phrases, passages.texts))
        if not any(phrases):
            return []
        keys = passages.texts
        if self.counts_repeats:
            keys = [f"{n} {text}" for n, text in zip(passages.text_indices, keys, strict=True)]
        embeddings, ranks = passages.embeddings[:, -1], rank_by_hash(keys)
        sample = select_sample(ranks)
        centred = normalize(embeddings - embeddings.mean(0))
        vectors = add_context(centred, passages.text_indices, passages.weights)
        axis = SentimentAxis.fit(self.embed)
        sentiment = axis.score(passages.embeddings)

        def draft_groups(counts: range) -> tuple[PhraseIndex, list[Draft]]:
            labels = cluster_vectors(vectors, ranks, passages.text_indices, counts)
            parts = []
            for label in np.unique(labels[labels >= 0]):
                members = np.flatnonzero(labels == label)
                cluster = [phrases[i] for i in members], vectors[members], sentiment[members]
                parts += [(members[i], pole) for pole, i in split_opposites(*cluster).items()]
            parts = [part for part in parts if np.isin(part[0], sample).any()]
            groups = [members for members, _ in parts]
            index = PhraseIndex.fit(
                passages.texts, phrases, vectors, sample, groups, self.embed, axis
            )
            drafts = _merge_repeats(index, imply_common_pole(parts))
            drafts = [item for item in drafts if passages.count_rows(item[0]) >= _MIN_ROW_COUNT]
            return index, sorted(drafts, key=lambda draft: -passages.count_rows(draft[0]))

        if isinstance(cluster_counts, range):
            index, drafts = draft_groups(cluster_counts)
            if len(drafts) > _MAX_EXCESS * (limit := cluster_counts[-1]):
                # The separation of opposites went far over the limit.
                limit = max(cluster_counts[0], limit * limit // len(drafts))
                index, drafts = draft_groups(range(cluster_counts[0], limit + 1))
        else:
            index, drafts = _draft_exact_count(draft_groups, cluster_counts)
        groups: dict[str, PassageGroup] = {}
        for (members, _), title in zip(
            drafts, index.mend_titles(drafts, self.entails), strict=True
        ):
            if (text := title.format()) in groups:
                members = np.union1d(members, groups[text].members)
            closeness = embeddings[members] @ embeddings[members].mean(0)
            ranked = members[np.argsort(-closeness, kind="stable")]
            groups[text] = PassageGroup(text, index.write_definition(title, members), ranked)
        return list(groups.values())


def _merge_repeats(index: PhraseIndex, parts: Sequence[tuple[np.ndarray, str]]) -> list[Draft]:
    """Titles each (members, pole), and merges those whose titles say the same."""
    drafts: dict[object, Draft] = {}
    for members, pole in parts:
        title = index.select_title(members, pole)
        while title.key in drafts:
            members = np.union1d(members, drafts.pop(title.key)[0])
            title = index.select_title(members, pole)
        if title.phrases:
            drafts[title.key] = members, title
    return list(drafts.values())


def _draft_exact_count(
    draft_groups: Callable[[range], tuple[PhraseIndex, list[Draft]]], group_count: int
) -> tuple[PhraseIndex, list[Draft]]:
    """Splits and merges change the count, so the cluster count is adjusted to make up for them."""
    attempts: dict[int, Any] = {}
    cluster_count = group_count
    while cluster_count not in attempts and len(attempts) < _MAX_COUNT_ADJUSTMENTS:
        attempts[cluster_count] = draft_groups(range(cluster_count, cluster_count + 1))
        ratio = group_count / max(len(attempts[cluster_count][1]), 1)
        cluster_count = max(1, round(cluster_count * ratio))
    index, drafts = min(attempts.values(), key=lambda item: abs(len(item[1]) - group_count))
    return index, drafts[:group_count]
