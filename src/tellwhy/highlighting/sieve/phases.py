"""Which passages hold the cause of the label. Both models here are linear in a passage's meaning.

A text's label must be predicted from one of its passages, drawn by relevance. A passage about
something that only goes with the label is sometimes sure and wrong, and one about the cause is not.
The loss is the exact expectation over that draw, so nothing is sampled.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tellwhy.highlighting.sieve.passages import Passages
from tellwhy.modeling.ridge import Ridge

_PREDICTOR_PENALTY = 1000.0
_GENERATOR_PENALTY = 175.0
_LOGIT_SCALES = (2, 3, 4, 6, 8, 11, 16, 22, 32)
_SPREAD = 0.6
_MAX_PASSAGE_COUNT = 30


class TrainingPassages(NamedTuple):
    """The training texts' passages, end to end."""

    meanings: Tensor
    """[distinct passage, width]"""
    lengths: Tensor
    content: Tensor
    text: Tensor
    targets: Tensor
    """[text, class]"""


PassageLoss = Callable[[Tensor, Tensor, Tensor], Tensor]


def find_multi_passage_texts(passages: Passages) -> np.ndarray:
    """The texts that the phases learn from: those with a choice to make.

    There are none in a corpus of long documents, where no one passage can tell the label.
    """
    return (passages.counts > 1) & (np.median(passages.counts) <= _MAX_PASSAGE_COUNT)


def relevance(
    choice: TrainingPassages, rounds: int, loss: PassageLoss
) -> tuple[Tensor, list[float]]:
    """For each distinct passage, and the expected cross-entropy that each round began with."""
    meanings, content, text = choice.meanings, choice.content, choice.text
    features = torch.cat([meanings, choice.lengths.float().log()[:, None]], 1)
    weights = torch.zeros(features.shape[1], requires_grad=True)
    targets, texts, curve = choice.targets[text], len(choice.targets), []

    def shares() -> Tensor:
        return log_shares((features @ weights)[content], text, texts).exp()

    for _ in range(rounds):
        drawn = shares().detach()
        logits = _predictor_phase(choice, drawn)
        curve.append(float(drawn @ F.cross_entropy(logits, targets, reduction="none")) / texts)
        losses = loss(logits, targets, pooled(logits, drawn, text, texts)[text])
        losses = losses * (_SPREAD / losses.std(correction=0).clamp_min(1e-6))
        _generator_phase(weights, lambda: shares() @ losses / texts, texts)  # noqa: B023
    return (features @ weights).detach(), curve


def _predictor_phase(choice: TrainingPassages, drawn: Tensor) -> Tensor:
    """Each passage's class logits, by ridge regression on the passages as they are now drawn.

    Each is predicted as if it had been left out. Otherwise the passages that say least would look
    right, as their labels are the easiest to learn by heart.
    """
    features = F.pad(choice.meanings, (0, 1), value=30.0)[choice.content]
    targets = choice.targets[choice.text]
    ridge = Ridge(features, _PREDICTOR_PENALTY, drawn)
    fitted = ridge.predict_held_out(targets - 1 / targets.shape[1])

    def expected(sharpness: int) -> float:
        return float(drawn @ F.cross_entropy(sharpness * fitted, targets, reduction="none"))

    return min(_LOGIT_SCALES, key=expected) * fitted


def _generator_phase(weights: Tensor, expected: Callable[[], Tensor], texts: int) -> None:
    optimizer = torch.optim.LBFGS([weights], max_iter=12, line_search_fn="strong_wolfe")

    def compute_penalized_loss() -> Tensor:
        optimizer.zero_grad()
        loss = expected() + _GENERATOR_PENALTY / texts * weights[:-1].square().sum()
        (loss := loss + 1e-3 * weights[-1].square()).backward()
        return loss.detach()

    optimizer.step(compute_penalized_loss)


def log_shares(logits: Tensor, group: Tensor, groups: int) -> Tensor:
    """A log-softmax within each group."""
    top = logits.new_zeros(groups).scatter_reduce(0, group, logits, "amax", include_self=False)
    shifted = logits - top.detach()[group]
    return shifted - logits.new_zeros(groups).index_add(0, group, shifted.exp()).log()[group]


def pooled(values: Tensor, shares: Tensor, group: Tensor, groups: int) -> Tensor:
    return values.new_zeros(groups, values.shape[1]).index_add(0, group, shares[:, None] * values)
