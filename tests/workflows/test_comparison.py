import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tellwhy.workflows.comparison import over_seeds, paired_test


def terms(top, bottom=1):
    return pd.DataFrame({"top": np.asarray(top, float), "bottom": bottom})


def test_with_one_seed_it_is_the_paired_t_test_on_the_shared_texts():
    ours, theirs = np.random.default_rng(0).random((2, 60)) < [[0.8], [0.6]]
    found = paired_test([(terms(ours)[::-1], terms(theirs[:50]))])
    plain = stats.ttest_rel(ours[:50] * 1.0, theirs[:50] * 1.0)
    assert found == pytest.approx(
        {"difference": ours[:50].mean() - theirs[:50].mean(), "p": plain.pvalue}
    )
    assert paired_test([(terms(ours), terms(ours))] * 3) == {"difference": 0, "p": 1}
    assert paired_test([(terms([1] * 4), terms([0] * 4))]) == {"difference": 1, "p": 0.125}
    assert paired_test([]) == paired_test([(terms([]), terms([]))]) == {}


@pytest.mark.parametrize(
    ("gain", "luck", "lowest", "highest"), [(0, 0, 0, 0.1), (0, 0.05, 0, 0.17), (0.05, 0, 0.9, 1)]
)
def test_a_real_gain_is_found_with_three_seeds_and_a_lucky_seed_is_not(gain, luck, lowest, highest):
    random, significant = np.random.default_rng(0), []
    for _ in range(60):
        words = random.integers(1, 20, 400)
        ease = random.uniform(0.3, 0.7, (2, 1, 400)) / 2 + random.uniform(0, 0.4, 400)
        chance = ease + np.reshape([gain, 0], (2, 1, 1)) + random.normal(0, luck, (2, 3, 1))
        hits = random.binomial(words, chance.clip(0, 1))
        seeds = [(terms(a, words), terms(b, words)) for a, b in zip(*hits, strict=True)]
        significant.append(paired_test(seeds)["p"] < 0.05)
    assert lowest <= np.mean(significant) <= highest


def test_no_other_method_stands_in_for_a_first_that_failed():
    rows = {"text": ["a", "b"], "label": ["x", "y"], "prediction": ["x", None]}
    about = {"model": None, "data": "d", "seed": 0}
    cells = [about | {"method": "first", "error": "no"}]
    cells += [about | {"method": name, "accuracy": 1.0, "folder": ""} for name in "ab"]
    assert list(over_seeds(cells, ["accuracy"], lambda _: rows)) == [
        {"model": None, "data": "d", "method": name, "seeds": 1, "accuracy": 1.0} for name in "ab"
    ]
