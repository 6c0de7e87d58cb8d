"""What every probe promises."""

import numpy as np
import pytest
import torch

import tellwhy as tw
from tellwhy import probing
from tests.probing.planted import planted, sides

METHODS = {name: cls for name, cls in probing.METHODS.items() if not cls.reads_tokens}
TRAIN, TRAIN_LABELS = planted()
TEST, TEST_LABELS = planted(seed=1)
every_method = pytest.mark.parametrize("probe_class", METHODS.values(), ids=METHODS)


def fitted(probe_class, data=TRAIN, labels=TRAIN_LABELS, **settings):
    return probe_class(**settings).fit(data, labels if probe_class.supervised else None)


@every_method
def test_fit_predict_save_load_and_repeat(probe_class, tmp_path):
    before = torch.get_rng_state()
    probe = fitted(probe_class)
    p = probe.predict_proba(TEST)
    assert torch.equal(before, torch.get_rng_state())
    assert probe.layer_ == 2
    assert (probe.predict(TEST) == TEST_LABELS).mean() > 0.97
    np.testing.assert_allclose(p.sum(1), 1, atol=1e-6)
    np.testing.assert_array_equal(fitted(probe_class).predict_proba(TEST), p)
    np.testing.assert_allclose(probe.predict_proba(TEST[7]), p[7:8], atol=1e-5)
    probe.save(tmp_path / "run")
    again = tw.load(tmp_path / "run")
    assert again == probe
    np.testing.assert_array_equal(again.predict_proba(TEST), p)
    assert (tmp_path / "run/report.html").exists()


@every_method
@pytest.mark.parametrize("normalize", ["leace", "cluster"])
def test_every_normaliser_and_several_templates(probe_class, normalize):
    (train, labels), (test, test_labels) = planted(templates=2), planted(templates=2, seed=1)
    probe = fitted(probe_class, train, labels, normalize=normalize, layer=-1)
    assert probe.evaluate(test, test_labels)["accuracy"] > 0.9
    np.testing.assert_allclose(
        probe.predict_proba(test[3]), probe.predict_proba(test)[3:4], atol=1e-4
    )


@every_method
def test_four_answers_work_or_are_refused_by_name(probe_class):
    (train, labels), (test, test_labels) = planted(400, 4), planted(200, 4, seed=1)
    if probe_class.two_answers_only:
        with pytest.raises(tw.TellwhyError, match=f"{probe_class.name} is defined for two answers"):
            fitted(probe_class, train, labels)
    else:
        assert fitted(probe_class, train, labels).evaluate(test, test_labels)["accuracy"] > 0.95


@every_method
def test_constant_states_give_finite_answers(probe_class):
    assert np.isfinite(fitted(probe_class, layer=0).predict_proba(TEST)).all()


@every_method
def test_labels_count_only_for_supervised_probes(probe_class):
    if probe_class.supervised:
        with pytest.raises(tw.TellwhyError, match="needs labels"):
            probe_class().fit(TRAIN)
    else:
        misled = probe_class(layer=2).fit(TRAIN, 1 - TRAIN_LABELS)
        assert torch.equal(misled.direction(), fitted(probe_class, layer=2).direction())


@every_method
def test_the_direction_makes_a_statement_truer(probe_class):
    probe = fitted(probe_class)
    x0, x1 = sides(TEST)
    along = (x1 - x0) @ probe.direction()
    assert probe.direction().norm() == pytest.approx(1)
    assert along[TEST_LABELS == 1].mean() > along[TEST_LABELS == 0].mean() + 3


def test_mistakes_are_named():
    with pytest.raises(tw.TellwhyError, match="Call fit first"):
        tw.CCS().predict(TEST)
    with pytest.raises(tw.TellwhyError, match="width"):
        fitted(tw.CCS).predict(planted(width=8)[0])
    with pytest.raises(tw.TellwhyError, match="NaN"):
        tw.CCS().fit((torch.full((9, 4), torch.nan), torch.zeros(9, 4)))
    with pytest.raises(tw.TellwhyError, match="epochs must be above 0"):
        tw.CCS(epochs=0)
