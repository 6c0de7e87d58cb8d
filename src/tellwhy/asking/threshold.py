"""Where to cut a ranking of texts into two answers, without labels."""

import numpy as np

# Moving the cut from mean log-odds of 0 by a fraction d of their range costs `_PENALTY` * d ** 2
# of explained variance. So if all the log-odds are close together and below 0, no text gets a yes.
_PENALTY = 1.4
_RANGE_QUANTILES, _MIN_RANGE = (0.02, 0.98), 1.0


def fit_threshold(margins: np.ndarray, log_odds: np.ndarray | None = None) -> float:
    """The cut that explains most of the variance of `margins` (Otsu, 1979), near the teachers' own.

    `log_odds` are the calibrated teachers' for the same texts. Without them any file is split in
    two, even one in which every text has the same answer.
    """
    ranked, below = np.sort(margins), np.arange(1, len(margins))
    sums = (ranked - ranked.mean()).cumsum()[:-1]
    explained = np.r_[0, sums**2 / (below * (len(ranked) - below)) / (ranked.var() + 1e-12), 0]
    if log_odds is not None:
        # Cut i leaves i texts below it, as does any threshold from bounds[i] to bounds[i + 1].
        bounds = np.r_[-np.inf, np.sort(log_odds), np.inf]
        bounds /= max(np.ptp(np.quantile(log_odds, _RANGE_QUANTILES)), _MIN_RANGE)
        explained -= _PENALTY * np.clip(0, bounds[:-1], bounds[1:]) ** 2
    return find_threshold_for_count(margins, len(margins) - int(explained.argmax()))


def find_threshold_for_count(values: np.ndarray, count: int) -> float:
    """A cut that `count` of the values exceed."""
    ranked = np.r_[values.max() + 1, np.sort(values)[::-1], values.min() - 1]
    return float(ranked[count : count + 2].mean())
