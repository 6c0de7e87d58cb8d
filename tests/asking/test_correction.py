import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from sklearn.metrics import f1_score

from tellwhy.asking import correction
from tellwhy.asking.annotations import compute_selection_weight
from tellwhy.asking.correction import CorrectionFitter, TrainingSet
from tellwhy.asking.head import RidgeHead, fit_standardizer
from tellwhy.asking.learning import fold_correction
from tellwhy.modeling.predictions import argsort_by_margin


def create_task(seed, offset, share=0.2, noise=0.5):
    """Initial probabilities that rank well, and whose threshold is off by `offset` logits."""
    generator = np.random.default_rng(seed)
    embeddings = generator.normal(size=(1000, 1, 300))
    signal = embeddings[:, 0, 0] - np.quantile(embeddings[:, 0, 0], 1 - share)
    yes = expit(2 * (signal + noise * generator.normal(size=1000)) + offset)
    return CorrectionFitter(np.c_[1 - yes, yes], embeddings), (signal > 0).astype(int)


def fit_and_predict(fitter, labels, indices, self_selected):
    initial, embeddings = fitter.initial_probabilities, fitter.embeddings
    agrees = initial[indices].argmax(1) == labels[indices]
    weights = np.full(len(indices), compute_selection_weight(agrees) if self_selected else 1.0)
    if not weights.any():
        return initial
    mask = np.full(len(indices), self_selected)
    training_set = TrainingSet(
        initial[indices], embeddings[indices], labels[indices], weights, mask
    )
    return fitter.fit(training_set).predict_proba(initial, embeddings)


def compute_gain(fitter, labels, indices, probabilities):
    rest = np.setdiff1d(np.arange(len(labels)), indices)
    before, after = (
        f1_score(labels[rest], values[rest].argmax(1), average="macro")
        for values in (fitter.initial_probabilities, probabilities)
    )
    return after - before


def test_fit_matches_the_plain_objective_and_folds_into_the_head(monkeypatch):
    monkeypatch.setattr(correction, "_MATCHING_STEPS", 0)
    generator = np.random.default_rng(0)
    embeddings, labels = generator.normal(size=(60, 3, 4)), generator.integers(3, size=10)
    head = RidgeHead(generator.normal(size=(12, 3)) / 3, np.zeros(3))
    initial = head.predict_proba(embeddings)
    training_set = TrainingSet(initial[:10], embeddings[:10], labels, np.ones(10), labels < 0)
    fitted = CorrectionFitter(initial, embeddings).fit(training_set)

    centre = np.average(embeddings, 0, weights=1 - (initial**2).sum(1))
    features = ((embeddings - centre) / fit_standardizer(embeddings)[1]).reshape(60, -1)
    weight_std = correction._WEIGHT_STD * np.sqrt(10 / (10 + correction._WEIGHT_HALF_COUNT))

    def compute_log_probabilities(parameters):
        logits = np.exp(correction._LOG_SLOPE_STD * parameters[0]) * np.log(initial)
        logits += correction._BIAS_STD * parameters[1:4]
        return log_softmax(logits + weight_std * features @ parameters[4:].reshape(12, 3), 1)

    best = minimize(
        lambda v: v @ v / 2 - compute_log_probabilities(v)[range(10), labels].sum(), np.zeros(40)
    )
    corrected = fitted.predict_proba(initial, embeddings)
    assert np.abs(corrected - initial).max() > 0.3
    assert np.allclose(corrected, np.exp(compute_log_probabilities(best.x)), atol=2e-3)
    folded = RidgeHead(**fold_correction(vars(head), fitted))
    assert np.allclose(corrected, folded.predict_proba(embeddings))


@pytest.mark.parametrize("offset", [-2.5, 2.5])
def test_twenty_requested_labels_set_the_threshold(offset):
    count_ratios, gains = [], []
    for seed in range(5):
        fitter, labels = create_task(seed, offset)
        indices, probabilities = [], fitter.initial_probabilities
        for _ in range(20):
            indices.append(next(n for n in argsort_by_margin(probabilities) if n not in indices))
            probabilities = fit_and_predict(fitter, labels, indices, self_selected=False)
        count_ratios.append(probabilities.argmax(1).sum() / labels.sum())
        gains.append(compute_gain(fitter, labels, indices, probabilities))
    initial_ratio = fitter.initial_probabilities.argmax(1).sum() / labels.sum()
    assert np.abs(np.log(count_ratios)).mean() < abs(np.log(initial_ratio)) / 3
    assert np.mean(gains) > 0.15


@pytest.mark.parametrize("offset", [-1.5, 0, 1.5])
@pytest.mark.parametrize(
    "select",
    [
        lambda labels, wrong: np.flatnonzero(wrong)[:10],
        lambda labels, wrong: np.flatnonzero(wrong),
        lambda labels, wrong: np.flatnonzero(labels)[:20],
        lambda labels, wrong: np.flatnonzero(~wrong)[:20],
        lambda labels, wrong: np.r_[np.flatnonzero(wrong)[:15], np.flatnonzero(~wrong)[:5]],
        lambda labels, wrong: np.r_[np.flatnonzero(labels)[:10], np.flatnonzero(1 - labels)[:10]],
    ],
    ids=["ten errors", "all errors", "only yes", "only correct", "mostly errors", "balanced"],
)
def test_self_selected_labels_do_not_hurt(select, offset):
    gains = []
    for seed in range(8):
        fitter, labels = create_task(seed, offset)
        indices = select(labels, fitter.initial_probabilities.argmax(1) != labels)
        probabilities = fit_and_predict(fitter, labels, indices, self_selected=True)
        gains.append(compute_gain(fitter, labels, indices, probabilities))
    assert np.mean(gains) > -0.01


def test_a_random_sample_teaches_without_being_requested():
    fitter, labels = create_task(0, offset=2)
    probabilities = fit_and_predict(fitter, labels, np.arange(60), self_selected=True)
    assert compute_gain(fitter, labels, np.arange(60), probabilities) > 0.08
