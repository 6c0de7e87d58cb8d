"""One contract for all methods, and the mathematics of each."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tellwhy.highlighting import DAR, DR, FR, GRAT, MGR, MRD, RNP, GRUEncoder, Sparsity
from tellwhy.io.runs import Run
from tellwhy.modeling.estimator import NotFittedError, load_part
from tests.highlighting.small import (
    KINDS,
    SHORT,
    TOY,
    WORD_LEVEL,
    build_trainer,
    encoder,
    fitted,
    moved,
    prepared,
    quick,
    weights,
)

EXACT = {"encoder": GRUEncoder(width=8, units=6, dropout=0), "sparsity": 2, "contiguity": 3}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", WORD_LEVEL)
def test_contract(method, kind, tiny_folder, tmp_path):
    settings = {"encoder": encoder(kind, tiny_folder), "warm_start": 1, "precision": "auto"}
    model = quick(method, **settings)
    with pytest.raises(NotFittedError):
        model.predict(SHORT)
    draws = torch.get_rng_state()
    assert model.fit(SHORT, TOY["label"]) is model
    assert torch.equal(draws, torch.get_rng_state())

    explanations, chances = model.explain(SHORT), model.predict_proba(SHORT)
    assert model.classes_ == ["negative", "positive"]
    np.testing.assert_allclose(chances.sum(1), 1, 1e-5)
    assert [explanation.label for explanation in explanations] == model.predict(SHORT).tolist()
    assert all(explanation.spans for explanation in explanations)

    model.save(tmp_path / "run")
    (tmp_path / "run").rename(tmp_path / "moved")
    loaded = load_part(Run.open(tmp_path / "moved"), "highlighter")
    assert loaded == model
    assert loaded.explain(SHORT) == explanations
    assert fitted(method, **settings).explain(SHORT) == explanations


def test_another_seed_gives_another_model():
    assert fitted(seed=1).explain(SHORT) != fitted().explain(SHORT)


def drawn(model, batch, generator="generator"):
    """A selection, its RNP loss, and its penalties alone."""
    logits, mask = model.networks_[generator](batch)
    pairs = batch.mask[:, 1:] * batch.mask[:, :-1]
    penalties = 2 * (mask.sum() / batch.mask.sum() - 0.15).abs()
    penalties += 3 * ((mask[:, 1:] - mask[:, :-1]).abs() * pairs).sum() / pairs.sum()
    entropy = F.cross_entropy(model.predictor_(batch, mask), batch.targets.argmax(1))
    return logits, mask, entropy + penalties, penalties


def check(objective, batch, plain):
    torch.manual_seed(1)
    actual = objective(batch)["loss"]
    torch.manual_seed(1)
    torch.testing.assert_close(actual, plain())


def largest_steps(model, batch, optimizer_group):
    """Adam's first step is its learning rate, here as a share of 0.001."""
    before = weights(model)
    terms = model.step(batch, optimizer_group)
    steps = dict.fromkeys(model.networks_, 0.0)
    for name, value in weights(model).items():
        network = name.partition(".")[0]
        steps[network] = max(steps[network], (value - before[name]).abs().max().item() * 1000)
    return steps, terms


def test_rnp_trains_both_networks_on_one_loss():
    model = quick(RNP, extra_losses=(Sparsity(target=-1),), **EXACT)
    batch, optimizer_group = prepared(model)

    def plain():
        _, mask, loss, _ = drawn(model, batch)
        return loss + mask.sum() / batch.mask.sum() + 1

    check(model.objective, batch, plain)
    assert not set(model.generator_.parameters()) & set(model.predictor_.parameters())
    steps, _ = largest_steps(model, batch, optimizer_group)
    assert steps == pytest.approx({"generator": 1, "predictor": 1}, rel=0.01)


def test_fr_has_one_encoder_that_steps_once():
    model = quick(FR, **EXACT)
    batch, optimizer_group = prepared(model)
    assert model.generator_.encoder is model.predictor_.encoder
    check(model.objective, batch, lambda: drawn(model, batch)[2])
    steps, _ = largest_steps(model, batch, optimizer_group)
    assert steps == pytest.approx({"generator": 1, "predictor": 1}, rel=0.01)


@pytest.mark.parametrize("bias", [0, -30])
def test_dr_slows_the_predictor_by_the_share_kept(bias):
    model = quick(DR, **EXACT)
    batch, optimizer_group = prepared(model)
    model.generator_.weigh.bias.data[1] = bias
    steps, terms = largest_steps(model, batch, optimizer_group)
    assert (terms["kept"] == 0) == (bias < 0)
    assert steps["predictor"] == pytest.approx(0.05 if bias else terms["kept"].item(), rel=0.01)


def test_mgr_sums_over_generators_with_rising_rates():
    model = quick(MGR, **EXACT)
    batch, optimizer_group = prepared(model)
    rates = {"generator": 1, "generator 2": 2, "generator 3": 3}
    check(model.objective, batch, lambda: sum(drawn(model, batch, name)[2] for name in rates))
    steps, _ = largest_steps(model, batch, optimizer_group)
    assert steps == pytest.approx(rates | {"predictor": 1 / 3}, rel=0.01)


def test_dar_adds_a_frozen_predictor_that_learned_from_whole_texts():
    model = quick(DAR, **EXACT)
    aligner_stage = build_trainer(model).build_stages()[1]
    batch, optimizer_group = prepared(model)
    aligner = model.networks_["aligner"]

    def plain():
        _, mask, loss, _ = drawn(model, batch)
        return loss + F.cross_entropy(aligner(batch, mask), batch.targets)

    check(model.objective, batch, plain)
    before = weights(model)
    whole = F.cross_entropy(aligner(batch, batch.mask), batch.targets, label_smoothing=0.1)
    assert aligner_stage.step(batch, optimizer_group)["loss"] == whole
    assert moved(model, before) == {"aligner"}
    before = weights(model)
    model.step(batch, optimizer_group)
    assert moved(model, before) == {"generator", "predictor"}


@pytest.mark.parametrize("g", [1, 0.75, 0])
def test_grat_passes_from_guidance_to_matching(g):
    model = quick(GRAT, **EXACT)
    batch, optimizer_group = prepared(model)
    batch, real = replace(batch, progress=1 - g), batch.mask > 0

    def plain():
        logits, mask, loss, _ = drawn(model, batch)
        guide, words = model.networks_["guide"].read(batch), real.sum(1, keepdim=True)
        marks = (guide.attention.softmax(1) / (1 / words + 1 / (words + 1))).clamp(max=1)
        p, q = guide.class_logits.softmax(1), model.predictor_(batch, mask).softmax(1)
        js = sum((x * (2 * x / (p + q)).log()).sum(1).mean() for x in (p, q)) / 2
        return loss + g * F.binary_cross_entropy(logits.sigmoid()[real], marks[real]) + (1 - g) * js

    check(model.objective, batch, plain)
    assert largest_steps(model, batch, optimizer_group)[0]["guide"] == 0


def test_mrd_learns_from_the_complement_and_drives_it_from_the_whole():
    model = quick(MRD, **EXACT)
    batch, _ = prepared(model)

    def plain(phase):
        _, mask, _, penalties = drawn(model, batch)
        rest, full = (model.predictor_(batch, m) for m in (batch.mask * (1 - mask), batch.mask))
        if phase == "predictor":
            return penalties + sum(F.cross_entropy(x, batch.targets) for x in (rest, full))
        kl = full.softmax(1) * (full.log_softmax(1) - rest.log_softmax(1))
        return penalties - kl.sum(1).mean()

    check(model.predictor_phase, batch, lambda: plain("predictor"))
    check(model.generator_phase, batch, lambda: plain("generator"))
    assert not model.values(batch)["class_logits"].requires_grad
