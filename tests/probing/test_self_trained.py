"""Self-training, the bank that it starts from, and single statements."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.mixture import GaussianMixture

import tellwhy as tw
from tellwhy.probing import default_method
from tellwhy.probing.algebra import GroupedRidge, contrast_basis
from tellwhy.probing.facts import false_and_true
from tellwhy.probing.mixture import Mixture
from tests import tiny
from tests.probing.planted import cosine, planted

TRUTH = torch.eye(40)[0]


def statements(rows=400, share=0.5, wording=0.0, signal=1.0, seed=0):
    """Five layers, of which the last holds truth: for the file, partly in a direction of its own.

    `wording` is a feature that every layer holds, and that the anchors' direction picks up.
    """
    generator = torch.Generator().manual_seed(seed)

    def states(labels, truth, form):
        x = torch.randn(len(labels), 5, 40, generator=generator)
        x += torch.randn(len(labels), 1, 1, generator=generator).sign() * form
        x[:, 4] += (2 * labels[:, None] - 1) * truth
        return x[:, None, None]

    labels = (torch.rand(rows, generator=generator) < share).long()
    anchors = tw.Activations(states(torch.arange(320) % 2, 2 * TRUTH, 0), (0, 1, 2, 3, 4))
    own = signal * torch.cat([torch.ones(12), torch.zeros(28)]) * 0.6 + signal * TRUTH
    actual = states(labels, own, wording * (TRUTH + torch.eye(40)[20:30].sum(0))) + 5
    return tw.Activations(
        actual, anchors.layers, anchors=anchors, origin={"depth": 4}
    ), labels.numpy()


@pytest.mark.parametrize("shape", [(6, 2, 30), (20, 3, 5)])
def test_ridge_is_its_formula_and_leaves_each_group_out(shape):
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(shape, generator=generator), torch.randn(shape[:2], generator=generator)
    penalty = 0.5 * x.square().sum(-1).mean() * torch.eye(shape[2])

    def plain(groups):
        flat = x[groups].flatten(0, 1)
        return torch.linalg.solve(flat.T @ flat + penalty, flat.T @ y[groups].flatten())

    every = torch.arange(len(x))
    torch.testing.assert_close(
        GroupedRidge(x, 0.5).fit_weights(y), plain(every), atol=1e-5, rtol=1e-4
    )
    alone = torch.stack([x[group] @ plain(every != group) for group in every])
    torch.testing.assert_close(
        GroupedRidge(x, 0.5).predict_held_out(y), alone, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("count", [2, 5])
def test_the_contrasts_keep_all_but_the_mean(count):
    basis = contrast_basis(count)
    torch.testing.assert_close(basis.T @ basis, torch.eye(count) - 1 / count)


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_the_mixture_is_scikit_learns(share):
    generator = np.random.default_rng(0)
    lead = 4 * (generator.random(2000) < share) + generator.normal(size=2000)
    actual = Mixture.fit(torch.tensor(np.stack([-lead / 2, lead / 2])))
    oracle = GaussianMixture(2, covariance_type="tied", tol=1e-6, random_state=0).fit(lead[:, None])
    np.testing.assert_allclose(actual.centres.diff()[:, 0], np.sort(oracle.means_[:, 0]), atol=0.03)
    apart = np.ptp(oracle.means_) / oracle.covariances_.item() ** 0.5
    assert actual.separation == pytest.approx(apart, abs=0.05)


def test_the_rows_teach_what_the_anchors_do_not_hold():
    data, labels = statements(1300)
    probe = tw.SelfTrained().fit(data[:300])
    by_anchors = np.mean((data[300:].states[:, 0, 0, 4] @ TRUTH > 5).numpy() == labels[300:])
    assert probe.layer_ == 4 and probe.sign_["start"] == "anchors"
    assert probe.score(data[300:], labels[300:]) > by_anchors + 0.01 > 0.9
    assert tw.judge(replace(probe, layer=4).fit(data[:300]), data[300:]).level == "reliable"


def test_what_an_early_layer_predicts_is_not_learned():
    data, labels = statements(wording=2.0)
    scores = [
        tw.SelfTrained(discount_wording=discount).fit(data[:300]).score(data[300:], labels[300:])
        for discount in (False, True)
    ]
    assert scores[0] < 0.8 and scores[1] > 0.95


def test_a_rare_class_is_found():
    data, labels = statements(800, share=0.9, signal=1.5)
    scores = tw.SelfTrained().fit(data[:500]).evaluate(data[500:], labels[500:])
    assert min(scores["accuracy"], scores["balanced_accuracy"]) > 0.93


@pytest.mark.parametrize("settings", [{"signal": 0}, {"share": 1}])
def test_rows_that_do_not_differ_in_truth_are_not_reliable(settings):
    data = statements(**settings)[0]
    assert tw.judge(tw.SelfTrained(layer=4).fit(data[:300]), data[300:]).level != "reliable"


def test_without_anchors_it_starts_from_the_outputs_and_without_those_it_refuses():
    data, labels = planted()
    probe = tw.SelfTrained().fit(replace(data, anchors=None))
    assert probe.sign_["start"] == "outputs" and probe.score(data, labels) > 0.97
    with pytest.raises(tw.TellwhyError, match="have neither"):
        tw.SelfTrained().fit(replace(data, anchors=None, log_probs=None))


def test_probes_with_labels_read_single_statements_as_their_formulas_say():
    data, labels = statements(share=0.7)
    x = data.states[:, 0, 0, 4]
    difference = x[labels == 1].mean(0) - x[labels == 0].mean(0)
    assert cosine(tw.MassMean().fit(x, labels).direction(), difference) > 0.9999
    oracle = LinearDiscriminantAnalysis().fit(x, labels).coef_
    assert cosine(tw.LDA(shrinkage=0).fit(x, labels).direction(), oracle) > 0.999
    assert tw.Logistic().fit(x[:300].numpy(), labels[:300]).score(x[300:], labels[300:]) > 0.95
    with pytest.raises(tw.TellwhyError, match="single statements have none"):
        tw.CCS().fit(x)


def test_the_bank_says_nothing_twice_and_negation_turns_each_pair_round():
    pairs = false_and_true()
    assert len({text for pair in pairs for text in pair}) == 2 * len(pairs) == 640
    for (false, true), (denied_true, denied_false) in zip(pairs[::2], pairs[1::2], strict=True):
        assert true.split()[-1] == denied_true.split()[-1]
        assert false.split()[-1] == denied_false.split()[-1]
        assert "not" in denied_true and " not " not in true


def test_a_decoder_reads_the_claim_at_its_own_full_stop(tiny_folder, tmp_path):
    (model, tokenizer), texts = tiny.model("gpt2"), ["the film was good", "Is it true?", "no."]
    actual = tw.extract(tiny_folder("gpt2"), tw.stock_prompt("true-false").fill(texts))
    for row, text in enumerate(["the film was good.", *texts[1:]]):
        plain = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
        expected = torch.stack(plain.hidden_states)[:, 0, -1]
        torch.testing.assert_close(actual[row].claims.states[0, 0, 0], expected, atol=1e-4, rtol=0)
    assert torch.equal(tw.extract(tiny_folder("gpt2"), texts).states, actual.claims.states)
    actual[1:].save(tmp_path / "states")
    again = tw.load(tmp_path / "states").claims
    assert torch.equal(again.states, actual.claims.states[1:])
    assert len(again.anchors) == 640 and again.answers == ["false", "true"]


@pytest.mark.parametrize(
    ("prompt", "reading", "method"),
    [
        (tw.stock_prompt("true-false"), {}, tw.SelfTrained),
        (tw.Prompt("{text} {answer}", ["bad", "good"]), {}, tw.SelfTrained),
        (tw.Prompt("{text} {answer}", ["no", "yes"]), {}, tw.CCS),
        (tw.Prompt("{text} {answer}", ["{a}", "{b}"]), {}, tw.SelfTrained),
        (tw.Prompt("{text} {answer}", ["{a}", "{b}"]), {"log_probs": False}, tw.CCS),
    ],
)
def test_the_default_method_is_one_that_can_start(prompt, reading, method):
    assert default_method(prompt, tw.Extraction(**reading)) == method()


def test_the_rules_are_saved_with_the_probe(tmp_path):
    rules = {"sign_rule": tw.SignRule(outputs_weight=2), "layer_rule": tw.LayerRule(validation=0.3)}
    probe = tw.TPC(threshold_rule=tw.ThresholdRule(rare=0), **rules).fit(planted()[0])
    probe.save(tmp_path)
    assert tw.load(tmp_path) == probe != tw.TPC()
