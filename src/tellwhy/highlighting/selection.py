"""From a score for each word to a binary mask."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

MASKED_LOGIT = -1e4
"""The log-weight of padding. It is finite, so that no gradient is NaN."""
_TIE_TOLERANCE = 1e-4  # well above the rounding that differs between batches


class Spreading(NamedTuple):
    """The constants of `evidence`. Format 1 does not store them, and had these."""

    sentence_gap: float = 2.0
    reach: float = 1.3
    agreement: float = 1.25
    own_share: float = 0.1
    peak_share: float = 0.35


def sample_mask(logits: Tensor, mask: Tensor) -> Tensor:
    """Hard Gumbel-softmax over drop and keep: exactly 0 or 1, with the soft sample's gradient."""
    # The difference of two Gumbel variables is logistic.
    noisy = logits + torch.rand(logits.shape).logit(1e-7).to(logits.device)
    soft = noisy.sigmoid()
    return ((noisy > 0) + (soft - soft.detach())) * mask


def threshold_mask(margins: Tensor, mask: Tensor) -> Tensor:
    """Keeps the words above the threshold, and always a text's best word."""
    return ((margins > 0) | best_word(margins, mask)) * mask


def best_word(scores: Tensor, mask: Tensor) -> Tensor:
    scores = scores.masked_fill(mask == 0, -torch.inf)
    leaders = scores >= scores.amax(1, keepdim=True) - _TIE_TOLERANCE
    return leaders & (leaders.cumsum(1) == 1)


def threshold(scores: np.ndarray, best: np.ndarray, keep: float) -> float:
    """The cut at which `threshold_mask` keeps `keep` of the words, as nearly as ties allow."""
    ranked = np.sort(scores[~best])[::-1]
    if not len(ranked):
        return float(scores.max()) + _TIE_TOLERANCE
    levels = np.r_[ranked[0] + 4 * _TIE_TOLERANCE, ranked, ranked[-1] - 4 * _TIE_TOLERANCE]
    gaps = np.flatnonzero(levels[:-1] - levels[1:] > _TIE_TOLERANCE / 10)
    nearest = gaps[np.abs(gaps - (keep * len(scores) - best.sum())).argmin()]
    return float(levels[nearest : nearest + 2].mean())


def evidence(
    attention: Tensor,
    support: Tensor,
    mask: Tensor,
    pauses: Tensor,
    smoothing: float,
    rule: Spreading,
) -> Tensor:
    """Each word's log share of a classifier's evidence, spread over the phrase around it.

    `attention` is the classifier's logit for the word, and `support` the word's own logit for the
    predicted class. A phrase that supports that class throughout gains. Part of the text's peak is
    taken off, so that under one threshold a text with diffuse evidence keeps more words than a
    text with one decisive word.
    """
    agreement = F.logsigmoid(support).masked_fill(mask == 0, MASKED_LOGIT)
    scores = (attention + rule.agreement * agreement).log_softmax(1)
    if smoothing:
        reach = rule.reach * smoothing * mask.sum(1, keepdim=True) ** 0.25
        steps = torch.arange(mask.shape[1], device=mask.device)
        distance = steps / reach + rule.sentence_gap * (pauses.cumsum(1) - pauses)
        total = _spread((1 - mask) * MASKED_LOGIT, distance)
        around, agreeing = (_spread(logs, distance) - total for logs in (scores, agreement))
        scores = around.lerp(scores, rule.own_share) + rule.agreement * agreeing
    scores = scores.masked_fill(mask == 0, MASKED_LOGIT)
    return scores - rule.peak_share * scores.amax(1, keepdim=True)


def _spread(logs: Tensor, position: Tensor) -> Tensor:
    """log Σ_u exp(logs[u] - |position[t] - position[u]|), in time linear in the length."""
    # Far into a long text, float32 would round the scores away. MPS has nothing wider.
    wide = torch.float32 if logs.is_mps else torch.float64
    logs, position = logs.to(wide), position.to(wide)
    up_to = (logs + position).logcumsumexp(1) - position
    onward = (logs - position).flip(1).logcumsumexp(1).flip(1)
    after = F.pad(onward[:, 1:] + position[:, :-1], (0, 1), value=MASKED_LOGIT)
    return torch.logaddexp(up_to, after).float()
