"""How to spend the next requests: on the likeliest errors, or on random draws for the test.

A plan rests on the proxy's estimates. A bad plan costs requests, and cannot void the guarantee.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

_TARGETED_SHARES = np.r_[0, np.geomspace(0.002, 1, 30)]
_RANDOM_SHARES = np.r_[0, np.geomspace(0.0002, 0.999, 60)]
MIN_BET, MAX_BET = 0.05, 0.97


@dataclass(frozen=True)
class Plan:
    priorities: np.ndarray
    """For each unsent text, how much of the limits its expected losses take."""
    targeted_count: int
    random_count: int
    bets: np.ndarray
    """The Kelly bet against each constraint, for a draw made now."""


def plan_requests(
    expected_losses: np.ndarray,
    limits: np.ndarray,
    missing_evidence: np.ndarray,
    evidence_slopes: np.ndarray,
) -> Plan:
    """The fewest requests, targeted and then random, that are expected to pass every test.

    `expected_losses` is [unsent text, constraint], summed over a text's rows. `evidence_slopes` is
    the log wealth that earlier draws gain with each unit of loss that is found and corrected.
    """
    text_count, limits = len(expected_losses), limits + 1e-9
    total_losses = expected_losses.sum(0)
    pressure = (missing_evidence > 0) * np.minimum(total_losses / limits, 1) ** 2 / limits
    priorities = expected_losses @ pressure
    order = np.argsort(-priorities, kind="stable")
    targeted_counts = np.unique(np.ceil(_TARGETED_SHARES * (text_count - 1)).astype(int))
    remaining = np.cumsum(np.add.reduceat(expected_losses[order], targeted_counts)[::-1], 0)[::-1]
    # [random share, targeted count, constraint]: the growth of log wealth under a Poisson model.
    share = _RANDOM_SHARES[:, None, None]
    expected, null = remaining * (1 - share / 2), limits + remaining * share / 2
    evidence = -np.log1p(-share) * special.kl_div(np.minimum(expected, null), null)
    evidence += evidence_slopes * (total_losses - remaining * (1 - share))
    is_enough = (evidence >= missing_evidence).all(2)
    shares = np.where(is_enough.any(0), _RANDOM_SHARES[is_enough.argmax(0)], np.inf)
    random_counts = np.ceil(shares * (text_count - targeted_counts))
    best = np.argmin(targeted_counts + random_counts)
    bets = (1 - total_losses / (limits + total_losses * min(shares[0], 1))).clip(MIN_BET, MAX_BET)
    if np.isinf(shares[best]):
        return Plan(priorities, text_count, 0, bets)
    return Plan(priorities, targeted_counts[best], int(random_counts[best]), bets)


def compute_estimation_bets(expected_losses: np.ndarray, required_evidence: float) -> np.ndarray:
    """The bets that give the tightest bounds, from a sample with these expected total losses."""
    margins = np.sqrt(2 * required_evidence * (expected_losses + 1e-9))
    return np.minimum(margins / (margins + expected_losses), MAX_BET)
