"""The algorithm of `ask`: from the texts of a file to an answer and evidence for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tellwhy.asking import aggregation, checks, model_storage
from tellwhy.asking.active_learning import MIN_TRAINING_TEXTS, ActiveLearner, Budget
from tellwhy.asking.annotations import Annotations
from tellwhy.asking.classifiers import (
    EnsembleClassifier,
    StudentClassifier,
    TextClassifier,
)
from tellwhy.asking.codebook import CodebookQuestion
from tellwhy.asking.completion import complete_answers
from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.discovery.titles import Entails
from tellwhy.asking.documents import Document
from tellwhy.asking.embedder import ENGLISH, TONE, Embedder
from tellwhy.asking.llm.config import LLMConfig
from tellwhy.asking.llm.zero_shot import answer_by_similarity
from tellwhy.asking.question import Question, Tag
from tellwhy.asking.run import QuestionRun
from tellwhy.asking.task import Task
from tellwhy.asking.teachers.base import TeacherContext
from tellwhy.asking.teachers.config import TeacherConfig
from tellwhy.asking.teachers.entailment import EntailmentScorer
from tellwhy.asking.teachers.language_model import ProbeScorer
from tellwhy.core import processes, splits
from tellwhy.core.errors import require
from tellwhy.core.files import digest
from tellwhy.core.labels import MISSING, normalize_label
from tellwhy.core.progress import note
from tellwhy.highlighting import FrozenEncoder, Rationalizer, sharing_states
from tellwhy.io import ask_schema as schema
from tellwhy.modeling.predictions import Span, decode_class_indices
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.probing import Extraction, Model, Probe


class PipelineResult(NamedTuple):
    dataset: TextDataset
    states: Mapping[Tag, QuestionRun]
    classifiers: Mapping[Tag, TextClassifier | None]
    embedder: Embedder
    entails: Entails | None = None
    """The entailment teacher, if one ran. It also checks the titles of the reasons."""


@dataclass(frozen=True, kw_only=True)
class AskPipeline:
    questions: Mapping[Tag, Question]
    teacher_config: TeacherConfig
    model: Model
    probe_method: Probe
    highlighter: Rationalizer | None
    """Only if the evidence is to be words, and not passages."""
    extraction: Extraction
    limit: int | None
    force: bool
    stress_tests: Sequence[str]
    llm_config: LLMConfig
    guidance: Mapping[Tag, CodebookQuestion]
    """The codebook's entries, if there is one."""

    def run(
        self,
        documents: Sequence[Document],
        row_groups: Sequence[Any] | None,
        gold_labels: Mapping[Tag, np.ndarray],
        checkpoint_directory: Path | None,
    ) -> PipelineResult:
        questions = list(self.questions.values())
        texts = [document.text for document in documents if document.text]
        config = self.teacher_config.resolve_language(questions[0], texts)
        embedder = config.load_embedder(questions, RuntimeConfig.from_options(self.extraction))
        tasks = [Task(question, embedder, bool(config.multilingual)) for question in questions]
        dataset, budget = create_dataset(
            tasks[0], documents, row_groups, self.limit, len(questions), self.probe_method.seed
        )

        if budget.trains_student:
            _ = embedder.token_vectors  # a failed download must come before the teachers' work
        probe_method = self.probe_method if budget.trains_student else None
        context = TeacherContext(config, embedder, self.model, probe_method, self.extraction)
        run_id = compute_run_id(questions, dataset)
        states: dict[Tag, QuestionRun] = {}
        classifiers: dict[Tag, Any] = {}
        entails = None
        with sharing_states():
            suffixes = schema.get_role_suffixes(self.questions)
            for (tag, suffix), task in zip(suffixes.items(), tasks, strict=True):
                labels = gold_labels[tag][dataset.row_numbers - 1]
                if self.llm_config.llm and not config.readers:
                    states[tag], classifiers[tag] = answer_by_similarity(
                        task, dataset, labels, run_id
                    )
                    continue
                teachers = config.create_teachers(task.question, context)
                for teacher in teachers:
                    if isinstance(teacher, EntailmentScorer) and not teacher.latin_only:
                        entails = teacher.compute_log_odds
                learner = ActiveLearner(task, teachers, dataset, budget, self.probe_method.seed)
                directory = checkpoint_directory and checkpoint_directory / f"question{suffix}"
                states[tag], classifiers[tag] = self._train_classifier(
                    learner, labels, run_id, directory
                )
            completed = complete_answers(
                dataset, states, classifiers, self.llm_config, self.probe_method.seed, self.guidance
            )
        return PipelineResult(dataset, *completed, embedder, entails)

    def _train_classifier(
        self, learner: ActiveLearner, gold_labels: np.ndarray, run_id: str, directory: Path | None
    ) -> tuple[QuestionRun, TextClassifier | None]:
        """Answers the pool. The classifier is None if the teachers found no signal."""
        probes = (t for t in learner.teachers if isinstance(t, ProbeScorer) and t.probe)
        probe_teacher = next(probes, None)
        require(
            probe_teacher or not self.stress_tests,
            "--distractor and --misleading-prefix test the probe, and this run has none. It needs "
            f"{MIN_TRAINING_TEXTS} rows, a few answers, and probe among the --readers.",
        )
        signal = processes.run_on_main_process(lambda: checks.check_signal(learner))
        classifier, parts = None, {}
        if self.force or signal is None or signal.status == "pass":
            learner.spend_budget()
            classifier = self._fit_classifier(learner, directory)
            parts = model_storage.dump_classifier(classifier)
        parts[schema.TEACHER_SCORES_ROLE] = model_storage.dump_teacher_scores(learner)
        if probe_teacher:
            parts[schema.PROBE_ROLE] = probe_teacher.probe
        highlights = self._find_teacher_evidence(learner, classifier)
        results = aggregation.summarize_teachers(
            learner, classifier, highlights, signal, probe_teacher, self.stress_tests
        )
        dataset, pseudo_labels = learner.dataset, learner.pseudo_labels
        probabilities = dataset.pad(pseudo_labels.probabilities, np.nan)
        if classifier is None:
            probabilities[:] = np.nan
        votes = pseudo_labels.label_model.predict_by_teacher(learner.scores.by_teacher)
        state = QuestionRun(
            results=replace(results, run_id=run_id),
            initial_probabilities=probabilities,
            model_probabilities=probabilities,
            teacher_scored=dataset.pad(pseudo_labels.scored_mask, False),
            probe_predictions=dataset.pad(votes.get("probe", np.zeros(0, int)), MISSING),
            highlights=highlights,
            annotations=Annotations.create_empty(*probabilities.shape),
            gold_labels=gold_labels,
            parts=parts,
        )
        return state, classifier

    def _find_teacher_evidence(
        self, learner: ActiveLearner, classifier: TextClassifier | None
    ) -> list[list[Span]]:
        """For the texts that the teachers scored. The classifier adds that of the others."""
        dataset, pseudo_labels = learner.dataset, learner.pseudo_labels
        if classifier is None:
            return [[] for _ in dataset.texts]
        # A user's own teacher may be slow or paid for, so only built-in ones judge passages.
        if not self.highlighter and learner.lead_teacher.answers_any_question:
            teachers, label_model = learner.weighted_teachers, pseudo_labels.label_model
            classifier = EnsembleClassifier(learner.task, teachers, label_model, keep=None)
        answers = decode_class_indices(pseudo_labels.probabilities)
        answers[~pseudo_labels.scored_mask] = MISSING
        return classifier.find_highlights(dataset.documents, dataset.pad(answers, MISSING))

    def _fit_classifier(self, learner: ActiveLearner, directory: Path | None) -> TextClassifier:
        task, pseudo_labels = learner.task, learner.pseudo_labels
        if pseudo_labels.head is None:
            teachers, keep = (
                learner.weighted_teachers,
                self.highlighter.keep if self.highlighter else None,
            )
            return EnsembleClassifier(task, teachers, pseudo_labels.label_model, keep)
        if self.highlighter is None:
            return StudentClassifier(task, pseudo_labels.head)
        runtime, targets = RuntimeConfig.from_options(self.extraction), pseudo_labels.probabilities
        highlighter = fit_highlighter(
            self.highlighter, task, learner.dataset, targets, runtime, directory
        )
        return StudentClassifier(task, pseudo_labels.head, highlighter)


def create_dataset(
    task: Task,
    documents: Sequence[Document],
    row_groups: Sequence[Any] | None,
    limit: int | None,
    question_count: int,
    seed: int,
) -> tuple[TextDataset, Budget]:
    first_rows: dict[str, int] = {}
    for row, document in enumerate(documents):
        first_rows.setdefault(document.source, row)
    distinct = [documents[row] for row in first_rows.values()]
    mask = task.find_answerable([document.text for document in distinct])
    answerable = list(compress(distinct, mask))
    require(answerable, "The models cannot read any of these texts, for the reason above.")
    budget = Budget.from_texts([d.text for d in answerable], limit, question_count)
    rows, sampling_fraction = np.arange(len(documents)), 1.0
    if budget.trains_student or budget.pool_size >= len(answerable):
        pool = [answerable[n] for n in splits.sample(len(answerable), budget.pool_size, seed)]
    else:  # a trial samples rows and not distinct texts, so that its shares are the file's
        note(f"Training needs {MIN_TRAINING_TEXTS} rows, so only {limit} are answered.")
        sources = {document.source for document in answerable}
        rows = np.flatnonzero([document.source in sources for document in documents])
        sampling_fraction = budget.pool_size / len(rows)
        rows = rows[splits.sample(len(rows), budget.pool_size, seed)]
        documents = [documents[row] for row in rows]
        pool = answerable = list({document.source: document for document in documents}.values())
    pool_rows = [first_rows[document.source] for document in pool]
    pool_texts = [document.text for document in pool]
    pool_groups = row_groups and [row_groups[row] for row in pool_rows]
    dataset = TextDataset.from_rows(
        documents,
        [document.source for document in pool],
        [document.source for document in answerable],
        row_numbers=rows + 1,
        # Independent of the run's seed, so that an audit fits every run on these texts.
        audit_permutation=np.random.default_rng([0, 1]).permutation(len(rows)),
        group_ids=splits.compute_group_ids(pool_texts, pool_groups),
        embeddings=task.embedder.embed_cached(pool_texts),
        sampling_fraction=sampling_fraction,
    )
    return dataset, budget


def fit_highlighter(
    config: Rationalizer,
    task: Task,
    dataset: TextDataset,
    targets: np.ndarray,
    runtime: RuntimeConfig,
    checkpoint_directory: Path | None = None,
) -> Rationalizer:
    """Fits a copy of `config` on the pool. A custom embedding model replaces its encoder."""
    name, texts = task.embedder.encoder.name, dataset.visible_texts[: dataset.pool_size]
    is_default = config.encoder is None and isinstance(
        config.resolve(len(texts)).encoder, FrozenEncoder
    )
    is_custom = name not in (ENGLISH, TONE) and not task.embedder.is_static
    highlighter = replace(
        config,
        encoder=name if is_default and is_custom else config.encoder,
        device=runtime.device if config.device == "auto" else config.device,
        trust_remote_code=config.trust_remote_code or runtime.trust_remote_code,
    )
    # A few large groups would leave the highlighter little to train on.
    groups = dataset.group_ids if len(set(dataset.group_ids)) >= MIN_TRAINING_TEXTS else None
    classes = task.question.answers
    return highlighter.fit(
        texts, targets, classes=classes, groups=groups, checkpoints=checkpoint_directory
    )


def compute_run_id(questions: Sequence[Question], dataset: TextDataset) -> str:
    keys = [(item.text, sorted(map(normalize_label, item.answers))) for item in questions]
    return f"run-{digest(sorted(keys), dataset.row_texts)[:10]}"
