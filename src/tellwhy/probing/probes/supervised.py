"""Probes that learn from labels, and so show what the states hold."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from tellwhy.core.errors import require
from tellwhy.probing.algebra import minimize, root_mean_square, solve_covariance
from tellwhy.probing.probes.base import Probe
from tellwhy.probing.probes.layer import Readout


@dataclass(frozen=True, kw_only=True)
class Logistic(Probe):
    """Class-balanced logistic regression on the difference between the two states."""

    name = "logistic"
    supervised = two_answers_only = has_scale = True

    penalty: float = 1.0
    """The strength of the L2 penalty: 1 / C in scikit-learn."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("penalty")

    @classmethod
    def for_transcripts(cls, **changes: Any) -> Logistic:
        """A few hundred pooled states are separable by chance, so the penalty is strong."""
        settings: dict[str, Any] = {"scale": True, "penalty": 100.0}
        return cls(**settings | changes)

    def solve(self, x: Tensor, labels: Tensor) -> Readout:
        c, signs = (x[:, 1] - x[:, 0]).mean(0), 2.0 * labels - 1
        shares = 0.5 / labels.bincount()[labels]
        size, ridge = root_mean_square(c), self.penalty / len(c)

        def loss(point: Tensor) -> Tensor:
            weight = point[1:] / size  # so that the stopping rule suits states of any scale
            return shares @ softplus(-signs * (c @ weight + point[0])) + ridge / 2 * weight @ weight

        best = minimize(loss, c.new_zeros(1 + c.shape[1]))
        return Readout(best[None, 1:] / size, best[0] * c.new_tensor([[-0.5, 0.5]]))


@dataclass(frozen=True, kw_only=True)
class MassMean(Probe):
    """The mean of true statements less the mean of false ones (Marks and Tegmark, 2023)."""

    name = "mass-mean"
    supervised = True

    def solve(self, x: Tensor, labels: Tensor) -> Readout:
        true, false = _split_true_and_false(x, labels)
        return Readout.along(true.mean(0) - false.mean(0))


@dataclass(frozen=True, kw_only=True)
class LDA(Probe):
    """That difference, times the inverse of the covariance within true and false statements."""

    name = "lda"
    supervised = True

    shrinkage: float = 0.1
    """From 0 to under 1: how far the covariance moves towards a multiple of the identity."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            0 <= self.shrinkage < 1, f"shrinkage must be from 0 to under 1, not {self.shrinkage}."
        )

    def solve(self, x: Tensor, labels: Tensor) -> Readout:
        true, false = _split_true_and_false(x, labels)
        within = torch.cat([true - true.mean(0), false - false.mean(0)])
        difference = (true.mean(0) - false.mean(0))[None]
        return Readout.along(solve_covariance(within, difference, self.shrinkage))


def _split_true_and_false(x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    is_true = torch.arange(x.shape[1], device=x.device)[:, None] == labels
    statements = x.mean(0)
    return statements[is_true], statements[~is_true]
