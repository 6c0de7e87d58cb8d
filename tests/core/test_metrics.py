import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as reference

from tellwhy.core import metrics


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_match_scikit_learn_and_scipy(classes):
    rng = np.random.default_rng(0)
    truth = rng.integers(classes, size=200)
    weights = rng.integers(1, 5, (200, classes)) + np.eye(classes)[truth]  # with ties
    p = weights / weights.sum(1, keepdims=True)
    scores, predicted = metrics.score(truth, p), p.argmax(1)
    area = reference.roc_auc_score(truth, p[:, 1] if classes == 2 else p, multi_class="ovr")
    wilson = binomtest(int((predicted == truth).sum()), 200).proportion_ci(method="wilson")
    assert scores["auroc"] == pytest.approx(area)
    assert scores["interval"] == pytest.approx(list(wilson))
    assert scores["macro_f1"] == pytest.approx(
        reference.f1_score(truth, predicted, average="macro")
    )
    assert scores["balanced_accuracy"] == pytest.approx(
        reference.balanced_accuracy_score(truth, predicted)
    )


def test_calibration_error_and_rows_without_labels():
    p = np.array([[0.05, 0.95], [0.05, 0.95], [0.65, 0.35], [0.5, 0.5]])
    scores = metrics.score(np.array([1, 0, 0, -1]), p)
    assert scores["rows"] == 3
    assert scores["calibration_error"] == pytest.approx(2 / 3 * 0.45 + 1 / 3 * 0.35)
    assert metrics.score(np.array([-1]), p[:1]) == {}
