from types import SimpleNamespace

import numpy as np
import pytest

from tellwhy.asking.comparison import compare_shares
from tellwhy.core import metrics


def create_results(run_id, yes_count, row_count=100, audited=True):
    share = yes_count / row_count
    low, high = metrics.interval(share, row_count)
    intervals = {"no": [1 - high, 1 - share, 1 - low], "yes": [low, share, high]}
    estimates = SimpleNamespace(share=intervals) if audited else None
    return SimpleNamespace(
        run_id=run_id, answers=["no", "yes"], shares=[1 - share, share], estimates=estimates
    )


@pytest.mark.parametrize(("before", "after"), [(0.03, 0.03), (0.05, 0.2), (0.5, 0.4)])
def test_interval_covers_the_change(before, after):
    counts = np.random.default_rng(0).binomial(100, [before, after], (1000, 2))
    changes = [compare_shares(create_results("a", a), create_results("b", b))[1] for a, b in counts]
    assert np.mean([c.change[0] <= after - before <= c.change[2] for c in changes]) >= 0.93


def test_small_change_is_within_noise_and_large_change_is_not():
    assert compare_shares(create_results("a", 30), create_results("b", 36))[1].within_noise
    no, yes = compare_shares(create_results("a", 30), create_results("b", 60))
    assert yes.within_noise is False
    assert (no.change[1], yes.change[1]) == pytest.approx((-0.3, 0.3))


@pytest.mark.parametrize("other", [create_results("b", 60, audited=False), create_results("a", 60)])
def test_no_interval_without_two_independent_audits(other):
    yes = compare_shares(create_results("a", 30), other)[1]
    assert (yes.before, yes.after, yes.change, yes.within_noise) == (0.3, 0.6, None, None)
