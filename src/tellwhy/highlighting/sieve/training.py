"""The head learns each passage's class from the labels, and its relevance from the phases."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tellwhy.core import progress
from tellwhy.core.errors import require
from tellwhy.highlighting.sieve.encoding import Encoded
from tellwhy.highlighting.sieve.network import Head
from tellwhy.highlighting.sieve.passages import Passages, repeat_group_indices
from tellwhy.highlighting.sieve.phases import log_shares, pooled
from tellwhy.highlighting.sieve.selection import Outputs
from tellwhy.highlighting.sieve.word_predictor import WordPredictor

_FEWEST_STEPS = 60
_PASSAGE_BATCH_SIZE = 1024
# On easy data a loss that can reach 0 does so before attention has found the evidence.
_LABEL_SMOOTHING = 0.1
_GAIN_SCALE = 12.0  # logits for a word that determines the label, above one that tells nothing
_MAX_CYCLES, _TOLERANCE = 10, 0.05
_INPUT_WEIGHT = 0.3  # at 1, the head learns the rare words of long documents by heart


@dataclass(frozen=True)
class HeadTrainer:
    passages: Passages
    encoded: Encoded
    targets: Tensor
    relevance: Tensor | None
    """What the phases found. Without it, relevance is ordinary attention."""
    keep: float
    dropout: float
    word_gains: Tensor | None = None
    """Scaled gains of a `WordPredictor`, for the attention within each passage to follow."""

    def fit(
        self, head: Head, rows: np.ndarray, epochs: int, size: int, rate: float, seed: int
    ) -> list[dict[str, float]]:
        """The mean losses of each epoch."""
        sample = self.encoded.words[:: -(-len(self.encoded.words) // 5000)].float()
        head.centre.copy_(sample.mean(0))
        head.spread.copy_(sample.std(0, correction=0) + 1e-4)
        head.spread[self.encoded.meanings.shape[1] :] /= _INPUT_WEIGHT
        optimizer = torch.optim.Adam(head.parameters(), fused=True)
        shuffle, steps = np.random.default_rng(seed), math.ceil(len(rows) / size)
        curves = []
        for epoch in range(epochs):
            # A small file gives enough steps only in several passes.
            passes = (shuffle.permutation(rows) for _ in range(math.ceil(_FEWEST_STEPS / steps)))
            plan = [batch_rows for order in passes for batch_rows in np.array_split(order, steps)]
            totals: dict[str, Tensor] = {}
            title = f"Training {epoch + 1}/{epochs}"
            for step, batch_rows in enumerate(progress.track(plan, title)):
                optimizer.param_groups[0]["lr"] = rate * (1 - (epoch + step / len(plan)) / epochs)
                terms = self.losses(head, batch_rows)
                terms["loss"].backward()
                optimizer.step()
                optimizer.zero_grad()
                totals = {name: totals.get(name, 0) + term.detach() for name, term in terms.items()}
            curves.append({name: float(total) / len(plan) for name, total in totals.items()})
            require(
                math.isfinite(curves[-1]["loss"]), "Training diverged. Lower the learning rate."
            )
        return curves

    def fit_words(
        self,
        head: Head,
        train: np.ndarray,
        validation: np.ndarray,
        cycle_limit: int | None,
        *schedule: Any,
    ) -> list[dict[str, float]]:
        """Further cycles of `fit`, if single words predict the label better than `head` does.

        They end when the validation loss has converged.
        """
        labels, passages = self.targets.argmax(1).numpy(), self.passages
        words = WordPredictor.fit(passages, labels, train)
        word_errors = (words.predict(passages, validation) != labels[validation]).sum()
        outputs = self.outputs(head, passages.get_content_indices(validation))
        by_head = outputs.pool(passages.counts[validation]).argmax(1)
        # A head without errors may still attend to a correlate, wherever that agrees.
        if word_errors + 1 > max((by_head != labels[validation]).sum() / 2, len(validation) / 50):
            return []
        gains, starts = _GAIN_SCALE * words.gains, passages.lengths.cumsum() - passages.lengths
        best_gains = torch.from_numpy(np.maximum.reduceat(gains, starts)).float()
        relevance = None if self.relevance is None else best_gains
        trainer = replace(self, relevance=relevance, word_gains=torch.from_numpy(gains).float())
        curves, previous = [], math.inf
        for _ in range(cycle_limit or _MAX_CYCLES):
            curves += trainer.fit(head, train, *schedule)
            with torch.no_grad():
                loss = float(replace(trainer, dropout=0).losses(head, validation)["loss"])
            if loss > (1 - _TOLERANCE) * previous:
                break
            previous = loss
        return curves

    def losses(self, head: Head, rows: np.ndarray) -> dict[str, Tensor]:
        device, contents = head.centre.device, self.passages.get_content_indices(rows)
        counts, targets = self.passages.counts[rows], self.targets[rows].to(device)
        text = torch.from_numpy(repeat_group_indices(counts)).to(device)
        predicted, logits, words = self._run(head, contents, self.dropout)
        relevance = predicted if self.relevance is None else self.relevance[contents].to(device)
        shares = log_shares(relevance, text, len(rows)).exp()

        def errors(logits: Tensor, targets: Tensor) -> Tensor:
            return F.cross_entropy(
                logits, targets, reduction="none", label_smoothing=_LABEL_SMOOTHING
            )

        together = errors(pooled(logits, shares, text, len(rows)), targets)
        terms = {"class": together.mean()}
        if self.relevance is not None:
            alone = pooled(errors(logits, targets[text])[:, None], shares, text, len(rows))[:, 0]
            # For a squared error, this mixture is the exact expectation over that many draws.
            draws = torch.from_numpy(self.keep * counts).float().clamp_min(1).to(device)
            terms["class"] = together.lerp(alone, 1 / draws).mean()
            terms["relevance"] = (
                _center_by_text(predicted - relevance, text, counts).square().mean()
            )
        if self.word_gains is not None:
            passage = repeat_group_indices(self.passages.lengths[contents])
            groups = torch.from_numpy(passage).to(device), len(contents)
            gains = self.word_gains[self.passages.get_word_indices(contents)].to(device)
            expected, actual = log_shares(gains, *groups), log_shares(words[:, 2], *groups)
            weights = shares.detach()[groups[0]] * expected.exp() / len(rows)
            terms["attention"] = weights @ (expected - actual)
            # The word that is sampled by those weights must give the label alone.
            terms["word"] = weights @ errors(words[:, 3:], targets[text][groups[0]])
        return terms | {"loss": torch.stack([*terms.values()]).sum()}

    @torch.no_grad()
    def outputs(self, head: Head, contents: np.ndarray) -> Outputs:
        """What the network would make of those passages."""
        starts = range(0, len(contents), _PASSAGE_BATCH_SIZE)
        parts = [self._run(head, contents[n : n + _PASSAGE_BATCH_SIZE], 0) for n in starts]
        relevance, logits, words = (
            torch.cat(chunks).cpu().numpy() for chunks in zip(*parts, strict=True)
        )
        return Outputs(relevance, logits, words[:, 2], words[:, 3:])

    def _run(
        self, head: Head, contents: np.ndarray, dropout: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        device, lengths = head.centre.device, self.passages.lengths[contents]
        passage = torch.from_numpy(repeat_group_indices(lengths))
        states = self.encoded.words[self.passages.get_word_indices(contents)].to(device).float()
        query = self.encoded.queries[contents][passage].to(device) if head.queried else states
        dropout_mask = None
        if dropout:
            drawn = torch.rand(len(contents), head.hidden.out_features) > dropout
            dropout_mask = (drawn / (1 - dropout))[passage].to(device)
        words = head.score_words(states, query, dropout_mask)
        real = torch.from_numpy(np.arange(lengths.max()) < lengths[:, None]).to(device)
        padded = words.new_zeros(*real.shape, words.shape[1]).index_put((real,), words)
        return *head.score_passages(padded, real), words


def _center_by_text(values: Tensor, text: Tensor, counts: np.ndarray) -> Tensor:
    """Less each text's mean: only the differences between a text's passages choose anything."""
    means = values.new_zeros(len(counts)).index_add(0, text, values) / values.new_tensor(counts)
    return values - means[text]
