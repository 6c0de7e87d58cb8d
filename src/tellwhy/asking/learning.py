"""The algorithm of `learn`: a person's labels correct a run or measure it, without its teachers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock

import numpy as np

from tellwhy.asking.annotations import Examples, Label, LabelSource, compute_selection_weight
from tellwhy.asking.classifiers import (
    CHUNK_SIZE,
    EnsembleClassifier,
    StudentClassifier,
    TextClassifier,
    classify_documents,
)
from tellwhy.asking.correction import Correction, CorrectionFitter, TrainingSet
from tellwhy.asking.dataset import TextDataset, get_label_key
from tellwhy.asking.documents import Document
from tellwhy.asking.embedder import Embedder
from tellwhy.asking.head import RidgeHead
from tellwhy.asking.label_model import LabelModel
from tellwhy.asking.lexical import LexicalModel
from tellwhy.asking.model_storage import ClassifierLoader, dump_lexical_model
from tellwhy.asking.numerals import counted
from tellwhy.asking.question import Tag
from tellwhy.asking.run import AskRun, QuestionRun
from tellwhy.asking.teachers.similarity import SimilarityScorer
from tellwhy.core.labels import MISSING
from tellwhy.core.progress import note
from tellwhy.io import ask_schema as schema
from tellwhy.io.parts import Part
from tellwhy.modeling.predictions import has_scores

type States = Mapping[Tag, QuestionRun]
MAX_CACHED_EMBEDDINGS = 50_000


@dataclass(frozen=True)
class EmbeddingCache:
    """The embeddings of a dataset's texts. A run stores only those of its pool."""

    dataset: TextDataset
    embedder: Embedder
    _computed: dict[int, np.ndarray] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    def embed(self, indices: np.ndarray) -> np.ndarray:
        pool, index_list = self.dataset.embeddings, indices.tolist()
        new: dict[int, np.ndarray] = {}
        if missing := [n for n in index_list if n >= len(pool) and n not in self._computed]:
            with self._lock:
                texts = [self.dataset.visible_texts[index] for index in missing]
                new = dict(zip(missing, self.embedder.embed_sharded(texts), strict=True))
                if len(self._computed) < MAX_CACHED_EMBEDDINGS:
                    self._computed.update(new)
        rows = [pool[n] if n < len(pool) else new.get(n, self._computed.get(n)) for n in index_list]
        return np.array(rows, pool.dtype).reshape(-1, *pool.shape[1:])


@dataclass(frozen=True)
class Learner:
    """`add_labels` may be repeated on what it returns, and `finish` makes a run of the result."""

    ask_run: AskRun
    embedder: Embedder
    get_classifier: Callable[[Tag, bool], TextClassifier]
    """From a tag, and whether the classifier must classify or only select evidence."""
    refits: bool = True
    """If False, labels are only recorded. A refit would end the guarantee of a new --llm run."""

    @classmethod
    def from_loader(cls, ask_run: AskRun, loader: ClassifierLoader) -> Learner:
        suffixes = schema.get_role_suffixes(ask_run.questions)

        def load_classifier(tag: Tag, must_classify: bool) -> TextClassifier:
            metadata = ask_run.questions[tag].parts[schema.CLASSIFIER_ROLE].metadata
            if must_classify or "readers" not in metadata:
                return loader.load_classifier(suffixes[tag])
            # A small file's evidence came from its lead teacher. The embedding model replaces it.
            task = loader.load_task(suffixes[tag])
            teacher = SimilarityScorer(task.embedder)
            label_model = LabelModel({}, teacher.name)
            return EnsembleClassifier(task, [teacher], label_model, metadata["keep"])

        if any(map(_has_cascade, ask_run.questions.values())):
            _ = loader.embedder.token_vectors  # a failed download must come before any labelling
        return cls(ask_run, loader.embedder, load_classifier)

    @cached_property
    def cache(self) -> EmbeddingCache:
        return EmbeddingCache(self.ask_run.dataset, self.embedder)

    def add_labels(
        self, states: States, files: Sequence[Sequence[Label]], pool_only: bool = False
    ) -> dict[Tag, QuestionRun]:
        """With `pool_only`, the texts outside the pool keep their previous probabilities."""
        dataset, updated, corrections = self.ask_run.dataset, dict(states), {}
        for tag, previous in states.items():
            state = self._annotate(previous, [[x for x in file if x.tag == tag] for file in files])
            for file in files:
                state = self._add_examples(state, tag, [x for x in file if x.tag == tag])
            if not self.refits or _has_same_training_labels(previous, state):
                updated[tag] = state
                continue
            corrections[tag] = self._fit(tag, state)
            updated[tag] = replace(
                state,
                model_probabilities=state.model_probabilities.copy(),
                parts=_store_correction(state.parts, corrections[tag]),
            )
        cascades = [] if pool_only else [t for t in corrections if _has_cascade(updated[t])]
        text_count = dataset.pool_size if pool_only or cascades else dataset.answerable_count
        self._apply_corrections(updated, corrections, text_count)
        updated |= self._apply_cascades({tag: updated[tag] for tag in cascades})
        for tag in corrections:  # a label corrects the small model, and not the LLM
            kept = np.flatnonzero(states[tag].llm_answered)
            updated[tag].model_probabilities[kept] = states[tag].model_probabilities[kept]
        return updated

    def finish(self, states: States) -> AskRun:
        """Selects new evidence for each text whose answer has changed."""
        questions = dict(states)
        for tag, state in states.items():
            previous, answers = self.ask_run.questions[tag], state.final_answers
            if not (stale := answers != previous.final_answers).any():
                continue
            layer = state.parts[schema.CLASSIFIER_ROLE].arrays
            classifier = replace_layer(self.get_classifier(tag, False), layer)
            if part := state.parts.get(schema.LEXICAL_ROLE):
                model = LexicalModel(**schema.load_fields(part.arrays, schema.LEXICAL_MODEL))
                classifier = replace(classifier, lexical_model=model)  # type: ignore[call-arg]
            answers = np.where(stale & state.answered_mask, answers, MISSING)
            renewed = classifier.find_highlights(self.ask_run.dataset.documents, answers)
            triples = zip(renewed, previous.highlights, stale, strict=True)
            highlights = [new if is_stale else old for new, old, is_stale in triples]
            questions[tag] = replace(state, highlights=highlights)
        return replace(self.ask_run, questions=questions)

    def _apply_corrections(
        self, states: States, corrections: Mapping[Tag, Correction], text_count: int
    ) -> None:
        """Sets the `model_probabilities` of the first `text_count` texts."""
        pool = self.ask_run.dataset.embeddings
        for start in range(0, text_count if corrections else 0, CHUNK_SIZE):
            chunk = slice(start, min(start + CHUNK_SIZE, text_count))
            embeddings = pool[chunk] if chunk.stop <= len(pool) else self.cache.embed(np.r_[chunk])
            for tag, correction in corrections.items():
                initial = _get_initial_probabilities(states[tag], chunk, embeddings)
                probabilities = correction.predict_proba(initial, embeddings)
                states[tag].model_probabilities[chunk] = probabilities

    def _apply_cascades(self, states: States) -> dict[Tag, QuestionRun]:
        """Distils each corrected head again, and answers the texts that no teacher scored."""
        dataset, students, updated = self.ask_run.dataset, [], {}
        for tag, state in states.items():
            layer = state.parts[schema.CLASSIFIER_ROLE].arrays
            student = replace_layer(self.get_classifier(tag, True), layer)
            students.append(student.distil_lexical_model(dataset))
        documents = dataset.documents[: dataset.answerable_count]
        outputs = classify_documents(students, documents, self.cache.embed)
        for (tag, state), student, output in zip(states.items(), students, outputs, strict=True):
            indices = np.flatnonzero(~state.teacher_scored[: len(documents)])
            state.model_probabilities[indices] = output[indices]
            updated[tag] = replace(state, parts=state.parts | dump_lexical_model(student))
        return updated

    def _annotate(self, state: QuestionRun, files: Sequence[Sequence[Label]]) -> QuestionRun:
        """Records the labels of the run's own texts. Where files differ, the later one stands."""
        if not any(files):
            return state
        annotations, probabilities = state.annotations, state.model_probabilities
        labels, sources = annotations.labels.copy(), annotations.sources.copy()
        weights, canonical = annotations.weights.copy(), self.ask_run.dataset.canonical_indices
        for file in files:
            rows = [(x.text, x.answer, x.source) for x in file if isinstance(x.text, int)]
            indices, answers, new_sources = np.array(rows, int).reshape(-1, 3).T
            indices = canonical[indices]
            is_audit = new_sources == LabelSource.AUDITED
            is_new = (labels[indices] != answers) | is_audit
            indices, answers, new_sources = indices[is_new], answers[is_new], new_sources[is_new]
            labels[indices] = answers
            was_audited = sources[indices] == LabelSource.AUDITED
            sources[indices] = np.where(was_audited, LabelSource.AUDITED, new_sources)
            self_selected = new_sources >= LabelSource.VOLUNTEERED
            agrees = probabilities[indices].argmax(1) == answers
            weight = compute_selection_weight(agrees[self_selected])
            weights[indices] = np.where(self_selected, weight, 1)
        arrays = labels[canonical], sources[canonical], weights[canonical]
        return replace(state, annotations=annotations.update(*arrays, probabilities))

    def _add_examples(self, state: QuestionRun, tag: Tag, labels: Sequence[Label]) -> QuestionRun:
        answer_of = {x.text: x.answer for x in labels if isinstance(x.text, Document)}
        if not answer_of:
            return state
        classifier = replace_layer(self.get_classifier(tag, True), _get_initial_layer(state.parts))
        mask = classifier.task.find_answerable([document.text for document in answer_of])
        documents = [document for document, keep in zip(answer_of, mask, strict=True) if keep]
        if not documents:
            return state
        embeddings = self.embedder.embed_sharded([document.text for document in documents])
        probabilities = classifier.classify(documents, embeddings)
        answers = np.array([answer_of[document] for document in documents])
        weight = compute_selection_weight(probabilities.argmax(1) == answers)
        keys = encode_keys([get_label_key(document.source) for document in documents])
        examples = Examples(
            keys, answers, weight * has_scores(probabilities), probabilities, embeddings
        )
        return replace(state, examples=(state.examples or examples).extend(examples))

    def _fit(self, tag: Tag, state: QuestionRun) -> Correction:
        dataset, annotations = self.ask_run.dataset, state.annotations
        indices = dataset.drop_duplicates(np.flatnonzero(state.training_labels != MISSING))
        embeddings = self.cache.embed(indices)
        arrays = [
            _get_initial_probabilities(state, indices, embeddings),
            embeddings,
            annotations.labels[indices],
            annotations.weights[indices],
            annotations.sources[indices] != LabelSource.REQUESTED,
        ]
        if examples := state.examples:
            mask = examples.weights > 0
            more = examples.initial_probabilities, examples.embeddings, examples.labels
            more_arrays = [array[mask] for array in (*more, examples.weights, mask)]
            arrays = [np.r_[own, other] for own, other in zip(arrays, more_arrays, strict=True)]
        if len(arrays[0]):
            return self._fitters[tag].fit(TrainingSet(*arrays))
        answer_count = len(state.results.answers)
        return Correction.create_shift(np.zeros(answer_count), dataset.embeddings[0].size)

    @cached_property
    def _fitters(self) -> dict[Tag, CorrectionFitter]:
        dataset, fitters = self.ask_run.dataset, {}
        for tag, state in self.ask_run.answered_questions.items():
            pool = slice(dataset.pool_size)
            probabilities = _get_initial_probabilities(state, pool, dataset.embeddings)
            mask = slice(None) if has_scores(probabilities).all() else has_scores(probabilities)
            fitters[tag] = CorrectionFitter(probabilities[mask], dataset.embeddings[mask])
        return fitters


def report_label_changes(previous: AskRun, states: States) -> None:
    """Notes the labels that replaced others, and those that stand but teach nothing."""
    distinct = np.unique(previous.dataset.canonical_indices)
    replaced_count = unused_count = 0
    for tag, state in states.items():
        before = previous.questions[tag]
        old, new = before.annotations.labels[distinct], state.annotations.labels[distinct]
        replaced_count += ((old != MISSING) & (old != new)).sum()
        is_unused = ((state.annotations.weights == 0) & ~state.annotations.audited)[distinct]
        unused_count += (is_unused & (old != new) & state.answered_mask[distinct]).sum()
        if state.examples and state.examples is not before.examples:
            old_count = (before.examples.weights == 0).sum() if before.examples else 0
            unused_count += max((state.examples.weights == 0).sum() - old_count, 0)
    if replaced_count:
        note(f"For {replaced_count:,} of the texts, a new label replaces an earlier one.")
    if unused_count:
        note(
            f"{counted(unused_count, 'correction')} will stand, but change no other answer: "
            "mistakes alone do not show where the model is right. To teach it, label the rows that "
            "tellwhy review selects."
        )


def replace_layer(classifier: TextClassifier, layer: dict[str, np.ndarray]) -> TextClassifier:
    """`layer` holds the stored arrays of a student's head, or of the teachers' correction."""
    if isinstance(classifier, StudentClassifier):
        return replace(classifier, head=RidgeHead(**schema.load_fields(layer, schema.HEAD)))
    assert isinstance(classifier, EnsembleClassifier)
    correction = Correction(**schema.load_fields(layer, schema.CORRECTION)) if layer else None
    return replace(classifier, correction=correction)


def fold_correction(layer: dict[str, np.ndarray], correction: Correction) -> dict[str, np.ndarray]:
    """The stored arrays of a layer that does what `layer` and then `correction` do."""
    offsets = schema.dump_fields(correction, schema.CORRECTION)
    if not layer:
        return offsets
    offsets[schema.CORRECTION["slope"]] = 0
    return {key: correction.slope * values + offsets[key] for key, values in layer.items()}


def encode_keys(keys: Sequence[str]) -> np.ndarray:
    return np.array([list(bytes.fromhex(key)) for key in keys], np.uint8)


def _has_cascade(state: QuestionRun) -> bool:
    return schema.LEXICAL_ROLE in state.parts


def _get_initial_probabilities(
    state: QuestionRun, indices: np.ndarray | slice, embeddings: np.ndarray
) -> np.ndarray:
    """A correction is folded into the head, so it must not start from the lexical model."""
    probabilities = state.initial_probabilities[indices]
    if not _has_cascade(state) or not len(probabilities):
        return probabilities
    head = RidgeHead(**schema.load_fields(_get_initial_layer(state.parts), schema.HEAD))
    is_scored = state.teacher_scored[indices][:, None]
    return np.where(is_scored, probabilities, head.predict_proba(embeddings))


def _get_initial_layer(parts: Mapping[str, Part]) -> dict[str, np.ndarray]:
    """The classifier's layer before any label of this run. Every correction starts from it."""
    if schema.INITIAL_HEAD_ROLE in parts:
        return parts[schema.INITIAL_HEAD_ROLE].arrays
    part = parts[schema.CLASSIFIER_ROLE]
    return {} if "readers" in part.metadata else part.arrays


def _store_correction(parts: Mapping[str, Part], correction: Correction) -> dict[str, Part]:
    initial_layer = _get_initial_layer(parts)
    # Format 2 stored hashes of the labelled texts here, and `predict` repeated their labels.
    metadata = {k: v for k, v in parts[schema.CLASSIFIER_ROLE].metadata.items() if k != "labels"}
    return dict(parts) | {
        schema.INITIAL_HEAD_ROLE: Part({}, initial_layer),
        schema.CLASSIFIER_ROLE: Part(metadata, fold_correction(initial_layer, correction)),
    }


def _has_same_training_labels(previous: QuestionRun, state: QuestionRun) -> bool:
    return state is previous or (
        state.examples is previous.examples
        and np.array_equal(state.training_labels, previous.training_labels)
    )
