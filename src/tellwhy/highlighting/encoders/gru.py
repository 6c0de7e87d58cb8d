"""A bidirectional GRU over learned or given word vectors. It needs no download."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.encoders.base import Encoder, FeatureExtractor, Role, Runtime, WordNetwork
from tellwhy.highlighting.encoders.recurrence import run_gru
from tellwhy.highlighting.encoders.vectors import read_vectors
from tellwhy.highlighting.encoders.vocabulary import (
    WITHOUT_PUNCTUATION,
    Vocabulary,
    count_words,
    normalize_word,
)
from tellwhy.highlighting.words import Corpus, split_words


@dataclass(frozen=True, kw_only=True)
class GRUEncoder(Encoder):
    vectors: str | None = None
    """A GloVe or word2vec text file, whose vectors stay frozen. Without one they are learned."""
    width: int = 100
    """The width of learned vectors."""
    units: int = 100
    """Units in each direction."""
    vocabulary: int = 50_000
    """The most words with a learned vector. The others, and words seen once, share one."""
    window: int = 256
    """Words read in one run. A longer text is read in several windows, and nothing is cut."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("width", "units", "vocabulary", "window")

    def format_unreadable_error(self, what: str) -> str:
        return (
            f"The GRU knows no word of {what}. Train it on texts like those, or name a "
            "pretrained model with --encoder."
        )

    def fit_extractor(self, corpus: Corpus, rows: np.ndarray, runtime: Runtime) -> FeatureExtractor:
        counts = count_words(corpus, rows)
        if self.vectors is None:
            common = counts.most_common(self.vocabulary)
            return GRUExtractor(self, [word for word, count in common if count > 1], None)
        words, vectors = read_vectors(self.vectors, counts)
        return GRUExtractor(self, words, torch.cat([vectors.mean(0, keepdim=True), vectors]))

    def restore(
        self, learned: dict[str, Any], tensors: dict[str, Tensor], runtime: Runtime
    ) -> FeatureExtractor:
        extractor = GRUExtractor(self, learned["words"], tensors.get("vectors"))
        extractor.window = learned.get("window")  # format 1 reads a whole text in one run
        return extractor


class GRUExtractor(FeatureExtractor):
    def __init__(self, encoder: GRUEncoder, words: list[str], vectors: Tensor | None) -> None:
        self.encoder, self.vectors = encoder, vectors
        self.window: int | None = encoder.window
        self.vocabulary = Vocabulary(words)

    def find_unreadable_texts(self, texts: Sequence[str]) -> np.ndarray:
        if self.window is None:  # a run of format 1 answers as it did
            return np.zeros(len(texts), bool)
        return np.array([self._has_no_known_word(split_words(text)) for text in texts], bool)

    def extract_features(self, corpus: Corpus, training: bool) -> dict[str, Any]:
        return {"numbers": self.vocabulary.encode(corpus.spellings), "vectors": self.vectors}

    def create_network(self, role: Role) -> WordNetwork:
        return GRUNetwork(self, normalised=role != "predictor")

    def state_dict(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors = {} if self.vectors is None else {"vectors": self.vectors}
        return {"words": list(self.vocabulary), "window": self.window}, tensors

    def _has_no_known_word(self, words: list[str]) -> bool:
        """Punctuation counts only in a text that has nothing else, such as ":)"."""
        counted = list(filter(WITHOUT_PUNCTUATION.search, words)) or words
        return bool(words) and self.vocabulary.keys().isdisjoint(map(normalize_word, counted))


class GRUNetwork(WordNetwork):
    def __init__(self, extractor: GRUExtractor, normalised: bool) -> None:
        super().__init__()
        settings, vectors = extractor.encoder, extractor.vectors
        self.width, self.window = 2 * settings.units, extractor.window
        self.learned = None
        if vectors is None:
            # As small as GloVe's, so that a few steps outweigh the random start.
            self.learned = nn.Parameter(
                torch.randn(len(extractor.vocabulary) + 1, settings.width) / 4
            )
        inputs = settings.width if vectors is None else vectors.shape[1]
        self.gru = nn.GRU(inputs, settings.units, batch_first=True, bidirectional=True)
        self.norm = nn.LayerNorm(self.width) if normalised else nn.Identity()

    def forward(self, batch: Batch, selection: Tensor | None) -> Tensor:
        table = batch.features["vectors"] if self.learned is None else self.learned
        numbers, index = batch.features["numbers"][batch.words].unique(return_inverse=True)
        device, scale = batch.mask.device, batch.mask if selection is None else selection
        vectors = F.embedding(numbers.to(table.device), table).to(device)
        index, words = index.to(device), index.shape[1]
        if self.window is None or words <= self.window:
            return self.norm(run_gru(self.gru, vectors, index, scale, batch.mask.sum(1).long()))
        # A step takes about as long for one row as for many, so windows go side by side.
        index, scale, mask = (
            F.pad(tensor, (0, -words % self.window)).view(-1, self.window)
            for tensor in (index, scale, batch.mask)
        )
        used = mask[:, 0].nonzero()[:, 0]
        lengths = mask[used].sum(1).long()
        states = self.norm(run_gru(self.gru, vectors, index[used], scale[used], lengths))
        every = states.new_full((len(mask), *states.shape[1:]), -1).index_copy_(0, used, states)
        return every.view(len(batch.mask), -1, self.width)[:, :words]

    def pool(self, states: Tensor, batch: Batch, selection: Tensor) -> Tensor:
        return states.max(1).values
