"""The change in each answer's share between two runs."""

import math
from dataclasses import dataclass

from tellwhy.asking.results import AskResults, Interval
from tellwhy.core.labels import normalize_label


@dataclass(frozen=True)
class ShareChange:
    answer: str
    before: float
    after: float
    change: Interval | None
    """Of `after - before`. None unless each run has an audit of its own."""
    within_noise: bool | None
    """Whether that interval includes 0."""


def compare_shares(before: AskResults, after: AskResults) -> list[ShareChange]:
    """One entry for each answer that both runs have.

    The interval combines the two audits' by Newcombe's method, which needs them to be independent.
    Runs with one `run_id` have the same rows and draw the same audit, so they get none.
    """
    independent = before.estimates and after.estimates and before.run_id != after.run_id
    first, second, changes = _get_shares(before), _get_shares(after), []
    for answer in before.answers:
        if (key := normalize_label(answer)) not in second:
            continue
        (old_low, old, old_high), (new_low, new, new_high) = first[key], second[key]
        low = new - old - math.hypot(new - new_low, old_high - old)
        high = new - old + math.hypot(new_high - new, old - old_low)
        interval = [low, new - old, high] if independent else None
        within_noise = low <= 0 <= high if independent else None
        changes.append(ShareChange(str(answer), old, new, interval, within_noise))
    return changes


def _get_shares(results: AskResults) -> dict[str, Interval]:
    """The audit's estimates, or else the model's shares with intervals of no width."""
    if results.estimates:
        return {normalize_label(name): share for name, share in results.estimates.share.items()}
    pairs = zip(results.answers, results.shares, strict=False)
    return {normalize_label(answer): [share] * 3 for answer, share in pairs}
