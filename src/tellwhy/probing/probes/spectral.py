"""TPC, DRC and VINC: the top eigenvector of a weighted sum of three covariances."""

from dataclasses import dataclass

from torch import Tensor

from tellwhy.core.errors import require
from tellwhy.probing.algebra import top_eigenvector
from tellwhy.probing.probes.base import Probe
from tellwhy.probing.probes.layer import Readout


def compute_eigen_direction(
    x: Tensor, variance: float, invariance: float, contrast: float
) -> Tensor:
    """Of `variance·V - invariance·W - contrast·N`.

    V is the covariance of the template-averaged states, W the covariance across templates, and N
    the cross-covariance between answers.
    """
    if not invariance and len(x) > 1:
        x = x.mean(0, keepdim=True)
    flat = x.flatten(0, 2)

    def multiply(vector: Tensor) -> Tensor:
        scores = (flat @ vector).view(x.shape[:3])
        mean = scores.mean(0)
        others = (mean.sum(0) - mean) / (len(mean) - 1)
        weights = variance * mean - invariance * (scores - mean) - contrast * others
        return weights.flatten() @ flat / len(flat)

    return top_eigenvector(multiply, x.shape[-1], x.device)


@dataclass(frozen=True, kw_only=True)
class TPC(Probe):
    """The top principal component of `x1 - x0` (Burns et al., 2022)."""

    name = "tpc"
    two_answers_only = True

    def solve(self, x: Tensor, labels: Tensor) -> Readout:
        return Readout.along(compute_eigen_direction(x, 1, 0, 1))


@dataclass(frozen=True, kw_only=True)
class DRC(Probe):
    """The direction in which the answers' states are most opposed (Schouten and Bloem, 2025)."""

    name = "drc"
    needs_contrast = True

    def solve(self, x: Tensor, labels: Tensor) -> Readout:
        return Readout.along(compute_eigen_direction(x, 0, 0, 1))


@dataclass(frozen=True, kw_only=True)
class VINC(Probe):
    """Variance, invariance and negative covariance (EleutherAI)."""

    name = "vinc"
    needs_contrast = True

    variance: float = 0.0
    """The reward for variance."""
    contrast: float = 0.5
    """From 0 to 1: opposition between answers, against agreement between templates."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.contrast <= 1, f"contrast must be from 0 to 1, not {self.contrast}.")

    def solve(self, x: Tensor, labels: Tensor) -> Readout:
        return Readout.along(
            compute_eigen_direction(x, self.variance, 1 - self.contrast, self.contrast)
        )
