"""Which texts to send to the LLM, and when the proxy's answers to the rest are good enough.

The likeliest errors are sent first, and train the proxy. Its predictions are then frozen, and
tested on random draws. Each batch is chosen while the one before it is in flight, from the replies
to earlier ones alone, so the same seed and replies give the same requests at any concurrency.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tellwhy.asking.llm.guarantee import Constraints, SequentialTest
from tellwhy.asking.llm.planning import Plan, compute_estimation_bets, plan_requests
from tellwhy.asking.llm.proxy import ProxyModel

_MIN_BATCH_SIZE, _MAX_BATCH_SIZE, _BATCH_GROWTH = 16, 512, 1 / 12
_PRIOR_LOSS = 2.0
"""How much loss the draws must show to outweigh the proxy's own estimate of its errors."""
_TEST_SHARE_OF_BUDGET, _MAX_TEST_RESERVE = 0.2, 200

type Submit = Callable[[np.ndarray], Callable[[], list[np.ndarray]]]
"""Starts the requests for some texts, and returns a function that waits for them. That gives the
LLM's probabilities, [text, answer] for each question, with zeros where it gave no answer."""


@dataclass(frozen=True)
class CascadeResult:
    """Each list has an entry for each question."""

    probabilities: list[np.ndarray]
    """[text, answer]: the LLM's where it answered, and otherwise the proxy's."""
    is_answered: np.ndarray
    passed: list[np.ndarray]
    """Which of the constraints were shown to hold. All were, unless the budget ran out."""
    agreement_bounds: list[float]
    """Lower confidence bounds of the share of rows whose answer does not differ from the LLM's."""


class Cascade:
    def __init__(
        self,
        embeddings: np.ndarray,
        local_probabilities: Sequence[np.ndarray],
        row_counts: np.ndarray,
        constraints: Constraints,
        confidence: float,
        budget: int | None = None,
        seed: int = 0,
    ) -> None:
        """The arrays have a row for each distinct text. `row_counts` is how many rows have it."""
        self._proxy = ProxyModel(embeddings, local_probabilities)
        self._row_counts, self._constraints = row_counts, constraints
        self._required_evidence = -np.log1p(-confidence)
        self._budget = min(budget or len(row_counts), len(row_counts))
        self._random = np.random.default_rng(seed)
        self._frozen_probabilities: list[np.ndarray] = []
        self._llm_probabilities = [np.zeros(p.shape) for p in local_probabilities]
        self._is_submitted = np.zeros(len(row_counts), bool)
        self._replied_indices = np.zeros(0, int)
        self._pending: deque[tuple[np.ndarray, Callable[[], list[np.ndarray]]]] = deque()
        self._column_counts = [constraints.count_columns(p.shape[1]) for p in local_probabilities]
        self._bets = np.zeros((len(row_counts), sum(self._column_counts)))

    def run(self, submit: Submit) -> CascadeResult:
        """Text 0 is sent first, so the caller may have used it to check the connection."""

        def start_batch(indices: np.ndarray) -> None:
            if len(indices := indices[: self._budget - self._is_submitted.sum()]):
                self._is_submitted[indices] = True
                self._pending.append((indices, submit(indices)))

        initial = np.r_[0, 1 + self._random.permutation(len(self._row_counts) - 1)]
        start_batch(initial[:_MIN_BATCH_SIZE])
        start_batch(initial[_MIN_BATCH_SIZE : 2 * _MIN_BATCH_SIZE])
        while self._pending:
            self._receive_batch()
            state = self._evaluate()
            if (state.missing_evidence <= 0).all():
                break
            plan, mean_losses = self._plan(state)
            for _ in range(2 - len(self._pending)):
                start_batch(self._select_batch(state, plan, mean_losses))
        while self._pending:  # these replies only correct answers, so what has passed stays true
            self._receive_batch()
        return self._build_result(state)

    def _receive_batch(self) -> None:
        indices, wait = self._pending.popleft()
        replies = wait()
        for probabilities, reply in zip(self._llm_probabilities, replies, strict=True):
            probabilities[indices] = reply
        self._replied_indices = np.r_[self._replied_indices, indices]
        if (is_answered := replies[0].any(1)).any():
            self._proxy.update(indices[is_answered], _select(replies, is_answered))

    def _evaluate(self) -> _State:
        probabilities, replied = self._proxy.predict_proba(), self._replied_indices
        unsent = np.setdiff1d(np.arange(len(self._row_counts)), replied, assume_unique=True)
        predictions = _to_one_hot(self._frozen_probabilities or probabilities)
        outcomes = _to_one_hot(_select(self._llm_probabilities, replied))
        unsent_counts, unsent_predictions = self._row_counts[unsent], _select(predictions, unsent)
        answer_counts = [
            unsent_counts @ predicted + self._row_counts[replied] @ outcome
            for predicted, outcome in zip(unsent_predictions, outcomes, strict=True)
        ]
        test = SequentialTest(
            self._constraints.compute_losses(_select(predictions, replied), outcomes),
            self._bets[replied],
            self._row_counts[replied],
            unsent_counts.sum(),
            unsent_counts @ self._constraints.compute_max_losses(unsent_predictions),
        )
        limits = self._constraints.compute_limits(answer_counts)
        missing_evidence = self._required_evidence - test.compute_evidence(limits)
        row_count = answer_counts[0].sum()
        return _State(probabilities, predictions, unsent, row_count, test, limits, missing_evidence)

    def _plan(self, state: _State) -> tuple[Plan, np.ndarray]:
        """Also returns the expected losses of an unsent row."""
        test, limits = state.test, state.limits
        losses = self._constraints.compute_losses(state.predictions, state.probabilities)
        is_drawn = test.bets.any(1)
        observed, expected = test.losses[is_drawn], losses[self._replied_indices[is_drawn]]
        scale = (_PRIOR_LOSS + observed.sum(0)) / (_PRIOR_LOSS + expected.sum(0))
        losses = (scale * losses * self._row_counts[:, None])[state.unsent_indices]
        slopes = test.compute_log_wealth(limits + 1) - test.compute_log_wealth(limits)
        plan = plan_requests(losses, limits, state.missing_evidence, slopes)
        return plan, losses.sum(0) / test.unsent_row_count

    def _select_batch(self, state: _State, plan: Plan, mean_losses: np.ndarray) -> np.ndarray:
        pending = np.concatenate([np.zeros(0, int), *(indices for indices, _ in self._pending)])
        planned_count = plan.targeted_count + plan.random_count - len(pending)
        available_count = self._budget - self._is_submitted.sum()
        if not available_count or (planned_count <= 0 and len(pending)):
            return pending[:0]
        size = min(int(_BATCH_GROWTH * len(self._replied_indices)), planned_count // 2)
        size = min(max(size, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        targeted_count = plan.targeted_count - (~self._bets[pending].any(1)).sum()
        is_targeted, bets = targeted_count > size // 2 or not plan.random_count, plan.bets
        # The plan does not count on training, so the proxy is frozen only when no more is due.
        is_targeted |= not self._frozen_probabilities and plan.targeted_count > 0
        if planned_count > available_count and self._budget < len(self._row_counts):
            # The levels are out of reach. The end of the budget measures what was reached.
            reserve = int(min(_TEST_SHARE_OF_BUDGET * self._budget, _MAX_TEST_RESERVE))
            if available_count > reserve:
                size = min(size, available_count - reserve)
            else:
                bets = compute_estimation_bets(reserve * mean_losses, self._required_evidence)
                is_targeted = False
        if is_targeted:
            order = state.unsent_indices[np.argsort(-plan.priorities, kind="stable")]
            return order[~self._is_submitted[order]][:size]
        self._frozen_probabilities = self._frozen_probabilities or state.probabilities
        # Sorting exponential times draws without replacement, in proportion to the rows.
        candidates = np.flatnonzero(~self._is_submitted)
        times = self._random.exponential(1 / self._row_counts[candidates])
        indices = candidates[np.argsort(times)[: min(size, available_count)]]
        self._bets[indices] = bets
        return indices

    def _build_result(self, state: _State) -> CascadeResult:
        is_answered = self._llm_probabilities[0].any(1)
        proxy_probabilities = self._frozen_probabilities or state.probabilities
        pairs = zip(self._llm_probabilities, proxy_probabilities, strict=True)
        starts = np.cumsum([0, *self._column_counts[:-1]])
        bounds = [state.test.compute_upper_bound(n, self._required_evidence) for n in starts]
        return CascadeResult(
            [np.where(is_answered[:, None], llm, proxy) for llm, proxy in pairs],
            is_answered,
            np.split(state.missing_evidence <= 0, starts[1:]),
            [1 - bound / max(state.row_count, 1) for bound in bounds],
        )


@dataclass(frozen=True)
class _State:
    """After the replies so far. A text in flight counts as unsent."""

    probabilities: list[np.ndarray]
    """The latest proxy's."""
    predictions: list[np.ndarray]
    """One-hot, of the frozen proxy if there is one."""
    unsent_indices: np.ndarray
    row_count: int
    """Without the rows that the LLM failed to answer."""
    test: SequentialTest
    limits: np.ndarray
    missing_evidence: np.ndarray


def _select(arrays: Sequence[np.ndarray], indices: np.ndarray) -> list[np.ndarray]:
    return [array[indices] for array in arrays]


def _to_one_hot(probabilities: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A row of zeros stays zeros."""
    return [np.eye(p.shape[1])[p.argmax(1)] * p.any(1, keepdims=True) for p in probabilities]
