"""Ways to remove what the answer word itself adds to a state.

States are [template, answer, row, width]. Statistics come from the training rows and are stored,
so a row scores the same alone as in a batch.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from tellwhy.probing.algebra import solve_covariance

Statistics = dict[str, Tensor]
_ROUNDING = 1e-5
_CLUSTER_WIDTH = 32


def per_side(x: Tensor) -> Statistics:
    return {"mean": x.mean(2, keepdim=True)}


def leace(x: Tensor) -> Statistics:
    """Belrose et al., 2023: the least change after which no linear probe can tell the answer."""
    sides = x.mean(2, keepdim=True)
    mean = sides.mean(1, keepdim=True)
    spans = (sides - mean)[:, 1:, 0]
    duals = []
    for within, span in zip(x - sides, spans, strict=True):
        whitened = solve_covariance(within.flatten(0, 1), span, shrinkage=1e-4).double()
        duals.append((torch.linalg.pinv(whitened @ span.double().T) @ whitened).float())
    return {"mean": mean, "spans": spans, "duals": torch.stack(duals)}


def cluster(x: Tensor) -> Statistics:
    """Laurito et al., 2024. Any row, new or noise, belongs to the nearest cluster's centre."""
    from sklearn.cluster import HDBSCAN
    from sklearn.decomposition import PCA

    midpoints = x.mean((0, 1)).cpu()
    cluster_ids = torch.zeros(len(midpoints), dtype=torch.long)
    if len(midpoints) >= 10 and (midpoints != midpoints[0]).any():
        reduced = PCA(min(_CLUSTER_WIDTH, *midpoints.shape), random_state=0).fit_transform(
            midpoints
        )
        min_size = max(5, len(midpoints) // 20)
        cluster_ids = torch.from_numpy(
            HDBSCAN(min_cluster_size=min_size, copy=True).fit_predict(reduced)
        )
    names = (
        cluster_ids.unique() if cluster_ids.max() < 0 else cluster_ids[cluster_ids >= 0].unique()
    )
    return {
        "centres": torch.stack([midpoints[cluster_ids == name].mean(0) for name in names]).to(
            x.device
        ),
        "mean": torch.stack([x[:, :, cluster_ids == name].mean(2) for name in names], 2),
    }


NORMALIZERS: dict[str, Callable[[Tensor], Statistics]] = {
    "side": per_side,
    "leace": leace,
    "cluster": cluster,
}


def fit(x: Tensor, kind: str, scale: bool) -> tuple[Statistics, Tensor]:
    """The statistics, and the training states under them."""
    statistics = NORMALIZERS[kind](x)
    centred = _centre(x, statistics)
    spread = centred.square().mean(2, keepdim=True).sqrt()
    is_varying = varies(spread, statistics["mean"].abs().amax(2, keepdim=True))
    statistics["factor"] = torch.where(is_varying, 1 / spread if scale else 1.0, 0.0)
    return statistics, centred.mul_(statistics["factor"])


def varies(spread: Tensor, size: Tensor) -> Tensor:
    """What varies by no more than rounding is constant, and must not be blown up into a signal."""
    return spread > _ROUNDING * size


def apply(x: Tensor, statistics: Statistics) -> Tensor:
    return _centre(x, statistics).mul_(statistics["factor"])


def _centre(x: Tensor, statistics: Statistics) -> Tensor:
    mean = statistics["mean"]
    if "centres" in statistics:
        mean = mean[
            :, :, torch.cdist(x.mean((0, 1)).double(), statistics["centres"].double()).argmin(1)
        ]
    x = x - mean
    if "spans" in statistics:
        x -= x @ statistics["duals"].mT[:, None] @ statistics["spans"][:, None]
    return x
