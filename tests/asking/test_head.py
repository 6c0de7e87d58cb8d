import numpy as np
import pytest

from tellwhy.asking.embedder import normalize_vectors
from tellwhy.asking.head import RidgeHead


def clusters(truth, answers, seed, noise=0.12):
    centres = normalize_vectors(np.random.default_rng(0).normal(size=(answers, 2, 32)))
    spread = noise * np.random.default_rng(seed).normal(size=(len(truth), 2, 32))
    return normalize_vectors(centres[truth] + spread), centres[None]


def test_a_rare_answer_is_still_given():
    truth = (np.arange(400) < 10).astype(int)
    rows, answers = clusters(truth, 2, seed=1, noise=0.3)
    fitted, held_out = RidgeHead.fit(rows, np.eye(2)[truth], np.arange(400), answers)
    new = fitted.predict_proba(clusters(truth, 2, seed=2, noise=0.3)[0]).argmax(1)
    assert new[:10].sum() >= 8 and new[10:].sum() <= 2
    assert held_out[:, 1].sum() == pytest.approx(10, abs=1)


def test_the_boundary_between_separable_answers_lies_midway():
    labels = np.arange(200) % 10 == 0
    centres = np.array([[[1.0, 0, 0]], [[0, 1.0, 0]]])
    noise = np.random.default_rng(0).normal(0, 0.01, (200, 1, 3))
    embeddings, targets = centres[labels * 1] + noise, np.eye(2)[labels * 1]
    fitted, _ = RidgeHead.fit(embeddings, targets, np.arange(200), centres[None])
    between = np.array([(1 - share) * centres[0] + share * centres[1] for share in (0.3, 0.8)])
    assert fitted.predict_proba(between).argmax(1).tolist() == [0, 1]


def test_each_of_many_answers_lives_even_one_that_no_row_was_given():
    truth = np.arange(195) % 39
    rows, answers = clusters(truth, 40, seed=1)
    fitted, _ = RidgeHead.fit(rows, np.eye(40)[truth], np.arange(195), answers)
    assert fitted.predict_proba(answers[0]).argmax(1).tolist() == list(range(40))
