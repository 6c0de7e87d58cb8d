"""Separates passages that say opposite things, which embeddings place close together."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.preprocessing import normalize

from tellwhy.asking.discovery.phrases import stem_phrase

POSITIVE, NEGATIVE = "positive", "negative"
IMPLIED = "implied"
"""The pole of a group when nearly all the passages have one sentiment. No title states it."""
_MAX_MINORITY_SHARE = 0.1
_MIN_POLE_SHARE, _MIN_POLE_SIZE = 0.12, 2
_MIN_SCALE_SHARE, _COMMON_POLE_SHARE, _MIN_NEGATIONS = 0.35, 0.75, 4
_CLEAR_SENTIMENT, _UNCLEAR_SENTIMENT = 0.5, 0.15
# Each line has the two poles of a scale. The first word of a pole is its name.
_SCALES = [
    [pole.split() for pole in line.split("|")]
    for line in """
    large big huge oversized bigger larger | small tiny smaller
    hot warm boiling scalding | cold chilly freezing lukewarm
    loud noisy deafening | quiet silent peaceful
    fast quick quickly prompt promptly speedy | slow slowly sluggish
    expensive pricey overpriced costly | cheap inexpensive affordable
    early | late delayed
    long longer | short shorter
    high higher | low lower
    rising rose increase | falling fell decrease
    easy simple intuitive | difficult confusing complicated
    clean spotless | dirty filthy
    strong stronger | weak weaker
    heavy | light lightweight
    bright | dark dim
    tight | loose baggy
    soft | hard firm
    thick | thin
    wide | narrow
    wet | dry
    crowded busy | empty
    accepted approved | rejected declined denied
    """.strip().splitlines()
]
SCALE_STEMS = {stem_phrase(word) for scale in _SCALES for pole in scale for word in pole}
_ADJECTIVES = (
    "good great excellent friendly helpful pleasant comfortable delicious perfect reliable",
    "bad terrible awful rude useless unpleasant uncomfortable bland disappointing mediocre",
)
_SENTENCES = (
    (
        "I love it|I would recommend it|It works well|No problems at all|Not bad at all|"
        "We enjoyed it|It was worth it|We were not disappointed|I will be back|It arrived on time"
    ),
    (
        "I hate it|I would not recommend it|It does not work|There was a problem|Not good at all|"
        "We did not enjoy it|It was not worth it|We were disappointed|Never again|It was too slow"
    ),
)


@dataclass(frozen=True)
class SentimentAxis:
    """The direction in embedding space from reference complaints to reference praise."""

    direction: np.ndarray
    offset: float

    @classmethod
    def fit(cls, embed: Callable[[list[str]], np.ndarray]) -> SentimentAxis:
        positive, negative = (
            embed(
                [f"{start} {word}." for word in words.split() for start in ("It was", "The one is")]
                + [f"{sentence}." for sentence in sentences.split("|")]
            ).mean(0)
            for words, sentences in zip(_ADJECTIVES, _SENTENCES, strict=True)
        )
        difference = (positive - negative).ravel()
        direction = 2 * difference / max(difference @ difference, 1e-9)
        return cls(direction, (positive + negative).ravel() @ direction / 2)

    def score(self, embeddings: np.ndarray) -> np.ndarray:
        """About 1 for praise and -1 for a complaint."""
        return embeddings.reshape(len(embeddings), -1) @ self.direction - self.offset


def imply_common_pole(parts: list[tuple[np.ndarray, str]]) -> list[tuple[np.ndarray, str]]:
    """Among complaints alone, "Food" and "Food (negative)" are one group. So too among praise."""
    sizes: Counter[str] = Counter()
    for members, pole in parts:
        sizes[pole] += len(members)
    minority, majority = sorted((POSITIVE, NEGATIVE), key=lambda pole: sizes[pole])
    total = sizes.total()
    if sizes[majority] < total / 3 or sizes[minority] > _MAX_MINORITY_SHARE * total:
        return parts
    return [(members, IMPLIED if pole in ("", majority) else pole) for members, pole in parts]


def split_opposites(
    phrases: Sequence[dict[str, str]], vectors: np.ndarray, sentiment: np.ndarray
) -> dict[str, np.ndarray]:
    """The indices of one cluster's passages, by the name of their pole. "" is no pole.

    The poles are those of a scale such as loud and quiet, a word and its negation, or praise and
    complaint. In the last case, the passages of unclear sentiment are omitted.
    """
    min_size = max(_MIN_POLE_SIZE, _MIN_POLE_SHARE * len(phrases))
    counts = Counter(stem for stems in phrases for stem in stems)
    spellings = {stem: spelling for stems in phrases for stem, spelling in stems.items()}
    negated = [stem for stem in counts if counts[f"not {stem}"] >= max(min_size, _MIN_NEGATIONS)]
    common_pole = ""
    for first, second in [*_SCALES, *(([spellings[stem]], []) for stem in negated)]:
        poles = _find_poles(phrases, first, second)
        if second and abs(poles.mean()) >= _COMMON_POLE_SHARE:
            common_pole = (first if poles.mean() > 0 else second)[0]
        if _has_both_signs(poles, min_size) and (poles != 0).mean() >= _MIN_SCALE_SHARE:
            centroids = normalize([vectors[poles > 0].mean(0), vectors[poles < 0].mean(0)])
            is_first = np.where(poles, poles > 0, (vectors @ centroids.T).argmax(1) == 0)
            names = (first[0], second[0]) if second else ("", f"not {first[0].lower()}")
            return {names[0]: np.flatnonzero(is_first), names[1]: np.flatnonzero(~is_first)}
    if common_pole:
        return {common_pole: np.arange(len(phrases))}
    is_clear = abs(sentiment) > _CLEAR_SENTIMENT
    sides = {POSITIVE: sentiment, NEGATIVE: -sentiment}
    if _has_both_signs(sentiment * is_clear, min_size):
        return {name: np.flatnonzero(side > _UNCLEAR_SENTIMENT) for name, side in sides.items()}
    names_if_clear = [name for name, side in sides.items() if np.median(side) > _CLEAR_SENTIMENT]
    return {"".join(names_if_clear): np.arange(len(phrases))}


def _has_both_signs(values: np.ndarray, min_size: float) -> bool:
    return bool(min((values > 0).sum(), (values < 0).sum()) >= min_size)


def _find_poles(
    phrases: Sequence[dict[str, str]], first: list[str], second: list[str]
) -> np.ndarray:
    """1 for a passage with a word of `first` or a negated one of `second`, and -1 the reverse."""
    first_stems, second_stems = (
        {*map(stem_phrase, words), *(stem_phrase(f"not {word}") for word in opposites)}
        for words, opposites in ((first, second), (second, first))
    )
    return np.array(
        [
            stems.keys().isdisjoint(second_stems) - stems.keys().isdisjoint(first_stems)
            for stems in phrases
        ]
    )
