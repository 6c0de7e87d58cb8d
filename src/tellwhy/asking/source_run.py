"""What an earlier run knows of its own file, for answering another."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tellwhy.asking.audit_checks import MIN_AUDIT_ROWS
from tellwhy.asking.classifiers import StudentClassifier, TextClassifier
from tellwhy.asking.question import Tag
from tellwhy.asking.results import AskResults, by_tag, typed
from tellwhy.asking.shift import LabelShift, NoveltyDetector
from tellwhy.core.checks import DOUBTFUL, NOTHING_FOUND, Check
from tellwhy.io import ask_schema as schema
from tellwhy.io.parts import StoredPart
from tellwhy.io.runs import Run
from tellwhy.modeling.predictions import has_scores, override_with_labels


@dataclass(frozen=True)
class SourceRun:
    novelty_detector: NoveltyDetector
    label_shifts: Mapping[Tag, LabelShift]

    @classmethod
    def from_run(cls, run: Run, classifiers: Mapping[Tag, TextClassifier]) -> SourceRun:
        arrays, questions = StoredPart(run, schema.DATASET_ROLE).arrays, by_tag(typed(run.results))
        pool, suffixes = (
            schema.load_fields(arrays, schema.DATASET),
            schema.get_role_suffixes(questions),
        )
        shifts = {}
        for tag, classifier in classifiers.items():
            outputs = StoredPart(run, schema.OUTPUTS_ROLE + suffixes[tag]).arrays
            probabilities = outputs[schema.MODEL_OUTPUTS["model_probabilities"]][arrays["number"]]
            labels = outputs[schema.ANNOTATIONS["labels"]][arrays["number"]]
            mask = has_scores(probabilities)
            answers = override_with_labels(probabilities, labels)[mask].argmax(1)
            if isinstance(classifier, StudentClassifier):  # the teachers do not see a new file
                probabilities = classifier.head.predict_proba(pool["embeddings"])
            shifts[tag] = LabelShift(probabilities[mask], _estimate_shares(answers, questions[tag]))
        return cls(NoveltyDetector(pool["embeddings"], pool["group_ids"]), shifts)


def check_source_verdict(results: AskResults) -> Check | None:
    """A doubt about a model carries over to a new file. A measured accuracy does not."""
    if results.verdict not in (DOUBTFUL, NOTHING_FOUND):
        return None
    reason = next(iter(results.reasons), "Its verdict was doubtful.")
    if results.checks and not any(check.name == "earlier run" for check in results.checks):
        reason = f"On the earlier file, {reason[0].lower()}{reason[1:]}"
    return Check("earlier run", "doubt", None, reason)


def _estimate_shares(answers: np.ndarray, results: AskResults) -> np.ndarray:
    """The shares of `answers`, moved by as much as an audit moved those of the whole file."""
    shares = np.bincount(answers, minlength=len(results.answers)) / len(answers)
    if results.estimates and results.audited >= MIN_AUDIT_ROWS:
        audited_shares = [interval[1] for interval in results.estimates.share.values()]
        shares = (shares + audited_shares - results.shares).clip(0)
    return shares / shares.sum()
