"""Titles from the texts: the fewest phrases that together cover a group of passages."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit
from sklearn.preprocessing import normalize

from tellwhy.asking.discovery.opposites import IMPLIED, SCALE_STEMS, SentimentAxis
from tellwhy.asking.discovery.phrases import stem_phrase

type Embed = Callable[[list[str]], np.ndarray]
type Entails = Callable[[Sequence[str], Sequence[str]], np.ndarray]
"""The log odds that each text implies its statement."""

_COMMON_CANDIDATES, _CANDIDATES_PER_GROUP = 300, 15
_TITLE_PHRASES, _MENDED_TITLE_PHRASES, _DEFINITION_PHRASES = 3, 4, 5
_MIN_SUPPORT, _MIN_GAIN = 0.8, 0.04
_CHECKED_PASSAGES, _ENTAILED_LOG_ODDS = 6, -3.0
_RELATED_COSINE, _COSINE_SCALE = 0.22, 0.05
# How far a related phrase covers a passage that lacks it. Several words claim more than one does.
_RELATED_WORD_COVERAGE, _RELATED_PHRASE_COVERAGE = 0.7, 0.35
_MIN_PHRASE_SHARE, _SYNONYM_COSINE = 0.3, 0.75


@dataclass(frozen=True)
class Title:
    phrases: tuple[str, ...]
    pole: str
    is_broad: bool = False
    """The group has more subjects than `phrases` name."""

    @property
    def key(self) -> object:
        """Equal for titles that say the same. An opinion is known by its first subject."""
        return self.pole, frozenset(self.phrases[:1] if self.pole else self.phrases)

    @property
    def subject(self) -> str:
        if self.is_broad:
            return f"{', '.join(self.phrases)} and related"
        return " or ".join(filter(None, [", ".join(self.phrases[:-1]), self.phrases[-1]]))

    @property
    def description(self) -> str:
        unstated = ("", IMPLIED, *map(stem_phrase, self.phrases))
        is_stated = self.pole not in unstated and stem_phrase(self.pole) not in unstated
        return f"{self.subject} ({self.pole})" if is_stated else self.subject

    def format(self) -> str:
        return self.description[:1].upper() + self.description[1:]


type Draft = tuple[np.ndarray, Title]
"""The indices of a group's passages, and its title."""


@dataclass(frozen=True)
class PhraseIndex:
    """The candidate phrases, and how far each covers each passage of a sample."""

    sample: np.ndarray
    texts: list[str]
    passage_vectors: np.ndarray
    spellings: list[str]
    stem_sets: list[set[str]]
    phrase_vectors: np.ndarray
    neutrality: np.ndarray
    """Below 1 for words such as "awful" and "large", which name no subject."""
    occurrences: np.ndarray
    """[passage, phrase]: whether the passage contains the phrase."""
    coverage: np.ndarray
    """[passage, phrase]: 1 if it does, and less if the two are only close in meaning."""
    total_coverage: np.ndarray

    @classmethod
    def fit(
        cls,
        texts: Sequence[str],
        phrases: Sequence[dict[str, str]],
        vectors: np.ndarray,
        sample: np.ndarray,
        groups: Sequence[np.ndarray],
        embed: Embed,
        sentiment_axis: SentimentAxis,
    ) -> PhraseIndex:
        """`phrases` are from `extract_phrases`. `sample` and `groups` hold passage indices."""
        counts = Counter(stem for stems in phrases for stem in stems)
        stems = [stem for stem, _ in counts.most_common(_COMMON_CANDIDATES)]
        for members in groups:
            group_counts = Counter(stem for index in members for stem in phrases[index])
            f1 = {s: n / (counts[s] + len(members)) for s, n in group_counts.items()}
            stems += sorted(f1, key=lambda s: (-f1[s], s))[:_CANDIDATES_PER_GROUP]
        columns = {stem: column for column, stem in enumerate(sorted(set(stems)))}
        spelling_counts: list[Counter[str]] = [Counter() for _ in columns]
        occurrences = np.zeros((len(sample), len(columns)), bool)
        positions = dict(zip(sample.tolist(), range(len(sample)), strict=True))
        for index, passage_phrases in enumerate(phrases):
            for stem in passage_phrases.keys() & columns.keys():
                spelling_counts[columns[stem]][passage_phrases[stem]] += 1
                if index in positions:
                    occurrences[positions[index], columns[stem]] = True
        spellings = list(map(_select_spelling, spelling_counts))
        embeddings, vectors = embed(spellings), vectors[sample]
        phrase_vectors = normalize(embeddings[:, -1] - embeddings[:, -1].mean(0))
        limits = [_RELATED_PHRASE_COVERAGE if " " in s else _RELATED_WORD_COVERAGE for s in columns]
        related = expit((vectors @ phrase_vectors.T - _RELATED_COSINE) / _COSINE_SCALE)
        coverage = np.maximum(occurrences, related * np.array(limits, np.float32))
        stem_sets = [set(stem.split()) for stem in columns]
        is_on_scale = np.array([not SCALE_STEMS.isdisjoint(stems) for stems in stem_sets])
        return cls(
            sample=sample,
            texts=[texts[index] for index in sample],
            passage_vectors=vectors,
            spellings=spellings,
            stem_sets=stem_sets,
            phrase_vectors=phrase_vectors,
            neutrality=1 / (1 + is_on_scale + sentiment_axis.score(embeddings) ** 2),
            occurrences=occurrences,
            coverage=coverage,
            total_coverage=coverage.sum(0),
        )

    def select_title(self, members: np.ndarray, pole: str) -> Title:
        return Title(self._cover(self._locate(members), _TITLE_PHRASES, _MIN_SUPPORT), pole)

    def mend_titles(self, drafts: Sequence[Draft], entails: Entails | None) -> list[Title]:
        """Each title if it is true of most members, else a longer one, else one marked broad."""
        titles = [title for _, title in drafts]
        positions = [self._locate(members) for members, _ in drafts]
        support = self._estimate_support(titles, positions, entails)
        failed = np.flatnonzero(support < _MIN_SUPPORT)
        longer = [
            replace(titles[i], phrases=self._cover(positions[i], _MENDED_TITLE_PHRASES, 1))
            for i in failed
        ]
        support = self._estimate_support(longer, [positions[i] for i in failed], entails)
        for index, title, share in zip(failed, longer, support, strict=True):
            titles[index] = (
                title if share >= _MIN_SUPPORT else replace(titles[index], is_broad=True)
            )
        return titles

    def write_definition(self, title: Title, members: np.ndarray) -> str:
        counts = self.occurrences[self._locate(members)].sum(0)
        f1 = counts * (counts > 1) / (self.occurrences.sum(0) + len(members))
        used, typical = set(stem_phrase(" ".join(title.phrases)).split()), []
        for column in np.argsort(-f1, kind="stable")[: np.count_nonzero(f1)]:
            if used.isdisjoint(stems := self.stem_sets[column]):
                used.update(stems)
                typical.append(self.spellings[column])
        definition = f"About {title.description}"
        words = ", ".join(typical[:_DEFINITION_PHRASES])
        return f"{definition}, with words such as {words}." if words else f"{definition}."

    def _locate(self, members: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.sample, members))

    def _cover(self, positions: np.ndarray, max_count: int, target: float) -> tuple[str, ...]:
        """Greedy set cover, which prefers phrases that are rare outside the group."""
        coverage, shares = self.coverage[positions], self.occurrences[positions].mean(0)
        precision = coverage.sum(0) / self.total_coverage
        closeness = (self.phrase_vectors @ self.passage_vectors[positions].mean(0)).clip(0.01)
        is_word = np.array([" " not in spelling for spelling in self.spellings])
        weights = self.neutrality * precision**0.4 * closeness**0.5 * shares**0.25
        weights *= is_word | (shares >= _MIN_PHRASE_SHARE)
        covered = np.zeros(len(positions), np.float32)
        selected: list[str] = []
        while weights.any() and len(selected) < max_count and covered.mean() < target:
            gains = (coverage - covered[:, None]).clip(0).mean(0)
            best = int((gains * weights).argmax())
            if selected and gains[best] < _MIN_GAIN:
                break
            selected.append(self.spellings[best])
            covered, words = np.maximum(covered, coverage[:, best]), self.stem_sets[best]
            weights *= [words.isdisjoint(stems) for stems in self.stem_sets]
            weights *= self.phrase_vectors @ self.phrase_vectors[best] < _SYNONYM_COSINE
        return tuple(selected)

    def _estimate_support(
        self, titles: Sequence[Title], positions: Sequence[np.ndarray], entails: Entails | None
    ) -> np.ndarray:
        """The share of its passages that each title is true of.

        It is true of those that contain one of its phrases. The teacher reads some of the others.
        """
        support, checks = np.ones(len(titles)), []
        for index, (title, members) in enumerate(zip(titles, positions, strict=True)):
            cells = np.ix_(members, [self.spellings.index(phrase) for phrase in title.phrases])
            lacks_phrase = ~self.occurrences[cells].any(1)
            if entails is None or lacks_phrase.mean() <= 1 - _MIN_SUPPORT:
                support[index] = (self.coverage[cells].max(1) > _RELATED_WORD_COVERAGE / 2).mean()
                continue
            checked = members[lacks_phrase][:_CHECKED_PASSAGES]
            share, statement = lacks_phrase.mean() / len(checked), f"This is about {title.subject}."
            checks += [(index, share, self.texts[position], statement) for position in checked]
        if entails and checks:
            indices, shares, texts, statements = map(list, zip(*checks, strict=True))
            is_false = entails(texts, statements) < _ENTAILED_LOG_ODDS
            support -= np.bincount(indices, is_false * shares, len(titles))
        return support


def _select_spelling(counts: Counter[str]) -> str:
    """The commonest, in lower case if it ever occurs so."""
    spelling = min(counts, key=lambda text: (-counts[text], text))
    return spelling.lower() if spelling.lower() in counts and spelling.istitle() else spelling
