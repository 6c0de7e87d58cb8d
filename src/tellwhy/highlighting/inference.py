"""A fitted word-level highlighter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from tellwhy.highlighting.batches import Batch, Examples
from tellwhy.highlighting.encoders.base import Encoder, FeatureExtractor
from tellwhy.highlighting.eraser import Masks
from tellwhy.highlighting.fitted import Highlighter, Marks
from tellwhy.highlighting.micro_batches import MicroBatcher
from tellwhy.highlighting.networks import Generator, Predictor
from tellwhy.highlighting.words import Corpus, plan_batches, split_words

_MAX_BATCH_WORDS = 1 << 13


@dataclass(frozen=True)
class WordHighlighter(Highlighter):
    encoder: Encoder
    extractor: FeatureExtractor
    generator: Generator
    classifier: Predictor

    def find_unreadable_texts(self, texts: Sequence[str]) -> np.ndarray:
        return self.extractor.find_unreadable_texts(texts)

    def format_unreadable_error(self, what: str) -> str:
        return self.encoder.format_unreadable_error(what)

    def extract_features(self, corpus: Corpus) -> Examples:
        features = self.extractor.extract_features(corpus, training=False)
        parts = MicroBatcher(self.extractor.max_batch_words)
        return Examples(corpus, features, parts, self.generator.thresholds.device)

    @torch.no_grad()
    def mark(self, texts: list[str], queries: list[str], answers: np.ndarray | None) -> Marks:
        corpus = Corpus.from_words([split_words(text) for text in texts])
        words = len(corpus.words)
        marks = Marks(self._allocate_probabilities(texts), np.zeros(words, bool), np.zeros(words))
        for rows, batch in _batches(replace(self.extract_features(corpus), answers=answers)):
            logits, selection = self.generator(batch)
            real, word_indices = batch.mask > 0, corpus.get_word_indices(rows)
            marks.kept[word_indices] = selection[real].cpu().numpy()
            marks.scores[word_indices] = logits[real].cpu().numpy()
            marks.probabilities[rows] = self.classifier(batch, selection).softmax(1).cpu().numpy()
        return marks

    def predictor(self, texts: list[str], queries: list[str]) -> Callable[[Masks], np.ndarray]:
        examples = self.extract_features(Corpus.from_words([split_words(text) for text in texts]))

        @torch.no_grad()
        def predict(masks: Masks) -> np.ndarray:
            kept, probabilities = (
                torch.from_numpy(np.concatenate(masks)),
                self._allocate_probabilities(texts),
            )
            for rows, batch in _batches(examples):
                selection = batch.mask * kept[batch.word_indices].to(batch.mask.device)
                probabilities[rows] = self.classifier(batch, selection).softmax(1).cpu().numpy()
            return probabilities

        return predict

    def _allocate_probabilities(self, texts: list[str]) -> np.ndarray:
        return np.zeros((len(texts), self.classifier.classify.out_features))


def _batches(examples: Examples) -> Iterator[tuple[np.ndarray, Batch]]:
    lengths = examples.corpus.lengths
    for rows in plan_batches(lengths, np.arange(len(lengths)), 1024, _MAX_BATCH_WORDS):
        yield rows, examples.batch(rows)
