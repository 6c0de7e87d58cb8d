"""Agreement, recall and precision as limits on a total loss, and a sequential test of each limit.

The test bets against a limit on each randomly drawn text, as in Waudby-Smith and Ramdas,
"Estimating means of bounded random variables by betting" (2024). By Ville's inequality the wealth
reaches 1 / (1 - confidence) with probability at most 1 - confidence if the limit is exceeded,
however often it is looked at, and whichever texts are sent between the draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

MIN_ANSWER_SHARE = 0.01
"""A rarer answer is allowed the errors of one this common. Recall of an answer that never occurs
could otherwise be shown only by sending nearly every text."""


@dataclass(frozen=True)
class Constraints:
    """Each question has a column for agreement, and for each answer's recall and precision.

    A prediction or an outcome is a [text, answer] array for each question. An outcome is the LLM's
    answer, one-hot, or its probabilities, or zeros if the LLM gave no answer.
    """

    agreement: float
    recall: float
    precision: float

    def count_columns(self, answer_count: int) -> int:
        return 1 + answer_count * (bool(self.recall) + bool(self.precision))

    def compute_losses(
        self, predictions: Sequence[np.ndarray], outcomes: Sequence[np.ndarray]
    ) -> np.ndarray:
        """[text, constraint], from 0 to 1. A text without an outcome gives back its allowance."""
        columns = []
        for predicted, outcome in zip(predictions, outcomes, strict=True):
            correct = predicted * outcome
            failed = 1 - outcome.sum(1, keepdims=True)
            columns.append(1 - correct.sum(1, keepdims=True) - self.agreement * failed)
            if self.recall:
                columns.append(outcome - correct + (1 / self.recall - 1) * (predicted - correct))
            if self.precision:
                columns.append(predicted - correct - self.precision * failed * predicted)
        return np.hstack(columns).clip(0, 1)

    def compute_max_losses(self, predictions: Sequence[np.ndarray]) -> np.ndarray:
        """[text, constraint]: the loss of the worst outcome."""
        columns = []
        for predicted in predictions:
            columns.append(np.ones((len(predicted), 1)))
            if self.recall:
                columns.append(1 - predicted + (1 / self.recall - 1) * predicted)
            if self.precision:
                columns.append(predicted)
        return np.hstack(columns)

    def compute_limits(self, answer_counts: Sequence[np.ndarray]) -> np.ndarray:
        """The total loss that each constraint allows, from the rows that get each answer."""
        columns = []
        for counts in answer_counts:
            columns.append([(1 - self.agreement) * counts.sum()])
            counts = np.maximum(counts, MIN_ANSWER_SHARE * counts.sum())
            if self.recall:
                columns.append((1 / self.recall - 1) * counts)
            if self.precision:
                columns.append((1 - self.precision) * counts)
        return np.hstack(columns)


@dataclass(frozen=True)
class SequentialTest:
    """The evidence about the total loss of the unsent rows, from the sent texts in their order."""

    losses: np.ndarray
    """[sent text, constraint]"""
    bets: np.ndarray
    """[sent text, constraint], from 0 to below 1. A bet is 0 unless the text was drawn at random
    from all that were then unsent, in proportion to its rows, and with the predictions frozen."""
    row_counts: np.ndarray
    unsent_row_count: int
    max_unsent_losses: np.ndarray

    def compute_log_wealth(self, limits: np.ndarray | float) -> np.ndarray:
        # If the unsent rows had exactly the limit, these would be the totals just before each draw.
        total_losses = limits + np.cumsum((self.row_counts[:, None] * self.losses)[::-1], 0)[::-1]
        total_rows = self.unsent_row_count + np.cumsum(self.row_counts[::-1])[::-1]
        return np.log1p(self.bets * (total_losses / total_rows[:, None] - self.losses)).sum(0)

    def compute_evidence(self, limits: np.ndarray | float) -> np.ndarray:
        """The log wealth, or infinity where the unsent rows cannot exceed the limit."""
        return np.where(self.max_unsent_losses <= limits, np.inf, self.compute_log_wealth(limits))

    def compute_upper_bound(self, column: int, required_evidence: float) -> float:
        """The lowest limit that one constraint's test passes."""

        def compute_surplus(limit: float) -> float:
            return min(self.compute_evidence(limit)[column] - required_evidence, 1)

        if compute_surplus(0) >= 0:
            return 0
        return optimize.bisect(compute_surplus, 0, self.unsent_row_count, xtol=1e-3)
