"""Every probe and highlighter is a scikit-learn classifier."""

import subprocess
import sys

import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import tellwhy as tw
from tellwhy import highlighting, probing
from tests.probing.planted import planted, sides
from tests.workflows.small import REVIEWS, highlighter

STATES, LABELS = planted(90)
POOLED = {name: cls for name, cls in probing.METHODS.items() if not cls.reads_tokens}
EVERY = {**probing.METHODS, **highlighting.METHODS}


@pytest.mark.parametrize("kind", EVERY.values(), ids=EVERY)
def test_settings_are_parameters(kind):
    estimator = kind(seed=3)
    assert is_classifier(estimator)
    assert clone(estimator) == kind(**estimator.get_params()) == estimator
    assert estimator.set_params(seed=4) is estimator and estimator == kind(seed=4)
    with pytest.raises(tw.TellwhyError, match="not among the settings"):
        estimator.set_params(sede=4)


@pytest.mark.parametrize("kind", POOLED.values(), ids=POOLED)
def test_a_probe_is_cross_validated_as_by_hand(kind):
    by_hand = [
        kind(layer=2).fit(STATES[train], LABELS[train]).score(STATES[test], LABELS[test])
        for train, test in StratifiedKFold(2).split(LABELS, LABELS)
    ]
    found = cross_val_score(kind(layer=2), STATES, LABELS, cv=2, error_score="raise")
    assert found.tolist() == by_hand and min(by_hand) > 0.85


def test_a_probe_ends_a_pipeline_whose_settings_are_searched():
    x0, x1 = sides(STATES)
    steps, grid = make_pipeline(StandardScaler(), tw.LDA()), {"lda__shrinkage": [0.1, 0.9]}
    search = GridSearchCV(steps, grid, cv=2, scoring="accuracy", error_score="raise")
    best = search.fit((x1 - x0).numpy(), LABELS).best_estimator_[-1]
    assert search.best_score_ > 0.9 and best.shrinkage == search.best_params_["lda__shrinkage"]
    for unfitted in (clone(best), best.set_params(seed=1)):
        with pytest.raises(tw.TellwhyError, match="Call fit first"):
            unfitted.predict(x1)


def test_a_highlighter_ends_a_pipeline(monkeypatch):
    monkeypatch.setattr("tellwhy.highlighting.training._FEWEST_STEPS", 1)
    texts, labels = REVIEWS["text"][:60], REVIEWS["label"][:60]
    steps = make_pipeline(FunctionTransformer(lambda rows: rows.str.lower()), highlighter())
    split = [(list(range(40)), list(range(40, 60)))]
    (found,) = cross_val_score(steps, texts, labels, cv=split, error_score="raise")
    assert found == (steps.fit(texts[:40], labels[:40]).predict(texts[40:]) == labels[40:]).mean()


def test_scikit_learn_is_not_imported_for_it():
    script = "import sys, tellwhy as tw; tw.CCS().get_params(); sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
