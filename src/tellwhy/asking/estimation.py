"""What an audit, a random sample of labelled rows, says of the whole file."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tellwhy.asking.results import Estimates, Interval
from tellwhy.core.labels import MISSING

Z_95 = 1.959964
# Half a pseudo-row for each pairing of label and prediction. A sample often holds no error on a
# rare answer, and its variance alone would then claim that there is none.
_PSEUDO_LABELS, _PSEUDO_PREDICTIONS = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])[..., None]
_PSEUDO_WEIGHT = 0.5


@dataclass(frozen=True)
class Audit:
    """Arrays are over the run's rows, and an answer is its index, or -1 for none."""

    labels: np.ndarray
    """Every label that a person gave, whatever its source."""
    frame_mask: np.ndarray
    """The rows that the sample was drawn from. Any other is labelled or has no answer."""
    sample_indices: np.ndarray
    """A sampled row without a label was left blank, and the intervals allow it any answer."""
    probabilities: np.ndarray
    """[row, answer], from a model that saw no label of the frame."""
    predictions: np.ndarray
    """Each row's answer from a model that had not seen its label."""
    sampling_fraction: float = 1.0
    """Under 1 if the run's rows are themselves a random sample of the file's."""

    def estimate(self, answer_names: list[str]) -> Estimates:
        labels, predictions = (v[self.sample_indices] for v in (self.labels, self.predictions))
        blank, precision, recall = labels == MISSING, {}, {}
        for answer, name in enumerate(answer_names):
            actual, predicted = labels == answer, predictions == answer
            hits, possible_hits = actual & predicted, blank & predicted
            precision[name] = _estimate_rate(hits, predicted & ~blank, possible_hits, possible_hits)
            recall[name] = _estimate_rate(hits, actual, blank & ~predicted, possible_hits)
        accuracy = _estimate_rate(labels == predictions, ~blank, blank, blank)
        assert accuracy
        shares = dict(zip(answer_names, self.estimate_shares(), strict=True))
        return Estimates(share=shares, accuracy=accuracy, precision=precision, recall=recall)

    def estimate_shares(self, group_rows: np.ndarray | None = None) -> list[Interval]:
        """Each answer's share among the rows, or a group's, that have an answer or a label."""
        rows = np.arange(len(self.labels)) if group_rows is None else group_rows
        answer_count, labels, in_frame = (
            self.probabilities.shape[1],
            self.labels[rows],
            self.frame_mask[rows],
        )
        labelled = labels != MISSING
        if not (row_count := (in_frame | labelled).sum()):
            return [[0.0, 0.0, 1.0]] * answer_count
        known, outside_frame = (
            np.bincount(labels[mask], minlength=answer_count)
            for mask in (labelled, labelled & ~in_frame)
        )
        counts = self._estimate_frame_shares(rows[in_frame]) * in_frame.sum() + outside_frame
        low, share, high = counts.clip(known, known + (in_frame & ~labelled).sum()) / row_count
        if self.sampling_fraction < 1:
            outer = compute_wilson_bounds(share, row_count / (1 - self.sampling_fraction))
            low = (share - np.hypot(share - low, share - outer[0])).clip(0)
            high = (share + np.hypot(high - share, outer[1] - share)).clip(max=1)
        return np.c_[low, share, high].tolist()

    def _estimate_frame_shares(self, frame_rows: np.ndarray) -> np.ndarray:
        """[low, estimate, high] by answer, by PPI++ (Angelopoulos et al., 2023).

        The interval is Wilson's, for as many plain labels as would have the same variance.
        """
        frame_size, sample = len(frame_rows), np.intersect1d(self.sample_indices, frame_rows)
        model_share = self.probabilities[frame_rows].sum(0, dtype=float) / max(frame_size, 1)
        blank = self.labels[sample] == MISSING
        if blank.all():
            return np.stack([0 * model_share, model_share, 0 * model_share + 1])
        actual, predicted = self._encode_one_hot(sample), self.probabilities[sample].astype(float)

        def correct_mean(labels: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
            residuals = labels - self._model_weight * (predicted - model_share)
            return residuals[rows].mean(0).clip(0, 1)

        def compute_bounds(labels: np.ndarray) -> np.ndarray:
            share = correct_mean(labels, slice(None))
            if len(sample) == frame_size:
                return np.stack([share, share])
            weights = np.r_[np.ones(len(sample)), [_PSEUDO_WEIGHT] * len(_PSEUDO_LABELS)]
            y = np.r_[labels, _PSEUDO_LABELS.repeat(len(share), 1)]
            f = np.r_[predicted, _PSEUDO_PREDICTIONS.repeat(len(share), 1)]
            plain, assisted = (
                weights @ (values - np.average(values, 0, weights)) ** 2
                for values in (y, y - self._model_weight * f)
            )
            size = len(sample) * plain / assisted / (1 - len(sample) / frame_size)
            return compute_wilson_bounds(share, size)

        share = correct_mean(actual, ~blank)
        low, high = compute_bounds(actual)[0], compute_bounds(actual | blank[:, None])[1]
        return np.stack([np.minimum(low, share), share, np.maximum(high, share)])

    @cached_property
    def _model_weight(self) -> np.ndarray:
        """PPI++'s lambda for each answer. A group's few rows would overfit one of their own."""
        sample = self.sample_indices[self.labels[self.sample_indices] != MISSING]
        predicted = self.probabilities[sample].astype(float)
        predicted -= predicted.mean(0)
        covariance = (self._encode_one_hot(sample) * predicted).mean(0)
        return (covariance / (predicted.var(0) + 1e-12)).clip(0, 1)

    def _encode_one_hot(self, indices: np.ndarray) -> np.ndarray:
        return self.labels[indices, None] == np.arange(self.probabilities.shape[1])


def compute_wilson_bounds(
    share: np.ndarray | float, sample_size: np.ndarray | float, z: np.ndarray | float = Z_95
) -> np.ndarray:
    """[low, high] of Wilson's score interval, elementwise."""
    spread = z**2 / np.asarray(sample_size)
    half_width = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return ((share + spread / 2 + np.stack([-half_width, half_width])) / (1 + spread)).clip(0, 1)


def _estimate_rate(
    hits: np.ndarray, trials: np.ndarray, possible_misses: np.ndarray, possible_hits: np.ndarray
) -> Interval | None:
    """The masks of possible misses and hits are rows left blank, which widen the interval."""
    if not trials.any():
        return None
    hit_count, trial_count = int(hits.sum()), int(trials.sum())
    worst, best = trial_count + possible_misses.sum(), trial_count + possible_hits.sum()
    low = compute_wilson_bounds(hit_count / worst, worst)[0]
    high = compute_wilson_bounds((hit_count + possible_hits.sum()) / best, best)[1]
    rate = hit_count / trial_count
    return [min(float(low), rate), rate, max(float(high), rate)]
