"""Combining readers, on generated scores whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tellwhy as tw
from tellwhy.asking.label_model import (
    LabelModel,
    estimate_loadings,
)
from tellwhy.asking.threshold import find_threshold_for_count, fit_threshold
from tellwhy.core import metrics

ROWS = 2000
EVERY = np.ones(ROWS, bool)


def reader(name, calibration=0, source=None):
    own = {"name": name, "calibration": calibration, "source": source or name}
    return type(name, (tw.Reader,), own)()


def noisy(truth, answers, skill, seed, bias=0.0):
    """Log-odds that are `skill` higher for the true answer."""
    noise = np.random.default_rng(seed).normal(size=(len(truth), answers))
    return skill * np.eye(answers)[truth] + noise + bias


def f1(truth, probabilities):
    return metrics.score(truth, probabilities)["macro_f1"]


def test_loadings_are_each_readers_correlation_with_the_truth():
    draw = np.random.default_rng(0)
    truth, true = draw.normal(size=(20_000, 1)), np.array([0.85, 0.6, 0.4, 0.1])
    scores = [c * truth + np.sqrt(1 - c**2) * draw.normal(size=truth.shape) for c in true]
    np.testing.assert_allclose(estimate_loadings(scores, list("abcd")), true, atol=0.03)


def test_two_readers_of_one_source_do_not_vouch_for_each_other():
    truth = np.arange(ROWS) % 2
    lost = noisy(truth, 2, 0, seed=2)
    scores = {"a": noisy(truth, 2, 3, 0), "b": noisy(truth, 2, 2, 1), "c": lost, "d": lost}
    readers = [reader("a", 2), reader("b"), reader("c"), reader("d", source="c")]
    label_model = LabelModel.fit(readers, scores, EVERY)
    assert label_model.teacher_weights["c"].weight + label_model.teacher_weights["d"].weight < 0.02
    assert f1(truth, label_model.predict_proba(scores)) > f1(truth, scores["a"]) > 0.97


def test_readers_that_miss_the_same_answer_do_not_outvote_the_lead():
    truth = np.arange(ROWS) % 3
    tone = np.where(truth == 2, np.arange(ROWS) // 3 % 2, truth)
    blind = {name: noisy(tone, 3, 8, seed) for seed, name in enumerate("bcd")}
    scores = {"a": noisy(truth, 3, 3, 9), **blind}
    label_model = LabelModel.fit([reader("a", 2), *map(reader, "bcd")], scores, EVERY)
    assert f1(truth, label_model.predict_proba(scores)) > 0.93


@pytest.mark.parametrize("share", [0, 0.005, 0.03, 0.5, 0.97, 1])
def test_the_threshold_does_not_assume_balance(share):
    truth = (np.arange(ROWS) < share * ROWS).astype(int)
    scores = {
        "a": noisy(truth, 2, 6, 0),
        "b": noisy(truth, 2, 2, 1, bias=[0, 5]),
        "c": noisy(truth, 2, 1, 2),
    }
    found = LabelModel.fit([reader("a", 2), reader("b"), reader("c")], scores, EVERY)
    assert found.predict_proba(scores).argmax(1).mean() == pytest.approx(share, abs=0.003)


def test_the_order_of_yes_and_no_does_not_move_the_threshold():
    teacher = type("Biased", (tw.Reader,), {"name": "a", "yes_bias": 1.0})()
    scores = noisy(np.arange(ROWS) % 2, 2, 0, seed=0)
    forward, backward = (
        LabelModel.fit([teacher], {"a": table}, EVERY, None, index).predict_proba({"a": table})
        for table, index in ((scores, 1), (scores[:, ::-1], 0))
    )
    np.testing.assert_allclose(forward, backward[:, ::-1], atol=1e-9)
    assert forward.argmax(1).mean() < 0.45


def test_rows_and_answers_without_a_score_get_no_probability():
    truth = np.arange(ROWS) % 4
    scores = {name: noisy(truth, 4, 5, seed) for seed, name in enumerate("abc")}
    for each in scores.values():
        each[0], each[1, 1] = np.nan, np.nan
    scores["a"][2] = np.nan
    p = LabelModel.fit([reader(name, 1) for name in "abc"], scores, EVERY).predict_proba(scores)
    assert np.isnan(p[0]).all() and p[1, 1] == 0 and p[2].argmax() == 2
    np.testing.assert_allclose(p[1:].sum(1), 1)


def test_with_too_few_rows_the_calibrated_teachers_log_odds_are_averaged():
    scores = {"a": np.array([[0.0, 1], [0, 3]]), "b": np.array([[9.0, 0], [9, 0]])}
    p = LabelModel.fit([reader("b", 1), reader("a", 2)], scores, EVERY[:2]).predict_proba(scores)
    np.testing.assert_allclose(p[:, 1], 1 / (1 + np.exp([4, 3])))
    with pytest.raises(tw.TellwhyError, match="only ranks"):
        LabelModel.fit([reader("b")], scores, EVERY[:2])


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=30, unique=True), st.data())
def test_cuts_against_a_plain_search(numbers, data):
    values = np.array(numbers, float)

    def within(cut):
        return sum(len(side) * side.var() for side in (values[values < cut], values[values > cut]))

    assert within(fit_threshold(values)) == pytest.approx(
        min(map(within, np.sort(values)[:-1] + 0.5))
    )
    count = data.draw(st.integers(0, len(values)))
    assert (values > find_threshold_for_count(values, count)).sum() == count
