from itertools import permutations

import numpy as np
import pytest

from tellwhy.asking.llm.cascade import Cascade
from tellwhy.asking.llm.guarantee import Constraints, SequentialTest
from tellwhy.asking.llm.proxy import ProxyModel

DEFAULT_LEVELS = Constraints(agreement=0.95, recall=0.8, precision=0.8)


def generate_task(text_count, share=0.5, hidden_share=0.0, seed=0):
    """Two clusters. A `hidden_share` of the texts have the answer 1 and look like the answer 0."""
    random = np.random.default_rng(seed)
    labels = (random.random(text_count) < share).astype(int)
    embeddings = random.normal(size=(text_count, 8)) + 1.8 * labels[:, None]
    return embeddings, labels | (random.random(text_count) < hidden_share)


def run_cascade(embeddings, labels, levels=DEFAULT_LEVELS, row_counts=None, **options):
    """The label -1 is a failed request. Returns the result, its answers and the sent texts."""
    sent, outcomes = [], np.vstack([np.eye(2), [0, 0]])[labels]

    def submit(indices):
        sent.extend(indices.tolist())
        return lambda: [outcomes[indices]]

    row_counts = np.ones(len(labels), int) if row_counts is None else row_counts
    local = [np.full((len(labels), 2), 0.5)]
    result = Cascade(embeddings, local, row_counts, levels, 0.95, **options).run(submit)
    return result, result.probabilities[0].argmax(1), sent


def test_the_incremental_proxy_is_ridge_regression_with_leave_one_out_scores():
    embeddings, labels = generate_task(40)
    local, targets = np.random.default_rng(0).dirichlet([1, 1], 40), np.eye(2)[labels]
    proxy = ProxyModel(embeddings, [local])
    for indices in np.split(np.arange(30), 3):
        proxy.update(indices, [targets[indices]])
    centred = embeddings - embeddings.mean(0)
    features = np.c_[centred / np.linalg.norm(centred, axis=1, keepdims=True), np.ones(40)]
    for index, scores in enumerate(proxy.compute_scores()):
        others = np.setdiff1d(np.arange(30), index)
        x, y = features[others], (targets - 0.2 * local)[others]
        weights = np.linalg.solve(x.T @ x + np.eye(9), x.T @ y)
        assert scores == pytest.approx(0.2 * local[index] + features[index] @ weights, abs=1e-4)


def test_losses_are_within_their_limits_exactly_when_the_levels_are_met():
    random, levels, seen = np.random.default_rng(0), Constraints(0.701, 0.601, 0.751), set()
    for _ in range(200):
        predicted = random.integers(3, size=60)
        actual = np.where(random.random(60) < 0.6, predicted, random.integers(-1, 3, size=60))
        predictions, outcomes = np.eye(3)[predicted], np.vstack([np.eye(3), np.zeros(3)])[actual]
        losses = levels.compute_losses([predictions], [outcomes])
        assert (losses <= levels.compute_max_losses([predictions]) + 1e-9).all()
        correct = (predictions * outcomes).sum(0)
        expected = np.r_[
            correct.sum() / outcomes.sum() >= 0.701,
            correct / outcomes.sum(0) >= 0.601,
            correct / predictions[actual >= 0].sum(0) >= 0.751,
        ]
        assert ((losses.sum(0) <= levels.compute_limits([predictions.sum(0)])) == expected).all()
        seen.add(tuple(expected))
    assert len(seen) > 10


def test_the_wealth_is_a_martingale_with_duplicates_and_a_targeted_request():
    losses, row_counts = np.array([1, 0, 0.25, 0, 1, 0]), np.array([3, 1, 2, 5, 1, 4])
    expected_wealth = 0.0
    for first, third in permutations(range(6), 2):
        if (second := (first + 1) % 6) == third:
            continue
        sent = np.array([first, second, third])
        unsent = np.setdiff1d(np.arange(6), sent)
        unsent_count = row_counts[unsent].sum()
        probability = (
            row_counts[first] / 16 * row_counts[third] / (unsent_count + row_counts[third])
        )
        bets = np.array([[0.6], [0], [0.9 - losses[first] / 2]])
        test = SequentialTest(losses[sent, None], bets, row_counts[sent], unsent_count, np.inf)
        log_wealth = test.compute_log_wealth(row_counts[unsent] @ losses[unsent])
        expected_wealth += probability * np.exp(log_wealth[0])
    assert expected_wealth == pytest.approx(1)


def test_an_easy_task_takes_few_requests_and_the_same_ones_each_time():
    embeddings, labels = generate_task(3000)
    result, answers, sent = run_cascade(embeddings, labels)
    assert len(sent) == len(set(sent)) < 300
    assert (answers == labels).mean() >= result.agreement_bounds[0] >= 0.95
    assert result.passed[0].all() and result.is_answered.sum() == len(sent)
    assert run_cascade(embeddings, labels)[2] == sent


def test_agreement_holds_when_the_proxy_is_confidently_wrong():
    embeddings, labels = generate_task(600, hidden_share=0.14)
    levels = Constraints(0.95, 0, 0)
    runs = [run_cascade(embeddings, labels, levels, seed=seed) for seed in range(20)]
    assert sum((answers == labels).mean() < 0.95 for _, answers, _ in runs) <= 1


def test_a_rare_answer_needs_its_own_guarantee():
    embeddings, labels = generate_task(1500, share=0.02, hidden_share=0.02)
    recalls = [
        run_cascade(embeddings, labels, levels)[1][labels == 1].mean()
        for levels in (Constraints(0.95, 0, 0), DEFAULT_LEVELS)
    ]
    assert recalls[0] < 0.8 <= recalls[1]


def test_an_answer_that_never_occurs_does_not_send_every_text():
    assert len(run_cascade(*generate_task(5000, share=0))[2]) < 1500


def test_the_guarantee_is_of_rows_and_not_of_distinct_texts():
    embeddings, labels = generate_task(1000)
    labels[500] = 1 - labels[500]
    row_counts = np.where(np.arange(1000) == 500, 200, 1)
    assert 500 in run_cascade(embeddings, labels, row_counts=row_counts)[2]


@pytest.mark.parametrize("budget", [1, 20, 150])
def test_a_budget_is_kept_and_the_result_says_what_was_reached(budget):
    embeddings, labels = generate_task(1000, hidden_share=0.3)
    result, answers, sent = run_cascade(embeddings, labels, budget=budget)
    assert len(sent) == budget and not result.passed[0][0]
    minimum_bound = 0.5 if budget == 150 else 0
    assert minimum_bound < result.agreement_bounds[0] <= (answers == labels).mean()


def test_a_failed_request_gets_the_proxys_answer():
    embeddings, labels = generate_task(500)
    result, answers, sent = run_cascade(embeddings, np.where(np.arange(500) % 4, labels, -1))
    failed = [index for index in sent if index % 4 == 0]
    assert failed and not result.is_answered[failed].any()
    assert (answers == labels)[failed].mean() > 0.8


@pytest.mark.parametrize(("text_count", "agreement"), [(1, 0.95), (30, 0.95), (200, 1.0)])
def test_every_text_is_sent_if_there_are_few_or_agreement_is_1(text_count, agreement):
    result, _, sent = run_cascade(*generate_task(text_count), Constraints(agreement, 0.8, 0.8))
    assert sorted(sent) == list(range(text_count)) and result.passed[0].all()
