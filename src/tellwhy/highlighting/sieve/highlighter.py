"""A fitted sieve. Its network is any function of token ids, in PyTorch or exported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from tellwhy.highlighting.eraser import Masks
from tellwhy.highlighting.fitted import Highlighter, Marks
from tellwhy.highlighting.sieve.passages import Passage, Passages, has_passages
from tellwhy.highlighting.sieve.selection import Outputs, Rule, margins
from tellwhy.highlighting.sieve.vocabulary import Vocabulary
from tellwhy.highlighting.words import Corpus, ranges, split_words
from tellwhy.modeling.tokens import format_unreadable_error, mostly_lost

Forward = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]
"""`Network.forward`, on arrays."""
PassageCache = dict[Passage, tuple[float, np.ndarray]]


@dataclass(frozen=True)
class PassageHighlighter(Highlighter):
    model: str
    vocabulary: Vocabulary
    forward: Forward
    tokens_at_once: int
    longest: int
    """The most words in a passage."""
    rule: Rule
    thresholds: np.ndarray
    """For each class."""
    sharpness: float = 1.0
    """What the logits from a highlight are multiplied by, to give calibrated probabilities."""
    queried: bool = False

    def find_unreadable_texts(self, texts: Sequence[str]) -> np.ndarray:
        return mostly_lost(self.vocabulary.lost, texts) | find_wordless_texts(texts)

    def format_unreadable_error(self, what: str) -> str:
        advice = format_unreadable_error(self.model, what, "--encoder when you fit")
        return f"{advice} Handles, links and punctuation are never read."

    def mark(self, texts: list[str], queries: list[str], answers: np.ndarray | None) -> Marks:
        passages = Passages.from_texts(texts, queries, self.longest)
        outputs = self.read(passages.distinct)
        chosen = outputs.pooled(passages).argmax(1) if answers is None else answers
        scores = self.rule.scores(passages, outputs, chosen)
        scores = margins(passages, scores, self.thresholds[chosen])
        if answers is not None:
            return Marks(np.eye(len(self.thresholds))[answers], scores > 0, scores)
        known = dict(zip(passages.distinct, zip(*outputs[:2], strict=True), strict=True))
        logits = self.logits(passages.corpus, scores > 0, queries, known)
        return Marks(softmax(self.sharpness * logits), scores > 0, scores)

    def predictor(self, texts: list[str], queries: list[str]) -> Callable[[Masks], np.ndarray]:
        corpus, known = Corpus.from_words([split_words(text) for text in texts]), PassageCache()
        return lambda masks: softmax(
            self.sharpness * self.logits(corpus, np.concatenate(masks), queries, known)
        )

    def logits(
        self, corpus: Corpus, kept: np.ndarray, queries: list[str], known: PassageCache
    ) -> np.ndarray:
        """From the kept words alone, joined and read as a new text.

        `known` holds passages that were read before, and gains the new ones.
        """
        words, marks = [corpus.spellings[word] for word in corpus.words.tolist()], kept.tolist()
        ends = zip(corpus.starts.tolist(), corpus.lengths.cumsum().tolist(), strict=True)
        texts = [" ".join(compress(words[a:b], marks[a:b])) for a, b in ends]
        passages = Passages.from_texts(texts, queries, self.longest)
        new = [passage for passage in passages.distinct if passage not in known]
        known.update(zip(new, zip(*self.read(new)[:2], strict=True), strict=True))
        relevance = np.array([known[passage][0] for passage in passages.distinct], float)
        logits = np.array([known[passage][1] for passage in passages.distinct], float)
        logits = logits.reshape(-1, len(self.thresholds))
        return Outputs(relevance, logits, np.zeros(0), np.zeros(0)).pooled(passages)

    def read(self, passages: Sequence[Passage]) -> Outputs:
        lengths = np.array([len(passage.words) for passage in passages], int)
        starts, classes = lengths.cumsum() - lengths, len(self.thresholds)
        shapes = len(passages), (len(passages), classes), lengths.sum(), (lengths.sum(), classes)
        outputs = Outputs(*(np.zeros(shape, np.float32) for shape in shapes))
        for indices, ids, roles in self.vocabulary.batches(passages, self.tokens_at_once):
            outputs.relevance[indices], outputs.logits[indices], *by_word = self.forward(ids, roles)
            real, words = (
                np.arange(ids.shape[1]) < lengths[indices, None],
                ranges(starts[indices], lengths[indices]),
            )
            outputs.attention[words], outputs.support[words] = (values[real] for values in by_word)
        return outputs


def find_wordless_texts(texts: Sequence[str]) -> np.ndarray:
    """Whether each text holds something, but only handles, links and punctuation."""
    return np.array([bool(text.strip()) and not has_passages(text) for text in texts], bool)


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
