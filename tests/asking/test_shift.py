import numpy as np
import pytest
from scipy.special import softmax

from tellwhy.asking.correction import to_logits
from tellwhy.asking.shift import LabelShift, NoveltyDetector, check_novelty


def draw_probabilities(shares, source_shares, sharpness, generator, row_count=1500):
    """From a model that is calibrated for `source_shares` if `sharpness` is 1."""
    labels = generator.choice(len(shares), row_count, p=shares)
    features = 1.6 * np.eye(len(shares))[labels] + generator.normal(size=(row_count, len(shares)))
    return softmax(sharpness * (1.6 * features + np.log(source_shares)), 1)


@pytest.mark.parametrize("sharpness", [0.6, 1, 1.6])
@pytest.mark.parametrize(
    ("source_shares", "shares"),
    [
        ([0.64, 0.36], [0.95, 0.05]),
        ([0.64, 0.36], [0.2, 0.8]),
        ([0.64, 0.36], [0.64, 0.36]),
        ([0.4, 0.3, 0.3], [0.1, 0.1, 0.8]),
    ],
)
def test_counts_follow_a_changed_balance_even_if_miscalibrated(source_shares, shares, sharpness):
    generator = np.random.default_rng(0)
    source = draw_probabilities(source_shares, source_shares, sharpness, generator)
    target = draw_probabilities(shares, source_shares, sharpness, generator)
    bias = LabelShift(source, np.array(source_shares)).fit_bias(target)
    corrected = np.bincount((to_logits(target) + bias).argmax(1)) / len(target)
    assert corrected == pytest.approx(shares, abs=0.04)


def test_a_few_rows_are_not_corrected():
    source = draw_probabilities([0.5, 0.5], [0.5, 0.5], 1, np.random.default_rng(0))
    assert not LabelShift(source, np.array([0.9, 0.1])).fit_bias(source[:10]).any()


def test_only_texts_from_other_clusters_are_novel():
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(20, 1, 64)) + 5

    def draw_embeddings(clusters):
        return centres[generator.choice(clusters, 200)] + generator.normal(size=(200, 1, 64))

    detector = NoveltyDetector(draw_embeddings(range(10)), np.arange(200))
    counts = [detector.count_novel(draw_embeddings(c)) for c in (range(3), range(5, 15))]
    assert [check_novelty(count / 200, 200).status for count in counts] == ["pass", "doubt"]
