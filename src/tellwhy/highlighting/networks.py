"""The generator, which selects words, and the predictor, which classifies a selection."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tellwhy.highlighting import selection as selecting
from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.encoders.base import FeatureExtractor, WordNetwork

_LOGIT_SCALE = 8.0  # of a margin, since evidence spans only a few nats
_PERIOD = 251
_OPPOSITION_PENALTY = 20.0


class Network(nn.Module):
    """An encoder with dropout and mixed precision, run by `batch.micro_batcher`."""

    offsets: Tensor

    def __init__(self, encoder: WordNetwork, dropout: float, mixed: bool) -> None:
        super().__init__()
        self.encoder, self.dropped, self.mixed = encoder, round(256 * dropout), mixed
        offsets = torch.randint(256, (_PERIOD, encoder.width), dtype=torch.uint8)
        self.register_buffer("offsets", offsets, persistent=False)

    def run(self, batch: Batch, selection: Tensor | None, width: int) -> Tensor:
        noise = None
        if self.training and self.dropped:
            shape = (len(batch.rows), 1, self.encoder.width)
            noise = torch.randint(256, shape, dtype=torch.uint8).to(batch.mask.device)
        mixed = self.mixed and self.training

        def part(batch: Batch, selection: Tensor | None, noise: Tensor | None) -> Tensor:
            with torch.autocast(batch.mask.device.type, torch.bfloat16, enabled=mixed):
                return self.head(self.encoder(batch, selection), batch, selection, noise).float()

        return batch.micro_batcher.run(part, width, batch, selection, noise)

    def head(
        self, states: Tensor, batch: Batch, selection: Tensor | None, noise: Tensor | None
    ) -> Tensor:
        raise NotImplementedError

    def drop(self, states: Tensor, noise: Tensor | None) -> Tensor:
        """Dropout from bytes drawn for each row, and so the same however a batch is divided."""
        if noise is None:
            return states
        by_word = self.offsets[torch.arange(states.shape[1]) % _PERIOD]
        dropout_mask = (noise + by_word >= self.dropped).to(states.dtype)  # the sum wraps around
        return states * dropout_mask.mul_(256 / (256 - self.dropped))


class Predictor(Network):
    def __init__(self, encoder: WordNetwork, classes: int, dropout: float, mixed: bool) -> None:
        super().__init__(encoder, dropout, mixed)
        self.classify = nn.Linear(encoder.width, classes)

    def forward(self, batch: Batch, selection: Tensor) -> Tensor:
        """Class logits from the selected words. `batch.mask` selects the whole text."""
        return self.run(batch, selection, self.classify.out_features)

    def head(
        self, states: Tensor, batch: Batch, selection: Tensor | None, noise: Tensor | None
    ) -> Tensor:
        assert selection is not None
        pooled = self.encoder.pool(states, batch, selection)
        return self.classify(self.drop(pooled[:, None], noise)[:, 0])


class Generator(Network):
    """The papers' generator: a linear layer weighs dropping each word against keeping it."""

    thresholds: Tensor

    def __init__(self, encoder: WordNetwork, dropout: float, mixed: bool) -> None:
        super().__init__(encoder, dropout, mixed)
        self.weigh = nn.Linear(encoder.width, 2)
        self.register_buffer("thresholds", torch.zeros(1))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each word's logit, and a mask: sampled in training, and otherwise set by a threshold."""
        scores, indices = self.score(batch)
        margins = scores - self.thresholds[indices, None]
        logits = self.logits(scores, margins)
        if self.training:
            return logits, selecting.sample_mask(logits, batch.mask)
        return logits, selecting.threshold_mask(margins, batch.mask)

    def score(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """A score for each word, and which threshold each text takes."""
        scores = self.run(batch, None, batch.mask.shape[1])
        return scores, scores.new_zeros(len(scores), dtype=torch.long)

    def logits(self, scores: Tensor, margins: Tensor) -> Tensor:
        return scores

    def head(
        self, states: Tensor, batch: Batch, selection: Tensor | None, noise: Tensor | None
    ) -> Tensor:
        return self.weigh(self.drop(states, noise)).float().diff()[..., 0]

    def calibrate(self, batches: list[Batch], keep: float) -> None:
        """Sets the thresholds to select `keep` of these texts' words."""
        columns = []
        for batch in batches:
            scores, indices = self.score(batch)
            is_best = selecting.best_word(scores, batch.mask)
            by_word = scores, is_best, indices[:, None].expand_as(scores)
            columns.append([column[batch.mask > 0].cpu().numpy() for column in by_word])
        values, best, word_indices = map(np.concatenate, zip(*columns, strict=True))
        self.thresholds[:] = selecting.threshold(values, best, keep)
        for index in np.flatnonzero(np.bincount(word_indices[best]) >= 20):
            members = word_indices == index
            self.thresholds[index] = selecting.threshold(values[members], best[members], keep)


class Attended(NamedTuple):
    class_logits: Tensor
    attention: Tensor
    """Each word's logit in the pooling."""
    support: Tensor
    """Each word's own logit for the predicted class."""


class AttentionClassifier(Generator):
    """A full-text classifier with attention, which selects the words that it rests on.

    Each predicted class has its own threshold, so the amount selected does not give the class away.
    """

    score_words: Callable[[Batch], tuple[Tensor, Tensor]] | None = None
    """As the prior of a generator: that one's `score`, which is added to the attention."""

    def __init__(
        self,
        encoder: WordNetwork,
        classes: int,
        smoothing: float,
        spreading: selecting.Spreading,
        dropout: float,
        mixed: bool,
    ) -> None:
        super().__init__(encoder, dropout, mixed)
        self.smoothing, self.spreading = smoothing, spreading
        self.weigh = nn.Linear(encoder.width, 1)
        self.classify = nn.Linear(encoder.width, classes, bias=False)
        # Random class weights would send attention to arbitrary words first, and it stays there.
        nn.init.zeros_(self.classify.weight)
        self.prior = nn.Parameter(torch.zeros(classes))
        self.thresholds = torch.zeros(classes)

    def read(self, batch: Batch) -> Attended:
        widths = [len(self.prior), *2 * [batch.mask.shape[1]]]
        return Attended(*self.run(batch, None, sum(widths)).split(widths, 1))

    def score(self, batch: Batch) -> tuple[Tensor, Tensor]:
        class_logits, attention, support = self.read(batch)
        if self.score_words:
            attention = attention + self.score_words(batch)[0]
        explained = _get_explained_class(class_logits, batch)
        # Where it would have chosen another class, it attends to the words that speak for that one.
        overruled = (explained != class_logits.argmax(1))[:, None]
        attention = attention - _OPPOSITION_PENALTY * (overruled & (support < 0))
        scores = selecting.evidence(
            attention, support, batch.mask, batch.pauses, self.smoothing, self.spreading
        )
        return scores, explained

    def logits(self, scores: Tensor, margins: Tensor) -> Tensor:
        return _LOGIT_SCALE * margins

    def head(
        self, states: Tensor, batch: Batch, selection: Tensor | None, noise: Tensor | None
    ) -> Tensor:
        states = self.drop(states, noise).float()
        with torch.autocast(states.device.type, enabled=False):
            attention = self.weigh(states)[..., 0].masked_fill(
                batch.mask == 0, selecting.MASKED_LOGIT
            )
            pooled = (attention.softmax(1)[:, None] @ states)[:, 0]
            class_logits = self.classify(pooled) + self.prior
            explained = _get_explained_class(class_logits, batch)
            towards = self.classify.weight[explained] - self.classify.weight.mean(0)
            support = (states @ towards[..., None])[..., 0]
        return torch.cat([class_logits, attention, support], 1)


def _get_explained_class(class_logits: Tensor, batch: Batch) -> Tensor:
    return class_logits.argmax(1) if batch.answers is None else batch.answers


@dataclass(frozen=True)
class Builder:
    """Makes a method's networks, each with a new encoder unless it is given one to share."""

    extractor: FeatureExtractor
    classes: int
    dropout: float
    mixed: bool
    keep: float
    has_prior: bool
    smoothing: float
    spreading: selecting.Spreading

    def generator(self) -> Generator:
        """With a prior, it starts by adding nothing to it, and by sampling words at random."""
        generator = Generator(self.extractor.create_network("generator"), self.dropout, self.mixed)
        if self.has_prior:
            nn.init.zeros_(generator.weigh.weight)
            generator.weigh.bias.data = torch.tensor([1 - self.keep, self.keep]).log()
        return generator

    def attention_classifier(self) -> AttentionClassifier:
        encoder = self.extractor.create_network("classifier")
        return AttentionClassifier(
            encoder, self.classes, self.smoothing, self.spreading, self.dropout, self.mixed
        )

    def predictor(self, encoder: WordNetwork | None = None) -> Predictor:
        encoder = encoder or self.extractor.create_network("predictor")
        return Predictor(encoder, self.classes, self.dropout, self.mixed)
