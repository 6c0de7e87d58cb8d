from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import precision_recall_fscore_support

from tellwhy.asking import query_strategies
from tellwhy.asking.annotations import Annotations, LabelSource
from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.documents import Document
from tellwhy.asking.estimation import Audit, compute_wilson_bounds
from tellwhy.asking.run import QuestionRun

NAMES = ["no", "yes"]


def create_population(row_count, share, strength, generator):
    """Labels, and the probabilities of a model that gives yes too often."""
    labels = generator.permutation(np.arange(row_count) < share * row_count).astype(int)
    yes = expit(strength * (2 * labels - 1) + generator.normal(1, 2, row_count))
    return labels, np.c_[1 - yes, yes]


def create_audit(labels, probabilities, sample, sampling_fraction=1.0):
    known = np.full(len(labels), -1)
    known[sample] = labels[sample]
    frame = np.ones(len(labels), bool)
    return Audit(known, frame, sample, probabilities, probabilities.argmax(1), sampling_fraction)


def compute_coverage(intervals, expected):
    low, _, high = np.transpose(intervals)
    return ((low <= expected) & (expected <= high)).mean()


def test_a_large_sample_gives_what_ppi_python_does():
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    labels, probabilities = create_population(400_000, 0.3, 1.5, np.random.default_rng(0))
    arguments = labels[:3000], probabilities[:3000, 1], probabilities[3000:, 1]
    low, share, high = create_audit(labels, probabilities, np.arange(3000)).estimate_shares()[1]
    assert abs(probabilities[:, 1].mean() - 0.3) > 0.1
    assert share == pytest.approx(ppi_mean_pointestimate(*arguments)[0], abs=2e-4)
    assert [low, high] == pytest.approx(np.ravel(ppi_mean_ci(*arguments, alpha=0.05)), abs=5e-4)


@pytest.mark.parametrize("share", [0.03, 0.5])
@pytest.mark.parametrize("strength", [0, 2, 6])
def test_intervals_cover_the_file_and_its_groups_and_a_good_model_narrows_them(share, strength):
    generator = np.random.default_rng(0)
    labels, probabilities = create_population(2000, share, strength, generator)
    samples = [generator.choice(2000, 100, replace=False) for _ in range(400)]
    audits = [create_audit(labels, probabilities, sample) for sample in samples]
    for rows in np.arange(40), np.arange(300), np.arange(2000):
        intervals = np.array([audit.estimate_shares(rows)[1] for audit in audits])
        assert compute_coverage(intervals, labels[rows].mean()) >= 0.93
    plain_widths = np.ptp(compute_wilson_bounds(labels[samples].mean(1), 100), 0)
    assert np.median(np.ptp(intervals, 1) / plain_widths) < (0.75 if strength == 6 else 1.02)


@pytest.mark.parametrize("audit_size", [30, 60])
def test_the_interval_of_a_trial_covers_the_share_of_the_whole_file(audit_size):
    generator, intervals = np.random.default_rng(0), []
    labels, probabilities = create_population(2000, 0.2, 3, generator)
    for _ in range(400):
        rows = generator.choice(2000, 60, replace=False)
        audit = create_audit(labels[rows], probabilities[rows], np.arange(audit_size), 60 / 2000)
        intervals.append(audit.estimate_shares()[1])
    assert compute_coverage(intervals, 0.2) >= 0.93


def test_precision_and_recall_are_those_of_scikit_learn():
    generator, sample = np.random.default_rng(0), np.arange(80)
    labels, probabilities = generator.integers(3, size=200), generator.dirichlet([1, 1, 1], 200)
    estimates = create_audit(labels, probabilities, sample).estimate(["a", "b", "c"])
    predictions = probabilities.argmax(1)[sample]
    precision, recall, *_ = precision_recall_fscore_support(
        labels[sample], predictions, average=None
    )
    assert np.allclose([interval[1] for interval in estimates.precision.values()], precision)
    assert np.allclose([interval[1] for interval in estimates.recall.values()], recall)
    assert estimates.accuracy[1] == (labels[sample] == predictions).mean()


def test_audits_stay_unbiased_among_reviews_and_repeated_texts():
    generator, errors = np.random.default_rng(0), []
    labels, model = create_population(300, 0.3, 1.5, generator)
    rows = np.r_[np.arange(300), [0] * 20, np.arange(200, 280)]
    unused = dict.fromkeys(["results", "teacher_scored", "probe_predictions", "highlights"])
    unused |= dict.fromkeys(["gold_labels", "parts", "initial_probabilities"])
    documents = [Document(str(index), str(index)) for index in range(300)]
    steps = (
        (query_strategies.rank_for_review, LabelSource.REQUESTED),
        (query_strategies.rank_for_audit, LabelSource.AUDITED),
    )
    for _ in range(200):
        dataset = TextDataset(documents, 300, rows, None, generator.permutation(400), None, None)
        annotations = Annotations.create_empty(300, 2)
        state = QuestionRun(model_probabilities=model, annotations=annotations, **unused)
        for rank, source in steps * 2:
            new = np.isin(np.arange(300), rank(dataset, [state])[:40])
            known = np.where(new, labels, annotations.labels)
            sources = np.where(new, source, annotations.sources)
            annotations = annotations.update(known, sources, known >= 0, state.model_probabilities)
            state = replace(state, annotations=annotations)
            learned = np.where(state.training_labels[:, None] < 0, model, np.eye(2)[labels])
            state = replace(state, model_probabilities=learned)
        frame = annotations.sampling_frame[rows]
        estimates = Audit(
            annotations.labels[rows],
            frame,
            annotations.get_audit_rows(dataset),
            annotations.baseline_probabilities[rows],
            state.held_out_answers[rows],
        ).estimate(NAMES)
        expected = labels[rows].mean(), (model.argmax(1) == labels)[rows][frame].mean()
        errors.append(
            np.array([estimates.share["yes"], estimates.accuracy]) - np.c_[list(expected)]
        )
    low, middle, high = np.transpose(errors)
    assert np.abs(middle.mean(1)).max() < 0.008 and ((low < 0) & (high > 0)).mean(1).min() >= 0.93
