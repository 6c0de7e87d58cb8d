"""Platt scaling: the gain and offsets under which scores fit some labels best."""

from collections.abc import Callable

import torch
from torch import Tensor

from tellwhy.probing.algebra import minimize
from tellwhy.probing.sign import contrast


def calibrate(
    scores: Tensor, labels: Tensor, probabilities: Callable[[Tensor], Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """For scores [answer, row]. `probabilities` is the probe's; by default softmax."""
    answers, rows = scores.shape
    spread = contrast(scores).std().double().clamp_min(1e-12) if rows > 1 else 1.0
    level = scores.mean()
    standard = (scores - level).double() / spread
    # Platt's soft targets keep a handful of separable labels from giving certainty.
    targets = (rows * torch.nn.functional.one_hot(labels, answers).T + 1) / (rows + answers)

    def loss(weights: Tensor) -> Tensor:
        logits = weights[0] * standard + weights[1:, None]
        p = probabilities(logits) if probabilities else logits.softmax(0)
        total = -(targets * p.clamp_min(1e-12).log()).sum() + 0.05 * weights[1:].square().sum()
        return total / rows

    best = minimize(loss, torch.zeros(answers + 1, dtype=torch.float64))
    gain = best[0] / spread
    return gain.float(), (best[1:] - gain * level).float()
