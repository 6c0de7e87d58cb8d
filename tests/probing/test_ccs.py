"""CCS against the notebook's recipe, and without the notebook's faults."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tellwhy as tw
from tellwhy.probing import consistency
from tests.probing.plain import notebook_ccs
from tests.probing.planted import planted, sides
from tests.workflows.small import REAL_MODEL

TRAIN, LABELS = planted()
TEST, TRUTH = planted(seed=1)


def test_the_preset_follows_a_plain_restatement_from_the_same_start():
    x0, x1 = sides(planted(60)[0])
    probe = tw.CCS.notebook(epochs=150, restarts=3)
    start = probe.start(24, torch.Generator().manual_seed(0))
    plain = [notebook_ccs(x0, x1, w, b, 150) for w, b in zip(start.weight, start.bias, strict=True)]
    weight, bias, _ = min(plain, key=lambda restart: restart[2])
    actual = probe.fit((x0, x1)).fits_[0].readout
    torch.testing.assert_close(actual.weight[0], weight, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(actual.bias[0, 0], bias, atol=1e-5, rtol=1e-4)
    p0, p1 = (((x - x.mean(0)) @ weight + bias).sigmoid() for x in (x0, x1))
    np.testing.assert_allclose(probe.predict_proba((x0, x1))[:, 1], (p1 + 1 - p0) / 2, atol=1e-4)


def test_the_preset_has_the_notebooks_settings():
    probe = tw.CCS.notebook()
    assert (probe.epochs, probe.restarts, probe.learning_rate) == (1000, 10, 1e-3)
    assert (probe.weight_decay, probe.batch_size, probe.scale, probe.layer) == (
        0.01,
        None,
        False,
        -1,
    )


def test_the_linear_probe_has_a_sigmoid():
    probe = tw.CCS().fit(TRAIN)
    p = probe.predict_proba(replace(TEST, stored=TEST.stored * 1000))
    assert p.min() >= 0 and p.max() <= 1


def test_batches_train_on_every_row_and_restarts_are_ranked_on_all(monkeypatch):
    sizes, loss = [], tw.CCS.loss
    monkeypatch.setattr(tw.CCS, "loss", lambda self, z: sizes.append(z.shape[-1]) or loss(self, z))
    x0, x1 = sides(TRAIN[:50])
    probe = tw.CCS.notebook(epochs=2, batch_size=16).fit((x0, x1))
    assert sizes == [16, 16, 16, 2, 16, 16, 16, 2, 50]
    losses = loss(probe, probe.fits_[0].raw(torch.stack([x0, x1])[None]))
    assert losses.tolist() == sorted(losses.tolist())


def test_new_rows_are_centred_on_the_training_mean():
    probe = tw.CCS().fit(TRAIN)
    assert (probe.predict(TEST[TRUTH == 1]) == 1).mean() > 0.97


def test_test_labels_never_pick_the_sign():
    assert tw.CCS().fit(TRAIN).evaluate(TEST, 1 - TRUTH)["accuracy"] < 0.05


def test_the_models_outputs_are_never_mixed_into_a_score():
    probe = tw.CCS().fit(TRAIN)
    silent = replace(TEST, log_probs=None, anchors=None)
    np.testing.assert_array_equal(probe.predict_proba(TEST), probe.predict_proba(silent))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sign", ["outputs", "anchors"])
def test_each_source_alone_gives_the_sign(sign, seed):
    probe = tw.CCS(sign=sign, seed=seed).fit(TRAIN)
    assert probe.sign_["source"] == [sign]
    assert probe.evaluate(TEST, TRUTH)["accuracy"] > 0.97


def test_anchors_give_the_sign_when_the_outputs_are_faintly_wrong():
    misled = planted(output_signal=-0.1)[0]
    assert tw.CCS().fit(misled).evaluate(TEST, TRUTH)["accuracy"] > 0.97
    assert tw.CCS(sign="outputs").fit(misled).evaluate(TEST, TRUTH)["accuracy"] < 0.03


@pytest.mark.parametrize("flip", [0, 1])
def test_bare_arrays_say_that_they_have_no_sign_and_a_few_labels_give_one(flip, capsys):
    probe = tw.CCS().fit(sides(TRAIN))
    assert probe.sign_["source"] == []
    assert "may be swapped" in capsys.readouterr().err
    probe.orient(sides(TRAIN[:4]), LABELS[:4] ^ flip)
    assert probe.evaluate(sides(TEST), TRUTH ^ flip)["accuracy"] > 0.97


def test_arrays_with_layers_may_be_numpy():
    x0, x1 = (TRAIN.states[:, 0, side].double().numpy() for side in (0, 1))
    assert tw.CCS().fit((x0, x1)).layer_ == 2


def test_calibration_lowers_the_calibration_error():
    (train, labels), (test, truth) = planted(400, signal=1.2), planted(2000, signal=1.2, seed=1)
    probe = tw.CCS(layer=2, epochs=3).fit(train)
    before = probe.evaluate(test, truth)["calibration_error"]
    assert probe.calibrate(train, labels).evaluate(test, truth)["calibration_error"] < before / 2


@pytest.mark.parametrize("share", [0.1, 0.9])
@pytest.mark.parametrize(("output_signal", "source"), [(1, "outputs"), (0, "scores")])
def test_uneven_classes_are_not_forced_into_halves(share, output_signal, source):
    (train, _), (test, truth) = (
        planted(500, share=share, output_signal=output_signal, seed=n) for n in (0, 1)
    )
    probe = tw.CCS().fit(train)
    assert probe.sign_["threshold"] == source
    scores = probe.evaluate(test, truth)
    assert min(scores["accuracy"], scores["balanced_accuracy"]) > 0.93
    assert tw.CCS(balanced=True).fit(train).evaluate(test, truth)["accuracy"] < 0.9


@pytest.mark.parametrize("settings", [{"hidden": 100}, {"scale": True}, {"batch_size": 32}])
def test_variants_find_the_direction(settings):
    assert tw.CCS(layer=2, **settings).fit(TRAIN).evaluate(TEST, TRUTH)["accuracy"] > 0.95


def test_fitting_works_where_gradients_are_off():
    with torch.inference_mode():
        assert tw.CCS().fit(planted()[0]).evaluate(TEST, TRUTH)["accuracy"] > 0.97


def test_a_direction_transfers_to_other_answer_words():
    moved = replace(TEST, stored=TEST.stored + 30 * torch.randn(1, 1, 2, 3, 24))
    probe = tw.CCS().fit(TRAIN)
    assert probe.transfer(moved).evaluate(moved, TRUTH)["accuracy"] > 0.97


@given(st.integers(2, 6), st.integers(0, 99))
def test_the_loss_is_its_formula_and_no_constant_beats_the_bound(answers, seed):
    p = torch.rand(answers, 7, generator=torch.Generator().manual_seed(seed))
    doubt = p.min(0).values if answers == 2 else 1 - p.max(0).values
    assert consistency.loss(p) == pytest.approx(float(((p.sum(0) - 1) ** 2 + doubt**2).mean()))
    constants = torch.linspace(0, 1, 2001)[:, None, None].expand(-1, answers, 1)
    least = float(consistency.loss(constants).min())
    assert least == pytest.approx(consistency.constant_loss(answers), abs=1e-4)


def test_the_variance_term_counts_disagreement_between_templates():
    logits = torch.randn(1, 3, 2, 5)
    extra = tw.CCS(template_variance=1).loss(logits) - tw.CCS(template_variance=0).loss(logits)
    p = logits[0].sigmoid()
    assert float(extra) == pytest.approx(float(((p - p.mean(0)) ** 2).mean()), rel=1e-4)


def test_a_model_that_favours_one_word_does_not_set_the_threshold():
    def biased(data):
        return replace(data, log_probs=data.log_probs + torch.tensor([0, 20]))

    probe = tw.CCS().fit(replace(biased(TRAIN), anchors=biased(TRAIN.anchors)))
    assert probe.evaluate(TEST, TRUTH)["accuracy"] > 0.97


def test_layers_may_count_from_the_end_and_answers_keep_their_type():
    probe = tw.CCS().fit(replace(TRAIN, origin={"prompt": {"answers": [0, "x"]}}))
    assert torch.equal(probe.direction(-1), probe.direction(2))
    assert set(probe.predict(TEST)) == {0, "x"}


def test_the_notebook_example_reads_sentiment_with_a_real_model(tmp_path):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/ccs_notebook.py")
    things = ["book", "film", "lamp", "phone", "chair", "kettle", "album", "game", "watch", "bag"]
    opinions = {
        "positive": ["I love this {}.", "A wonderful {}, and well worth it."],
        "negative": ["I hate this {}.", "A terrible {}, and a waste of money."],
    }
    rows = [
        {"text": text.format(thing), "label": label}
        for label, texts in opinions.items()
        for text in texts
        for thing in things
    ]
    tw.write(pd.DataFrame(rows), tmp_path / "reviews.csv")
    results = example["run_experiment"](tmp_path / "reviews.csv", REAL_MODEL)
    assert results["CCS, without labels"] >= 0.9 and results["verdict on CCS"] == "doubtful"
