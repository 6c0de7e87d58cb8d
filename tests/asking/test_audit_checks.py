import numpy as np
import pytest
from sklearn.metrics import f1_score

from tellwhy.asking.audit_checks import run_audit_checks
from tellwhy.asking.estimation import Audit
from tellwhy.asking.f1_intervals import MacroF1, compute_difference_interval, count_confusions


def draw_pairs(confusion, row_count, generator):
    """Labels and predictions, from the probabilities [label, prediction]."""
    cells = generator.choice(np.size(confusion), row_count, p=np.ravel(confusion))
    return np.divmod(cells, len(confusion))


def judge(labels, predictions, sample_size):
    known = np.where(np.arange(len(labels)) < sample_size, labels, -1)
    probabilities, frame = np.eye(2)[predictions], np.ones(len(labels), bool)
    audit = Audit(known, frame, np.arange(sample_size), probabilities, predictions)
    return run_audit_checks(audit, audit.estimate(["no", "yes"]))


def test_a_model_under_the_bar_rarely_passes_however_often_the_audit_is_extended():
    confusion, generator = [[0.545, 0.095], [0.095, 0.265]], np.random.default_rng(0)
    assert 0.79 < MacroF1(np.array(confusion)).value < 0.8
    passed = []
    for _ in range(80):
        pairs = draw_pairs(confusion, 500, generator)
        passed.append(any(judge(*pairs, n).level == "reliable" for n in range(30, 400, 20)))
    assert np.mean(passed) <= 0.05


def test_a_good_model_is_unverified_until_the_audit_is_large_enough():
    pairs = draw_pairs([[0.6, 0.04], [0.04, 0.32]], 1000, np.random.default_rng(0))
    levels = [judge(*pairs, size).level for size in (10, 35, 300)]
    assert levels == ["doubtful", "unverified", "reliable"]


@pytest.mark.parametrize("sample_size", [30, 100, 500])
def test_a_model_that_misses_a_rare_answer_is_never_reliable(sample_size):
    generator = np.random.default_rng(0)
    for _ in range(30):
        pairs = draw_pairs([[0.98, 0], [0.02, 0]], 1000, generator)
        assert judge(*pairs, sample_size).level != "reliable"


def test_an_answer_without_audited_rows_is_named():
    verdict = judge(np.zeros(500, int), np.zeros(500, int), 100)
    assert verdict.level == "unverified" and "too few rows of 'yes'" in verdict.reasons[0]


def test_an_accuracy_near_one_is_not_rounded_to_it():
    labels = np.arange(600) % 2
    assert "99.8% of the answers right" in judge(labels, np.r_[1, labels[1:]], 500).reasons[0]


@pytest.mark.parametrize(
    "confusion",
    [[[0.85, 0.05], [0.03, 0.07]], [[0.49, 0.01], [0.01, 0.49]], np.eye(4) * 0.17 + 0.02],
)
def test_macro_f1_is_that_of_scikit_learn_and_its_interval_covers(confusion):
    generator, expected = np.random.default_rng(0), MacroF1(np.array(confusion)).value
    samples = [draw_pairs(confusion, 60, generator) for _ in range(500)]
    scores = [MacroF1(count_confusions(*pairs, len(confusion))) for pairs in samples]
    assert scores[0].value == pytest.approx(f1_score(*samples[0], average="macro"))
    low, high = np.transpose([score.compute_bounds() for score in scores])
    assert ((low <= expected) & (expected <= high)).mean() >= 0.93


@pytest.mark.parametrize(("row_count", "error_rates"), [(20, (0.05, 0.1)), (80, (0.1, 0.3))])
def test_the_interval_of_a_paired_difference_covers(row_count, error_rates):
    def draw_sample(size):
        labels, difficulty = (generator.random(size) < 0.3).astype(int), generator.random(size)
        other = np.where(generator.random(size) < 0.6, difficulty, generator.random(size))
        return labels, labels ^ (difficulty < error_rates[0]), labels ^ (other < error_rates[1])

    generator = np.random.default_rng(0)
    expected = compute_difference_interval(*draw_sample(200_000), 2)[1]
    intervals = [compute_difference_interval(*draw_sample(row_count), 2) for _ in range(400)]
    assert np.mean([low <= expected <= high for low, _, high in intervals]) >= 0.93
