"""Bimodal salience search (Burns et al., 2022)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tellwhy.probing.algebra import AdamW
from tellwhy.probing.probes.base import Probe
from tellwhy.probing.probes.layer import Readout
from tellwhy.probing.probes.spectral import compute_eigen_direction


def compute_within_mode_variance(s: Tensor) -> Tensor:
    """`[Var(s | s < 0) + Var(s | s >= 0)] / Var(s)` for each row of `s`."""
    sides = torch.stack([s < 0, s >= 0]).float()
    shares = sides / sides.sum(-1, keepdim=True).clamp_min(1)
    within = (shares * (s - (shares * s).sum(-1, keepdim=True)).square()).sum((0, -1))
    return within / s.var(-1, correction=0).clamp_min(1e-30)


@dataclass(frozen=True, kw_only=True)
class BSS(Probe):
    """The direction along which `x1 - x0` falls into two tight groups."""

    name = "bss"
    two_answers_only = True

    epochs: int = 20
    """Steps, each on all rows."""
    restarts: int = 10
    """Starts: the top principal component, and random ones."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("epochs", "restarts")

    def solve(self, x: Tensor, labels: Tensor) -> Readout:
        c, width = (x[:, 1] - x[:, 0]).mean(0), x.shape[-1]
        w = torch.randn(self.restarts, width, generator=torch.Generator().manual_seed(self.seed))
        w = normalize(torch.cat([compute_eigen_direction(x, 1, 0, 1)[None], w[1:].to(x.device)]))
        optimizer = AdamW([w], rate=0.1 / width**0.5, decay=0)
        for _ in range(self.epochs):
            optimizer.step(compute_within_mode_variance(w @ c.T).sum())
        w = normalize(w.detach())
        return Readout.along(w[compute_within_mode_variance(w @ c.T).argsort(stable=True)])
