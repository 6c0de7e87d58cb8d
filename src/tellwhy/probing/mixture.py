"""The groups that scores fall into: a Gaussian for each answer, all of one variance."""

from dataclasses import dataclass

import torch
from torch import Tensor

_STEPS = 25
_PRIOR_ROWS = 5  # in each group, so that a few outliers do not become one


@dataclass(frozen=True)
class Mixture:
    centres: Tensor
    """[group, answer]"""
    separation: float
    """The distance between the closest two, in standard deviations within a group."""

    @classmethod
    def fit(cls, scores: Tensor) -> Mixture:
        """By expectation-maximisation, on scores [answer, row]."""
        answers, rows = scores.shape
        points = (scores - scores.mean(0)).T.double()
        starts = (points - points.mean(0)).argmax(1)[None]
        if answers == 2:  # from an even split alone, a rare group is missed
            cuts = points[:, 1].quantile(torch.tensor([0.1, 0.9]).double())
            starts = torch.cat([starts, points[:, 1] > cuts[:, None]])
        member = torch.nn.functional.one_hot(starts, answers).mT.double()  # [start, group, row]
        for _ in range(_STEPS):
            sizes = member.sum(2, keepdim=True)
            centres = (member @ points + 1e-9 * points.mean(0)) / (sizes + 1e-9)
            squares = torch.cdist(centres, points[None]).square()
            variance = (member * squares).sum((1, 2), keepdim=True) / (rows * (answers - 1)) + 1e-30
            log_shares = ((sizes + _PRIOR_ROWS) / (rows + answers * _PRIOR_ROWS)).log()
            joint = log_shares - squares / (2 * variance) - (answers - 1) / 2 * variance.log()
            member = joint.softmax(1)
        best = (joint.logsumexp(1).sum(1) + _PRIOR_ROWS * log_shares.sum((1, 2))).argmax()
        closest = torch.pdist(centres[best]).min()
        return cls(centres[best].float(), float(closest / variance[best].sqrt()))
