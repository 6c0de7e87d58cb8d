"""An attention probe (McKenzie et al., 2025): a linear probe that learns which tokens to read."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex
import torch
from torch import Tensor
from torch.nn import functional as F

from tellwhy.core.errors import require
from tellwhy.core.progress import track
from tellwhy.probing import normalizers
from tellwhy.probing.activations import Activations
from tellwhy.probing.algebra import AdamW
from tellwhy.probing.probes.base import Candidate, Probe
from tellwhy.probing.probes.layer import LayerFit, Readout
from tellwhy.probing.probes.targets import FOLD_COUNT, Targets
from tellwhy.probing.token_activations import TokenActivations, TokenBatch

_EVIDENCE_MASS, _MAX_EVIDENCE_TOKENS = 0.8, 12
_WORD = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{N}\p{M}'’]+")


@dataclass(frozen=True, kw_only=True)
class Attention(Probe):
    """The logit is `softmax(X q) · (X v) + b` for a row's token states `X`. Learned: `queries_`."""

    name = "attention"
    supervised = two_answers_only = has_scale = reads_tokens = True

    steps: int | None = None
    """Updates, each on one batch of rows. By default five passes over the rows, or at least 500."""
    token_dropout: float = 0.5
    """The share of a row's tokens that is hidden in each update."""
    batch_size: int = 16
    """Rows in a step."""
    learning_rate: float | None = None
    """AdamW's rate on standardised states. By default it is scaled to their width."""
    weight_decay: float = 0.01
    """AdamW's weight decay."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("steps", "batch_size", "learning_rate")
        require(
            0 <= self.token_dropout < 1,
            f"token_dropout must be from 0 to under 1, not {self.token_dropout}.",
        )

    def _fit_candidates(
        self, activations: Activations, targets: Targets, layers: Sequence[int]
    ) -> Iterator[Candidate]:
        require(
            isinstance(activations, TokenActivations),
            'An attention probe needs the state of every token. Extract them with read="tokens".',
        )
        assert isinstance(activations, TokenActivations)
        folds = torch.from_numpy(targets.assign_folds(self.seed))
        self.set_fitted_attributes(queries_={})
        for layer in track(layers, f"Fitting {self.name}"):
            mean, factor = _compute_statistics(activations, layer)
            weights, biases = self._train(activations, layer, targets.labels, folds, mean, factor)
            logits = torch.cat([
                _compute_logits(batch, (batch.states - mean) * factor, weights, biases).cpu()
                for batch in activations.iterate_batches(layer)
            ])  # fmt: skip
            held_out = torch.tensor([[-0.5], [0.5]]) * logits.gather(1, folds[:, None])[:, 0]
            query, value = weights[:, -1].cpu()
            self.queries_[layer] = query * factor.cpu()
            # A row's pooled state is then read as any single statement is.
            halves = torch.tensor([-0.5, 0.5])
            statistics = {
                "mean": (halves[:, None] * mean.cpu())[None, :, None],
                "factor": factor.cpu().expand(1, 2, 1, -1).clone(),
            }
            readout = Readout(value[None], biases[-1].cpu() * halves[None])
            loss = self._compute_loss(held_out, targets.labels)
            record = {"layer": layer, "loss": loss, "outputs": None, "anchors": None}
            yield Candidate(LayerFit.create(statistics, readout, 1.0), held_out, record)

    def _train(
        self,
        activations: TokenActivations,
        layer: int,
        labels: Tensor,
        folds: Tensor,
        mean: Tensor,
        factor: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Weights [query or value, model, width] and biases [model].

        One model is trained without each fold, and the last on all rows. They share each batch.
        """
        width, device = len(mean), mean.device
        weights = torch.zeros(2, FOLD_COUNT + 1, width, device=device)
        biases = torch.zeros(FOLD_COUNT + 1, device=device)
        rate = self.learning_rate or 0.02 / width**0.5
        optimizer = AdamW([weights, biases], rate, self.weight_decay)
        is_training = (folds[:, None] != torch.arange(FOLD_COUNT + 1)).float().to(device)
        signs, generator = (2.0 * labels - 1).to(device), np.random.default_rng(self.seed)
        class_rows = [np.flatnonzero(labels.numpy() == label) for label in (0, 1)]
        size = math.ceil(self.batch_size / 2)
        step_count = self.steps or max(500, 5 * len(labels) // self.batch_size)
        for step in range(step_count):
            # Half of each batch is of each class, which balances them.
            rows = np.concatenate([generator.choice(members, size) for members in class_rows])
            batch = _drop_tokens(activations.read_batch(rows, layer), self.token_dropout, generator)
            with torch.enable_grad():
                logits = _compute_logits(
                    batch, batch.states.sub_(mean).mul_(factor), weights, biases
                )
                losses = F.softplus(-signs[rows, None] * logits) * is_training[rows]
                optimizer.rate = rate * (1 - step / step_count)
                optimizer.step(losses.mean(0).sum())
        return weights.detach(), biases.detach()

    def view(self, activations: Any) -> Activations:
        """Each row's states, pooled by its attention weights."""
        tokens = Activations.from_data(activations)
        if not isinstance(tokens, TokenActivations):
            is_pooled = tokens.origin.get("pooled_by") == self.name
            require(is_pooled, 'An attention probe reads activations extracted with read="tokens".')
            return tokens
        layers = tuple(layer for layer in tokens.layers if layer in self.queries_)
        require(layers, f"The probe reads layer {self.layer_}, not {list(tokens.layers)}.")
        pooled = [
            torch.stack([(w @ states).cpu() for states, w in self._attend(tokens, layer)])
            for layer in layers
        ]
        origin = tokens.origin | {"pooled_by": self.name}
        return Activations(torch.stack(pooled, 1)[:, None, None], layers, origin=origin)

    def _attend(self, tokens: TokenActivations, layer: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Each row's states [token, width] and attention weights [token]."""
        query, width = self.queries_[layer].to(tokens.fit_device), tokens.shape[4]
        require(width == len(query), f"The probe reads states {len(query)} wide, not {width}.")
        for batch in tokens.iterate_batches(layer):
            for states in batch.states.split(batch.counts):
                yield states, (states @ query).softmax(0)

    def attention_weights(self, activations: TokenActivations) -> list[np.ndarray]:
        """For each row, the weight of each token that was read. A row's weights sum to 1."""
        return [weights.cpu().numpy() for _, weights in self._attend(activations, self.layer_)]

    def find_evidence(
        self, activations: TokenActivations, passages: Sequence[str]
    ) -> list[list[tuple[int, int]]]:
        """For each of `pairs.passages()`, the spans of the words that get most of the attention."""
        evidence = []
        all_weights = self.attention_weights(activations)
        for row, (passage, weights) in enumerate(zip(passages, all_weights, strict=True)):
            order = np.argsort(-weights, kind="stable")[:_MAX_EVIDENCE_TOKENS]
            count = np.searchsorted(weights[order].cumsum(), _EVIDENCE_MASS) + 1
            spans = activations.get_token_spans(row)[order[:count]].tolist()
            evidence.append(_merge_into_words(passage, spans))
        return evidence

    def state_dict(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        fitted, tensors = super().state_dict()
        return fitted, tensors | {f"{layer}.query": q for layer, q in self.queries_.items()}

    def load_state_dict(self, learned: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        super().load_state_dict(learned, tensors)
        self.set_fitted_attributes(queries_={n: tensors[f"{n}.query"] for n in self.fits_})

    def transfer(self, activations: Any) -> Attention:
        transferred = super().transfer(activations)
        transferred.set_fitted_attributes(queries_={self.layer_: self.queries_[self.layer_]})
        return transferred


def _compute_statistics(activations: TokenActivations, layer: int) -> tuple[Tensor, Tensor]:
    """Each coordinate's mean over all tokens, and the inverse of its standard deviation."""
    count, sums, squares = 0, torch.tensor(0.0), torch.tensor(0.0)
    for batch in activations.iterate_batches(layer):
        states = batch.states.double()
        count, sums = count + len(states), sums + states.sum(0)
        squares = squares + states.square().sum(0)
    mean = sums / count
    deviation = (squares / count - mean.square()).clamp_min(0).sqrt()
    factor = torch.where(normalizers.varies(deviation, mean.abs()), 1 / deviation, 0.0)
    return mean.float(), factor.float()


def _drop_tokens(batch: TokenBatch, share: float, generator: np.random.Generator) -> TokenBatch:
    """Each row keeps its first token, so that none is left empty."""
    starts = np.cumsum([0, *batch.counts[:-1]])
    is_kept = generator.random(len(batch.states)) >= share
    is_kept[starts] = True
    counts = np.add.reduceat(is_kept, starts, dtype=int).tolist()
    return TokenBatch(batch.states[np.flatnonzero(is_kept)], counts)


def _compute_logits(batch: TokenBatch, states: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
    """[row, model], for the batch's standardised `states`."""
    counts = torch.tensor(batch.counts, device=states.device)[:, None]
    positions = torch.arange(max(batch.counts), device=states.device)
    indices = (counts.cumsum(0) - counts + positions).clamp_max(len(states) - 1)
    projections = F.embedding(indices, states @ weights.flatten(0, 1).T)
    exponents, values = projections.chunk(2, -1)
    attention = exponents.masked_fill((positions >= counts)[..., None], -torch.inf).softmax(1)
    return (attention * values).sum(1) + biases


def _merge_into_words(passage: str, spans: list[list[int]]) -> list[tuple[int, int]]:
    """Widens tokens to whole words, and joins those with only spaces between them."""
    is_marked = np.zeros(len(passage) + 1, bool)
    for start, end in spans:
        is_marked[start:end] = True
    for word in _WORD.finditer(passage):
        is_marked[word.start() : word.end()] |= is_marked[word.start() : word.end()].any()
    merged: list[tuple[int, int]] = []
    for start, end in np.flatnonzero(np.diff(is_marked, prepend=False)).reshape(-1, 2).tolist():
        text = passage[start:end]
        start, end = end - len(text.lstrip()), start + len(text.rstrip())
        if merged and start < end and not passage[merged[-1][1] : start].strip():
            start = merged.pop()[0]
        merged += [(start, end)] * (start < end)
    return merged
