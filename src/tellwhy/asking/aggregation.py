"""The results of a run: what the teachers' sample shows, and what is counted from the rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.asking import advice, checks
from tellwhy.asking.active_learning import ActiveLearner
from tellwhy.asking.annotations import LabelSource
from tellwhy.asking.audit_checks import run_audit_checks
from tellwhy.asking.classifiers import STUDENT, TEACHERS, StudentClassifier, TextClassifier
from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.documents import Document, format_quote
from tellwhy.asking.estimation import Audit
from tellwhy.asking.groups import Groups
from tellwhy.asking.numerals import percent
from tellwhy.asking.results import LLM, AskResults, ReaderResult, TagsResults
from tellwhy.asking.run import QuestionRun
from tellwhy.asking.teachers.base import Reader
from tellwhy.asking.teachers.language_model import ProbeScorer
from tellwhy.core import metrics
from tellwhy.core.checks import DOUBTFUL, NOTHING_FOUND, RELIABLE, UNVERIFIED, Check, Verdict
from tellwhy.core.labels import MISSING
from tellwhy.highlighting import Rationalizer
from tellwhy.modeling.predictions import Span, decode_class_indices

_HIGHLIGHT_CHECK_TEXTS = 50


def summarize_teachers(
    learner: ActiveLearner,
    classifier: TextClassifier | None,
    highlights: list[list[Span]],
    signal: Check | None,
    probe_teacher: ProbeScorer | None,
    stress_tests: Sequence[str],
) -> AskResults:
    """Without the figures of the rows, which `add_counts` adds."""
    question, probe_summary = learner.task.question, None
    tested = probe_teacher.stress(stress_tests) if probe_teacher else {}
    verdict = checks.run_teacher_checks(learner, signal, *(check for check, _ in tested.values()))
    if probe_teacher and probe_teacher.probe:
        stress = {name: details for name, (_, details) in tested.items()}
        probe_summary = probe_teacher.probe.summary() | {"stress": stress}
    highlighter = classifier.highlighter if isinstance(classifier, StudentClassifier) else None
    return AskResults(
        question=question.text,
        answers=list(question.answers),
        **get_verdict_fields(verdict, answered=classifier is not None),
        rows=0,
        rows_read=int(learner.pseudo_labels.scored_mask.sum()),
        counts=[],
        shares=[],
        readers=[_summarize_teacher(learner, teacher) for teacher in learner.teachers],
        agreement=_measure_agreement(learner, highlights) if classifier else {},
        probe=probe_summary,
        highlighter=highlighter.summary() if isinstance(highlighter, Rationalizer) else None,
    )


def add_counts(state: QuestionRun, dataset: TextDataset, groups: Groups | None) -> AskResults:
    """Counts are of rows, so this expands the arrays from texts to rows."""
    rows, labelled = dataset.text_indices, state.annotations.labels != MISSING
    probabilities, answers = state.final_probabilities[rows], state.final_answers[rows]
    sources, probe_answers = state.answered_by[rows], state.probe_predictions[rows]
    counts = np.bincount(answers[answers >= 0], minlength=len(state.results.answers))
    blank = np.array([not text.strip() for text in dataset.texts])
    empty = np.array([not text.strip() for text in dataset.visible_texts])
    unanswerable = (np.arange(len(dataset)) >= dataset.answerable_count) & ~labelled
    answered_by = dict(Counter(filter(None, sources.tolist())))
    scores = {"answers, all rows": metrics.score(state.gold_labels, probabilities)}
    for source in (LLM, TEACHERS, STUDENT) if len(answered_by) > 1 else ():
        gold_labels = np.where(sources == source, state.gold_labels, MISSING)
        scores[f"answers of the {source}"] = metrics.score(gold_labels, probabilities)
    results = replace(
        state.results,
        rows=len(rows),
        counts=counts.tolist(),
        shares=(counts / max(int(counts.sum()), 1)).tolist(),
        blank=int(blank[rows].sum()),
        non_answers=int((unanswerable & empty & ~blank)[rows].sum()),
        refused=int((unanswerable & ~empty)[rows].sum()),
        answered_by=answered_by,
        disagreements=int(
            ((probe_answers != answers) & (probe_answers >= 0) & (answers >= 0)).sum()
        ),
        scores={name: values for name, values in scores.items() if values},
        by=groups.count(answers, len(counts)) if groups else None,
    )
    has_labels = labelled.any() or state.examples
    return _add_label_results(results, state, dataset, groups) if has_labels else results


def combine_tags(question: str, tags: Mapping[str, AskResults]) -> TagsResults:
    levels, first = {each.verdict for each in tags.values()}, next(iter(tags.values()))
    levels -= {RELIABLE} if UNVERIFIED in levels else set()
    level = levels.pop() if len(levels) == 1 else DOUBTFUL
    order = (NOTHING_FOUND, DOUBTFUL, UNVERIFIED, RELIABLE)
    worst = min(tags.values(), key=lambda each: order.index(each.verdict))
    named = ", ".join(tag for tag, each in tags.items() if each.summary == worst.summary)
    wrong = {tag: each for tag, each in tags.items() if each.verdict in order[:2]}
    missing_quotes = sum(each.llm.missing_quote_count for each in tags.values() if each.llm)
    return TagsResults(
        question=question,
        tags=dict(tags),
        verdict=level,
        summary=f"For {named}, {worst.summary[0].lower()}{worst.summary[1:]}"
        if wrong
        else advice.summary_of_reliable_tags(all(each.estimates for each in tags.values())),
        reasons=[f"{tag}: {why}" for tag, each in (wrong or tags).items() for why in each.reasons],
        rows=first.rows,
        answers_file=first.answers_file,
        run_id=first.run_id,
        llm=first.llm and replace(first.llm, guarantee=None, missing_quote_count=missing_quotes),
    )


def _add_label_results(
    results: AskResults, state: QuestionRun, dataset: TextDataset, groups: Groups | None
) -> AskResults:
    annotations, rows = state.annotations, dataset.text_indices
    sources = annotations.sources[np.unique(dataset.canonical_indices)]
    source_counts = np.bincount(sources[sources != MISSING], minlength=len(LabelSource))
    source_counts[LabelSource.IMPORTED] += len(state.examples.labels) if state.examples else 0
    audited_count = int(source_counts[LabelSource.AUDITED])
    results = replace(
        results,
        labelled=int(source_counts.sum()) - audited_count,
        audited=audited_count,
        label_sources={s.name.lower(): int(source_counts[s]) for s in LabelSource},
    )
    learning = _describe_learning(state, dataset)
    if results.llm and learning.value:  # the guarantee was about the earlier answers
        remaining = [check for check in results.checks if check.name != "llm agreement"]
        results = replace(results, checks=remaining, llm=replace(results.llm, guarantee=None))
    if not len(sample := annotations.get_audit_rows(dataset)):
        others = (check for check in results.checks if check.name != "labels")
        verdict = Verdict((*others, learning), needs_audit=True)
        return replace(results, **get_verdict_fields(verdict, answered=True))
    audit = Audit(
        annotations.labels[rows],
        annotations.sampling_frame[rows],
        sample,
        annotations.baseline_probabilities[rows],
        state.held_out_answers[rows],
        dataset.sampling_fraction,
    )
    estimates = audit.estimate([str(answer) for answer in results.answers])
    fields = get_verdict_fields(run_audit_checks(audit, estimates), answered=True)
    if groups and results.by:
        group_rows = pd.Series(groups.names).groupby(groups.names).indices
        estimated = [
            replace(group, intervals=audit.estimate_shares(group_rows[group.name]))
            for group in results.by.groups
        ]
        fields["by"] = replace(results.by, groups=estimated)
    return replace(results, **fields, estimates=estimates)


def _describe_learning(state: QuestionRun, dataset: TextDataset) -> Check:
    indices = dataset.text_indices[state.unlabelled_mask[dataset.text_indices]]
    before, after = state.initial_probabilities[indices], state.model_probabilities[indices]
    is_changed = (before.argmax(1) != after.argmax(1)) & (state.answered_by[indices] != LLM)
    changed = float(is_changed.sum() / max(len(indices), 1))
    reason = f"Learning changed {percent(changed, 0)} of the answers that no person has checked."
    return Check("labels", "pass", changed, reason)


def get_verdict_fields(verdict: Verdict, answered: bool) -> dict[str, Any]:
    step = advice.next_step(verdict, answered)
    return verdict.results() | {
        "checks": list(verdict.checks),
        "summary": advice.summary(verdict, step),
        "next_step": step,
    }


def _summarize_teacher(learner: ActiveLearner, teacher: Reader) -> ReaderResult:
    pseudo_labels, model = learner.pseudo_labels, teacher.get_metadata().get("model")
    label_model, agreement = pseudo_labels.label_model, None
    votes = label_model.predict_by_teacher(learner.scores.unconditional).get(teacher.name)
    if votes is not None and (mask := learner.random_mask & (votes >= 0)).any():
        agreement = float((votes == decode_class_indices(pseudo_labels.probabilities))[mask].mean())
    teacher_weight = label_model.teacher_weights.get(teacher.name)
    return ReaderResult(
        name=teacher.name,
        model=getattr(model, "name", model),
        weight=teacher_weight.weight if teacher_weight else 0.0,
        agreement=agreement,
    )


def _measure_agreement(learner: ActiveLearner, highlights: list[list[Span]]) -> dict[str, Any]:
    """On the random sample: the student with the teachers, and the highlights with the answers."""
    pseudo_labels, task, mask, scores = learner.pseudo_labels, learner.task, learner.random_mask, {}
    if pseudo_labels.head is not None:
        labels = decode_class_indices(pseudo_labels.teacher_probabilities[mask])
        scores["with_probe"] = metrics.score(labels, pseudo_labels.student_probabilities[mask])
    indices = np.flatnonzero(mask)[:_HIGHLIGHT_CHECK_TEXTS]
    documents = learner.dataset.get_documents(indices)
    answers = decode_class_indices(pseudo_labels.probabilities[indices])
    pairs = zip(documents, [highlights[index] for index in indices], strict=True)
    evidence = [format_quote(item.source, spans).replace(" … ", " ") for item, spans in pairs]
    if any(evidence):
        batch = task.create_batch([Document(text, text) for text in evidence if text])
        repeated = decode_class_indices(learner.lead_teacher.score_batch(task.question, batch))
        accuracy = float((repeated == answers[np.array(evidence) != ""]).mean())
        scores["probe_from_highlight"] = {
            "rows": len(batch),
            "accuracy": accuracy,
            "interval": metrics.interval(accuracy, len(batch)),
        }
    keys = ("rows", "accuracy", "interval")
    return {name: {key: values[key] for key in keys} for name, values in scores.items()}
