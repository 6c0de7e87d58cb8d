"""Each closed form against a dense restatement, or against independent code."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

import tellwhy as tw
from tellwhy.probing import normalizers
from tellwhy.probing.baselines import zero_shot
from tellwhy.probing.probes.bss import compute_within_mode_variance
from tests.probing.planted import cosine, planted, sides

DATA, LABELS = planted(signal=1.5)
X0, X1 = (x.double() - x.double().mean(0) for x in sides(DATA))
TRUE, FALSE = (torch.where(torch.from_numpy(LABELS).eq(k)[:, None], X1, X0) for k in (1, 0))


def direction(probe, data=DATA):
    return probe.fit(data, LABELS if probe.supervised else None).direction()


def test_tpc_is_the_top_principal_component_of_the_contrast():
    assert abs(cosine(direction(tw.TPC(layer=2)), torch.linalg.svd(X1 - X0).Vh[0])) > 0.9999


def test_drc_is_the_most_negative_eigenvector_and_vinc_with_one_template_is_the_same():
    expected = torch.linalg.eigh(X1.T @ X0 + X0.T @ X1).eigenvectors[:, 0]
    assert abs(cosine(direction(tw.DRC(layer=2)), expected)) > 0.9999
    assert abs(cosine(direction(tw.VINC(layer=2)), expected)) > 0.9999


def test_vinc_is_the_top_eigenvector_of_its_three_covariances():
    data = planted(templates=3, signal=1.5)[0]
    x = data.states[:, :, :, 2].double()
    x = x - x.mean(0)
    mean = x.mean(1)
    across = (x - mean[:, None]).flatten(0, 2)
    variance = mean.flatten(0, 1).T @ mean.flatten(0, 1) / (2 * len(x))
    opposed = (mean[:, 0].T @ mean[:, 1] + mean[:, 1].T @ mean[:, 0]) / (2 * len(x))
    matrix = 0.3 * variance - 0.6 * across.T @ across / len(across) - 0.4 * opposed
    actual = direction(tw.VINC(variance=0.3, contrast=0.4, layer=2), data)
    assert abs(cosine(actual, torch.linalg.eigh(matrix).eigenvectors[:, -1])) > 0.9999


def test_bss_finds_two_modes_where_the_top_component_has_one():
    generator = torch.Generator().manual_seed(0)
    contrast = 0.1 * torch.randn(400, 4, generator=generator)
    contrast[:, 0] *= 30
    contrast[:, 1] += torch.randint(2, (400,), generator=generator) * 2 - 1
    pair = (-contrast / 2, contrast / 2)
    assert abs(tw.TPC().fit(pair).direction()[0]) > 0.99
    s = contrast @ tw.BSS().fit(pair).direction()
    assert abs(cosine(s, contrast[:, 1])) > 0.95
    plain = (s[s < 0].var(correction=0) + s[s >= 0].var(correction=0)) / s.var(correction=0)
    assert float(compute_within_mode_variance(s[None])) == pytest.approx(float(plain), rel=1e-4)


def test_mass_mean_is_the_difference_of_means():
    assert cosine(direction(tw.MassMean(layer=2), DATA), TRUE.mean(0) - FALSE.mean(0)) > 0.99999


@pytest.mark.parametrize("rows", [200, 10])
def test_lda_matches_scikit_learn(rows):
    x0, x1 = (x[:rows] - x[:rows].mean(0) for x in (X0, X1))
    reference = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1)
    reference.fit(torch.cat([x0, x1]), np.r_[LABELS[:rows] == 0, LABELS[:rows] == 1])
    actual = tw.LDA().fit((x0, x1), LABELS[:rows]).direction()
    assert cosine(actual, reference.coef_) > 0.9999


def test_logistic_matches_scikit_learn():
    reference = LogisticRegression(class_weight="balanced", tol=1e-8).fit(X1 - X0, LABELS)
    actual = tw.Logistic(layer=2).fit(DATA, LABELS).predict_proba(DATA)
    np.testing.assert_allclose(actual, reference.predict_proba(X1 - X0), atol=5e-3)


@pytest.mark.parametrize("answers", [2, 3])
def test_leace_matches_its_closed_form(answers):
    """Whiten, project out what covaries with the answer, and undo the whitening."""
    x = planted(answers=answers)[0].read(2)
    flat, index = x[0].flatten(0, 1).double(), torch.arange(answers).repeat_interleave(200)
    centred = flat - flat.mean(0)
    variances, axes = torch.linalg.eigh(centred.T @ centred)
    whiten = axes @ variances.rsqrt().diag() @ axes.T
    covarying = whiten @ centred.T @ torch.eye(answers)[index].double()
    projection = covarying @ torch.linalg.pinv(covarying, rtol=1e-8)
    erased = centred - centred @ (whiten.inverse() @ projection @ whiten).T
    ours = normalizers.fit(x, "leace", scale=False)[1]
    torch.testing.assert_close(ours[0].flatten(0, 1).double(), erased, atol=5e-3, rtol=0)
    assert ours.mean(2).abs().max() < 1e-3 < x.mean(2).abs().max()


def test_cluster_norm_removes_a_distractor_that_captures_the_plain_probe():
    data, labels = planted(400)
    x0, x1 = sides(data)
    banana = torch.randint(2, (400, 1), generator=torch.Generator().manual_seed(5)) * 2.0 - 1
    topic, lure = 10 * banana * torch.eye(24)[0], 5 * banana * torch.eye(24)[1]
    pair = (x0 + topic - lure, x1 + topic + lure)
    plain, clustered = (
        tw.TPC(normalize=kind).fit(pair).orient(pair, labels).evaluate(pair, labels)["accuracy"]
        for kind in ("side", "cluster")
    )
    assert plain < 0.65 and clustered > 0.95


def test_calibrated_zero_shot_splits_the_training_rows_at_their_median():
    data = planted(share=0.9)[0]
    assert zero_shot(data).argmax(1).mean() > 0.8
    assert zero_shot(data, calibrated_on=data).argmax(1).mean() == 0.5
