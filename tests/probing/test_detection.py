"""Detection scores against scikit-learn, thresholds against their guarantee, and attention."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import cross_val_score

import tellwhy as tw
from tellwhy.probing.detection import compute_threshold, score_detector
from tellwhy.probing.probes.targets import Targets
from tellwhy.probing.token_activations import TokenActivations


def create_token_activations(row_count, seed):
    """Coordinate 0 marks one token of each row, and only there does coordinate 1 show the label."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(row_count) % 2
    counts = torch.randint(20, 40, (row_count,), generator=generator)
    offsets = np.r_[0, counts.cumsum(0).numpy()]
    records = torch.randn(offsets[-1], 10, generator=generator)
    marked = torch.from_numpy(offsets[:-1]) + torch.randint(20, (row_count,), generator=generator)
    records[marked, 0], records[marked, 1] = 6.0, 4.0 * labels - 2
    origin = {"extraction": {"read": "tokens"}}
    activations = TokenActivations(records[None], (1,), origin=origin, offsets=offsets)
    return activations, labels.numpy(), marked.numpy() - offsets[:-1]


def test_attention_finds_the_token_that_the_mean_dilutes(tmp_path):
    (train, labels, _), (test, test_labels, marked) = (
        create_token_activations(160, s) for s in (0, 1)
    )
    probe = tw.Attention(false_positive_rate=0.05, learning_rate=0.03, steps=200).fit(train, labels)
    scores = probe.evaluate(test, test_labels)
    control = tw.Logistic().fit(train.pool_mean(), labels).evaluate(test.pool_mean(), test_labels)
    assert scores["auroc"] > 0.99 and control["auroc"] < 0.8
    assert scores["false_positive_rate"] < 0.15 and scores["recall"] > 0.9
    weights = probe.attention_weights(test)
    assert (np.array([row.argmax() for row in weights]) == marked).mean() > 0.7
    states, (slope, intercept) = test.get_token_states(3, 1), probe.get_affine_map()
    expected = (states @ probe.queries_[1]).softmax(0) @ (states @ slope) + intercept
    assert probe.decision_function(test[3])[0] == pytest.approx(float(expected), abs=1e-3)
    probe.save(tmp_path / "run")
    reloaded = tw.load(tmp_path / "run")
    np.testing.assert_array_equal(reloaded.predict_proba(test), probe.predict_proba(test))
    with pytest.raises(tw.TellwhyError, match='read="tokens"'):
        probe.predict(test.pool_mean())


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_scores_are_scikit_learns_and_groups_widen_their_intervals(rate):
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=300)
    p = 1 / (1 + np.exp(-(generator.normal(size=300) + 2 * labels - 1).round(1)))  # with ties
    scores = score_detector(labels, np.c_[1 - p, p], rate)
    false_positives, recalls, _ = roc_curve(labels, p, drop_intermediate=False)
    assert scores["auroc"] == pytest.approx(roc_auc_score(labels, p))
    assert scores["recall_at_fpr"] == pytest.approx(recalls[false_positives <= rate].max())
    for name in ("auroc", "recall_at_fpr", "recall", "false_positive_rate"):
        assert scores[f"{name}_interval"][0] < scores[name] < scores[f"{name}_interval"][1]
    rows = np.arange(300).repeat(4)  # copies add no information
    grouped = score_detector(labels[rows], np.c_[1 - p, p][rows], rate, rows)
    assert grouped["auroc_interval"] == pytest.approx(scores["auroc_interval"])


def test_a_perfect_detector_still_has_an_interval():
    scores = score_detector(np.arange(40) % 2, np.eye(2)[np.arange(40) % 2])
    assert scores["auroc_interval"][0] < 0.95 and scores["recall_at_fpr_interval"][0] < 0.95


def test_the_threshold_keeps_its_false_positive_rate_on_average():
    samples = np.random.default_rng(0).random((2000, 150))
    rates = [1 - compute_threshold(sample, 0.02) for sample in samples]
    assert 0.015 < np.mean(rates) < 0.0205


def test_a_threshold_from_training_rows_survives_overfitting(capsys):
    generator = torch.Generator().manual_seed(0)
    labels, x = torch.arange(4300) % 2, torch.randn(4300, 200, generator=generator)
    x[:, 0] += 2 * labels
    probe = tw.Logistic(false_positive_rate=0.05).fit(x[:300], labels[:300])
    assert 0.01 < probe.evaluate(x[300:], labels[300:])["false_positive_rate"] < 0.12
    probe.set_threshold(x[300:2300:2], 0.02)
    assert 0.01 < probe.evaluate(x[2300:], labels[2300:])["false_positive_rate"] < 0.035
    probe.set_threshold(x[300:340:2])
    assert "1.00% needs 99" in capsys.readouterr().err


def test_a_group_stays_in_one_fold_and_each_fold_has_both_classes():
    groups, labels = np.arange(60) // 3, torch.arange(60) // 3 % 5 == 0
    folds = Targets(labels.long(), groups).assign_folds(0)
    assert (folds.reshape(-1, 3) == folds[::3, None]).all()
    assert np.bincount(folds[labels]).tolist() == [3] * 4


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss", "f1_macro"])
@pytest.mark.parametrize("classes", [["comply", "refusal"], [0, 1], [-1, 1]])
def test_any_two_labels_and_scorers_work_on_arrays(classes, scoring):
    indices = np.arange(60) % 2
    x = np.random.default_rng(0).normal(size=(60, 4)) + 3 * indices[:, None]
    labels = np.array(classes)[indices]
    probe = tw.Logistic().fit(x, list(labels))
    assert probe.classes_ == classes and (probe.predict(x) == labels).all()
    scores = cross_val_score(tw.Logistic(), x, labels, cv=2, scoring=scoring, error_score="raise")
    assert scores.min() > (-0.2 if scoring == "neg_log_loss" else 0.95)
