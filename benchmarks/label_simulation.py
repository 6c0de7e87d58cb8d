"""A task's gold labels stand in for a person, on the scores that a run of `ask` has saved."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tellwhy.asking.annotations import compute_selection_weight
from tellwhy.asking.audit_checks import run_audit_checks
from tellwhy.asking.correction import CorrectionFitter, TrainingSet
from tellwhy.asking.estimation import Audit, compute_wilson_bounds
from tellwhy.asking.f1_intervals import MacroF1, count_confusions
from tellwhy.modeling.predictions import argsort_by_margin

AUDIT_SIZE, GROUP_COUNT = 100, 5


def select_balanced(labels, _):
    per_answer = max(20 // (labels.max() + 1), 1)
    return np.concatenate([np.flatnonzero(labels == n)[:per_answer] for n in np.unique(labels)])


SELECTIONS = {
    "10 mistakes": lambda _, is_wrong: np.flatnonzero(is_wrong)[:10],
    "20 mistakes": lambda _, is_wrong: np.flatnonzero(is_wrong)[:20],
    "all mistakes": lambda _, is_wrong: np.flatnonzero(is_wrong),
    "15 mistakes and 5 confirmations": lambda _, is_wrong: np.r_[
        np.flatnonzero(is_wrong)[:15], np.flatnonzero(~is_wrong)[:5]
    ],
    "20 of one answer": lambda labels, _: np.flatnonzero(labels == 1)[:20],
    "20, equally many of each answer": select_balanced,
    "20 at random": lambda *_: np.arange(20),
    "100 at random": lambda *_: np.arange(100),
}
"""From the shuffled rows' labels and a mask of the mistakes, to the rows that a user labels."""


@dataclass(frozen=True)
class Simulation:
    name: str
    labels: np.ndarray
    initial: np.ndarray
    embeddings: np.ndarray

    @cached_property
    def fitter(self):
        return CorrectionFitter(self.initial, self.embeddings)

    def compute_f1(self, probabilities, excluded=()):
        rows = np.setdiff1d(np.arange(len(self.labels)), excluded)
        answers, answer_count = probabilities[rows].argmax(1), probabilities.shape[1]
        return MacroF1(count_confusions(self.labels[rows], answers, answer_count)).value

    def fit(self, rows, self_selected=False):
        """The probabilities after `learn`."""
        labels, agrees = self.labels[rows], self.initial[rows].argmax(1) == self.labels[rows]
        weights = np.full(len(rows), compute_selection_weight(agrees) if self_selected else 1.0)
        if not weights.any():
            return self.initial
        mask = np.full(len(rows), self_selected)
        training_set = TrainingSet(self.initial[rows], self.embeddings[rows], labels, weights, mask)
        return self.fitter.fit(training_set).predict_proba(self.initial, self.embeddings)

    def review(self, batch_sizes, allowed):
        """The labelled rows and the probabilities after each batch."""
        rows, probabilities = np.zeros(0, int), self.initial
        for size in batch_sizes:
            candidates = np.setdiff1d(np.flatnonzero(allowed), rows)
            rows = np.r_[rows, candidates[argsort_by_margin(probabilities[candidates])[:size]]]
            yield rows, (probabilities := self.fit(rows))

    def measure_twenty_labels(self, seed):
        """On the other rows, F1 before, after and at the best threshold; then the count ratio."""
        allowed = np.random.default_rng(seed).random(len(self.labels)) < 0.8
        *_, (rows, probabilities) = self.review([1] * 20, allowed)
        rest = np.setdiff1d(np.arange(len(self.labels)), rows)
        ranked = self.labels[rest][np.argsort(-self.initial[rest, 1])]
        hits, called, size, positives = (
            ranked.cumsum(),
            np.arange(len(rest)) + 1,
            len(rest),
            ranked.sum(),
        )
        true_negatives = size - positives - called + hits
        best = (
            hits / (called + positives) + true_negatives / (2 * size - positives - called)
        ).max()
        count = probabilities[rest].argmax(1).sum() + self.labels[rows].sum()
        scores = (self.compute_f1(values, rows) for values in (self.initial, probabilities))
        return *scores, best, count / self.labels.sum()

    def measure_reviews(self, fold_count):
        """F1 after 50 and 200 labels: on held-out folds, and on the rows left without a label."""
        batch_sizes = [10] * 5 + [50] * 3
        folds = np.random.default_rng(0).permutation(len(self.labels)) % fold_count
        held_out = np.zeros((2, *self.initial.shape))
        for fold in range(fold_count):
            steps = list(self.review(batch_sizes, folds != fold))
            held_out[:, folds == fold] = [steps[n][1][folds == fold] for n in (4, -1)]
        steps = list(self.review(batch_sizes, folds >= 0))
        left = [self.compute_f1(steps[n][1], steps[n][0]) for n in (4, -1)]
        return self.compute_f1(self.initial), *map(self.compute_f1, held_out), *left

    def measure_selection(self, selection, seed):
        """The change in F1 on the other rows, after labels that the user chose."""
        order = np.random.default_rng(seed).permutation(len(self.labels))
        labels = self.labels[order]
        rows = order[SELECTIONS[selection](labels, self.initial[order].argmax(1) != labels)]
        probabilities = self.fit(rows, self_selected=True)
        return self.compute_f1(probabilities, rows) - self.compute_f1(self.initial, rows)

    def create_audit(self, sample):
        known = np.full(len(self.labels), -1)
        known[sample] = self.labels[sample]
        frame = np.ones(len(self.labels), bool)
        return Audit(known, frame, sample, self.initial, self.initial.argmax(1))

    def measure_coverage(self, draw_count):
        """For the file, a group and a trial: the coverage of each answer with a share over 3%."""
        size, answer_count = self.initial.shape
        shares = np.bincount(self.labels, minlength=answer_count) / size
        group = np.arange(size // GROUP_COUNT)
        group_shares = np.bincount(self.labels[group], minlength=answer_count) / len(group)
        covered, widths, generator = [], [], np.random.default_rng(0)
        for _ in range(draw_count):
            audit = self.create_audit(sample := generator.permutation(size)[:AUDIT_SIZE])
            trial = replace(
                self, labels=self.labels[sample[:60]], initial=self.initial[sample[:60]]
            )
            trial_audit = replace(trial.create_audit(np.arange(40)), sampling_fraction=60 / size)
            intervals = np.array(
                [
                    audit.estimate_shares(),
                    audit.estimate_shares(group),
                    trial_audit.estimate_shares(),
                ]
            )
            expected = np.array([shares, group_shares, shares])
            covered.append((intervals[..., 0] <= expected) & (expected <= intervals[..., 2]))
            plain = np.bincount(self.labels[sample], minlength=answer_count) / AUDIT_SIZE
            widths.append(
                np.ptp(intervals[0], 1) / np.ptp(compute_wilson_bounds(plain, AUDIT_SIZE), 0)
            )
        return np.r_[np.mean(covered, 0), [np.median(widths, 0)]][:, shares >= 0.03]

    def measure_false_passes(self, draw_count):
        """How often a run is called reliable at some look, in an audit that grows to 400 rows."""
        names, passes = list(map(str, range(self.initial.shape[1]))), []
        for seed in range(draw_count):
            order = np.random.default_rng(seed).permutation(len(self.labels))
            audits = (self.create_audit(order[:size]) for size in range(30, 401, 20))
            passes.append(
                any(run_audit_checks(a, a.estimate(names)).level == "reliable" for a in audits)
            )
        return np.mean(passes)
