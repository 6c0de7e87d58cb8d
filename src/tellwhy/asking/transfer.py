"""The algorithm of `ask --from-run`: an earlier run's labels and models on a new file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.asking import aggregation, pipeline
from tellwhy.asking.annotations import Annotations, Examples, LabelSource
from tellwhy.asking.classifiers import TextClassifier
from tellwhy.asking.codebook import CodebookQuestion
from tellwhy.asking.completion import complete_answers
from tellwhy.asking.correction import Correction, to_logits
from tellwhy.asking.dataset import TextDataset, get_label_key
from tellwhy.asking.documents import Document
from tellwhy.asking.learning import encode_keys, fold_correction, replace_layer
from tellwhy.asking.llm.config import LLMConfig
from tellwhy.asking.model_storage import ClassifierLoader
from tellwhy.asking.numerals import percent
from tellwhy.asking.question import Question, Tag
from tellwhy.asking.results import AskResults
from tellwhy.asking.run import AskRun, QuestionRun
from tellwhy.asking.run_storage import load_ask_run
from tellwhy.asking.shift import check_novelty
from tellwhy.asking.source_run import SourceRun, check_source_verdict
from tellwhy.core.checks import Check, Verdict
from tellwhy.core.labels import MISSING
from tellwhy.io import ask_schema as schema
from tellwhy.io.parts import Part
from tellwhy.modeling.predictions import has_scores


@dataclass(frozen=True)
class TransferPipeline:
    """It has the interface of `AskPipeline`. Teachers run only if the earlier file was small."""

    loader: ClassifierLoader
    llm_config: LLMConfig
    guidance: Mapping[Tag, CodebookQuestion]
    seed: int

    @cached_property
    def source(self) -> AskRun:
        return load_ask_run(self.loader.run)

    @cached_property
    def questions(self) -> dict[Tag, Question]:
        return {tag: classifier.task.question for tag, classifier in self._classifiers.items()}

    def run(
        self,
        documents: Sequence[Document],
        row_groups: Sequence[Any] | None,
        gold_labels: Mapping[Tag, np.ndarray],
        checkpoint_directory: Path | None,
    ) -> pipeline.PipelineResult:
        task = next(iter(self._classifiers.values())).task
        dataset, _ = pipeline.create_dataset(task, documents, row_groups, None, 1, self.seed)
        source_run = SourceRun.from_run(self.loader.run, self._classifiers)
        novel_count = source_run.novelty_detector.count_novel(dataset.embeddings)
        novelty = check_novelty(novel_count / dataset.pool_size, dataset.pool_size)
        run_id = pipeline.compute_run_id(list(self.questions.values()), dataset)
        keys, states, classifiers = list(map(get_label_key, dataset.texts)), {}, {}
        for tag, classifier in self._classifiers.items():
            source = self.source.questions[tag]
            raw = classifier.classify(dataset.documents[: dataset.pool_size], dataset.embeddings)
            # Texts of another kind break the assumption behind the correction.
            bias = source_run.label_shifts[tag].fit_bias(raw) * (novelty.status == "pass")
            shift = Correction.create_shift(bias, dataset.embeddings[0].size)
            parts = _copy_parts(source, shift)
            classifiers[tag] = replace_layer(classifier, parts[schema.CLASSIFIER_ROLE].arrays)
            probabilities = dataset.pad(shift.predict_proba(raw, dataset.embeddings), np.nan)
            balance = _describe_shift(source.results, dataset, raw, bias)
            checks = novelty, check_source_verdict(source.results), balance
            annotations, examples = self._carry_labels(source, dataset, keys)
            states[tag] = QuestionRun(
                results=_create_results(source.results, tuple(filter(None, checks)), run_id),
                initial_probabilities=probabilities,
                model_probabilities=probabilities,
                teacher_scored=np.full(len(dataset), classifier.name == "readers"),
                probe_predictions=np.full(len(dataset), MISSING),
                highlights=[[] for _ in dataset.texts],
                annotations=annotations,
                gold_labels=gold_labels[tag],
                parts=parts,
                examples=examples,
            )
        completed = complete_answers(
            dataset, states, classifiers, self.llm_config, self.seed, self.guidance
        )
        return pipeline.PipelineResult(dataset, *completed, task.embedder)

    @cached_property
    def _classifiers(self) -> dict[Tag, TextClassifier]:
        suffixes = schema.get_role_suffixes(self.source.questions)
        return {t: self.loader.load_classifier(suffixes[t]) for t in self.source.answered_questions}

    def _carry_labels(
        self, source: QuestionRun, dataset: TextDataset, keys: list[str]
    ) -> tuple[Annotations, Examples | None]:
        """Every earlier label stands. Its weight is 0, since the model has learned from it."""
        label_of: dict[str, int] = {}
        if source.examples:
            pairs = zip(source.examples.keys, source.examples.labels.tolist(), strict=True)
            label_of = {key.tobytes().hex(): label for key, label in pairs}
        for index in np.flatnonzero(source.annotations.labels != MISSING):
            label_of[get_label_key(self.source.dataset.texts[index])] = source.annotations.labels[
                index
            ]
        labels = np.array([label_of.get(key, MISSING) for key in keys])
        sources = np.where(labels == MISSING, MISSING, LabelSource.IMPORTED)
        answer_count = len(source.results.answers)
        annotations = Annotations.create_empty(len(dataset), answer_count)
        absent_keys = sorted(set(label_of) - set(keys))
        examples = Examples(
            encode_keys(absent_keys),
            np.array([label_of[key] for key in absent_keys]),
            np.zeros(len(absent_keys)),
            np.zeros((len(absent_keys), answer_count)),
            np.zeros((len(absent_keys), *dataset.embeddings.shape[1:]), np.float32),
        )
        return replace(
            annotations, labels=labels, sources=sources
        ), examples if absent_keys else None


def _copy_parts(source: QuestionRun, shift: Correction) -> dict[str, Any]:
    """The shifted model is the new run's initial one."""
    part = source.parts[schema.CLASSIFIER_ROLE]
    layer = fold_correction(part.arrays, shift)
    metadata = {key: value for key, value in part.metadata.items() if key != "labels"}
    highlighter = {k: v for k, v in source.parts.items() if k == schema.HIGHLIGHTER_ROLE}
    return highlighter | {
        schema.CLASSIFIER_ROLE: Part(metadata, layer),
        schema.INITIAL_HEAD_ROLE: Part({}, layer),
    }


def _create_results(source: AskResults, checks: tuple[Check, ...], run_id: str) -> AskResults:
    return AskResults(
        question=source.question,
        answers=source.answers,
        **aggregation.get_verdict_fields(Verdict(checks, needs_audit=True), answered=True),
        rows=0,
        rows_read=0,
        counts=[],
        shares=[],
        highlighter=source.highlighter,
        run_id=run_id,
    )


def _describe_shift(
    source: AskResults, dataset: TextDataset, probabilities: np.ndarray, bias: np.ndarray
) -> Check | None:
    if not bias.any():
        return None
    logits, weights = to_logits(probabilities), dataset.row_counts[: dataset.pool_size]
    weights = weights * has_scores(probabilities)
    before, after = (
        np.bincount(values.argmax(1), weights, len(bias)) / weights.sum()
        for values in (logits, logits + bias)
    )
    answer = int((after - before if len(bias) > 2 else np.arange(2)).argmax())
    reason = (
        f"The model alone gives {source.answers[answer]!r} to {percent(before[answer], 0)} of "
        f"these rows. Allowing for a changed balance makes that {percent(after[answer], 0)}."
    )
    return Check("balance", "pass", float(after[answer] - before[answer]), reason)
