"""The states that a probe reads, on their first two principal components."""

from typing import Any

import torch
from torch import Tensor

from tellwhy.probing import normalizers
from tellwhy.probing.activations import Activations
from tellwhy.probing.algebra import top_eigenvector
from tellwhy.probing.probes import Probe


def principal_components(probe: Probe, activations: Activations) -> dict[str, Any]:
    """Each row's two coordinates at the probe's layer, and each component's share of variance.

    A row's point is its single statement, or how its answers' states differ.
    """
    states = probe.view(activations).read(probe.layer_)
    x = normalizers.apply(states, probe.fits_[probe.layer_].statistics).mean(0)
    x = (x[1:] - x[0] if len(x) == 2 else x - x.mean(0)).transpose(0, 1).flatten(1)
    x = x - x.mean(0)
    total, points = float(x.square().sum()) or 1.0, []

    def multiply_by_covariance(vector: Tensor) -> Tensor:
        return x @ vector @ x

    for _ in range(2):
        axis = top_eigenvector(multiply_by_covariance, x.shape[1])
        points.append(x @ axis)
        x -= points[-1][:, None] * axis
    return {
        "points": torch.stack(points, 1).double().round(decimals=4).numpy(),
        "variance": [float(coordinates.square().sum()) / total for coordinates in points],
    }
