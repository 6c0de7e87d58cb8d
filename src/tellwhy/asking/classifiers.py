"""What answers new texts for a run: the student, or for a small file the teachers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from tellwhy.asking import phrases
from tellwhy.asking.correction import Correction
from tellwhy.asking.dataset import TextDataset, get_label_key
from tellwhy.asking.documents import Document, create_documents, format_quote
from tellwhy.asking.evidence import select_passages
from tellwhy.asking.head import RidgeHead
from tellwhy.asking.label_model import LabelModel
from tellwhy.asking.lexical import LexicalModel
from tellwhy.asking.results import PERSON
from tellwhy.asking.scoring import score_with_teachers
from tellwhy.asking.task import Task
from tellwhy.asking.teacher_evidence import select_deciding_passages
from tellwhy.asking.teachers.base import Reader
from tellwhy.core import labels as labelling
from tellwhy.core import metrics, processes
from tellwhy.core.labels import MISSING
from tellwhy.highlighting import Explanation, highlight_scores
from tellwhy.highlighting.fitted import ExplainerMixin
from tellwhy.highlighting.labelled import gold_spans, parse_texts, require_one_per_text
from tellwhy.modeling.predictions import (
    Predictions,
    Span,
    decode_class_indices,
    has_scores,
    override_with_labels,
    softmax,
)

TEACHERS, STUDENT = "readers", "small model"
"""The values of `answered_by`."""
CHUNK_SIZE = 8192
# On a topic, the lexical model is often right where it differs from the head. On tone it is not.
_MAX_F1_LOSS, _MAX_TONE_F1_LOSS = 0.02, 0.01
_MIN_DISTILLATION_TEXTS, _MAX_DISTILLATION_TEXTS = 150, 3000


@dataclass(frozen=True)
class TextClassifier:
    """What `tellwhy.load` returns for a run of `ask`. It has the methods of a highlighter."""

    task: Task
    label_overrides: Mapping[str, int] = field(default_factory=dict, kw_only=True)
    """Only in a learned run of format 2: labels by `get_label_key`, which replace its answers."""
    name: ClassVar[str]

    @property
    def classes_(self) -> list[Any]:
        return list(self.task.question.answers)

    def classify(self, documents: Sequence[Document], embeddings: np.ndarray) -> np.ndarray:
        """The model's probabilities for documents that are all answerable."""
        raise NotImplementedError

    def classify_lexically(self, texts: Sequence[str]) -> np.ndarray:
        """The probabilities that need no embedding, and NaN for the texts left to `classify`."""
        return np.full((len(texts), len(self.classes_)), np.nan)

    def distil_lexical_model(self, dataset: TextDataset) -> TextClassifier:
        """With a lexical model that imitates it on the pool of `dataset`, if it can have one."""
        return self

    def select_evidence(
        self, documents: Sequence[Document], answers: np.ndarray
    ) -> list[list[Span]]:
        """For each document, the spans of its `text` that support the answer with that index."""
        raise NotImplementedError

    def find_highlights(
        self, documents: Sequence[Document], answers: np.ndarray
    ) -> list[list[Span]]:
        """Spans of each `source`, and none for a missing answer or one that means absence."""
        indices = np.flatnonzero(
            ~np.isin(answers, [MISSING, *self.task.question.absences])
        ).tolist()
        highlights: list[list[Span]] = [[] for _ in documents]
        for start in range(0, len(indices), CHUNK_SIZE):
            chunk = indices[start : start + CHUNK_SIZE]
            evidence = self.select_evidence([documents[index] for index in chunk], answers[chunk])
            for index, spans in zip(chunk, evidence, strict=True):
                highlights[index] = documents[index].map_spans(spans)
        return highlights

    def predict_proba(self, texts: str | Iterable[str]) -> np.ndarray:
        """[text, answer] in the order of `classes_`, with NaN for a text that has no answer."""
        return self._predict(_as_list(texts), with_evidence=False).probabilities

    def predict(self, texts: str | Iterable[str]) -> np.ndarray:
        return labelling.as_array(self._predict(_as_list(texts), with_evidence=False).labels)

    def explain(self, texts: str | Iterable[str]) -> Any:
        """An `Explanation` of a text, or a list with one for each of several."""
        text_list = _as_list(texts)
        result = self._predict(text_list, with_evidence=True)
        columns = result.labels, result.probabilities.max(1).tolist(), result.highlights or []
        explanations = list(map(Explanation, text_list, *columns, strict=True))
        return explanations[0] if isinstance(texts, str) else explanations

    def evaluate(
        self, texts: Iterable[str], labels: Any = None, spans: Iterable[Any] | None = None
    ) -> dict[str, Any]:
        """Scores of the model's own answers and highlights: those that the arguments allow."""
        documents = create_documents(zip(parse_texts(texts)), clean=self.task.cleans_text)
        return self.evaluate_documents(documents, labels, spans)

    def evaluate_documents(
        self, documents: Sequence[Document], labels: Any, spans: Iterable[Any] | None
    ) -> dict[str, Any]:
        text_list = [document.source for document in documents]
        labels = [None] * len(text_list) if labels is None else labels
        indices = labelling.match(labels, self.classes_, by_index=True)
        require_one_per_text("label", indices, text_list)
        gold = [] if spans is None else gold_spans(spans, text_list)
        [result] = predict_documents([replace(self, label_overrides={})], documents, any(gold))
        scores = metrics.score(indices, result.probabilities)
        scores["without_text"] = sum(not text.strip() for text in text_list)
        if result.highlights:
            scores |= highlight_scores(text_list, result.highlights, gold)
        return scores

    def _predict(self, texts: list[str], with_evidence: bool) -> Predictions:
        documents = create_documents(zip(texts), clean=self.task.cleans_text)
        return predict_documents([self], documents, with_evidence)[0]


@dataclass(frozen=True)
class StudentClassifier(TextClassifier):
    """A cascade: a lexical model answers what it is sure of, and a head on embeddings the rest.

    The lexical model imitates the head, and so selects the evidence for both.
    """

    head: RidgeHead
    highlighter: ExplainerMixin | None = None
    """With an explicit --keep, it marks words in place of a passage."""
    lexical_model: LexicalModel | None = None
    name = STUDENT

    def classify(self, documents: Sequence[Document], embeddings: np.ndarray) -> np.ndarray:
        return self.head.predict_proba(embeddings)

    def classify_lexically(self, texts: Sequence[str]) -> np.ndarray:
        if (model := self.lexical_model) is None:
            return super().classify_lexically(texts)
        return self._run_on_tokens(model.predict_proba, texts)

    def distil_lexical_model(self, dataset: TextDataset) -> StudentClassifier:
        embedder, count = self.task.embedder, min(dataset.pool_size, _MAX_DISTILLATION_TEXTS)
        if count < _MIN_DISTILLATION_TEXTS or embedder.is_static:
            return replace(self, lexical_model=None)
        token_ids = embedder.tokenize(dataset.visible_texts[:count])
        logits = self.head.compute_logits(dataset.embeddings[:count])
        max_f1_loss = _MAX_TONE_F1_LOSS if self.task.question.asks_for_sentiment else _MAX_F1_LOSS
        model = processes.run_on_main_process(
            lambda: LexicalModel.fit(token_ids, embedder.token_vectors, logits, max_f1_loss)
        )
        return replace(self, lexical_model=model)

    def select_evidence(
        self, documents: Sequence[Document], answers: np.ndarray
    ) -> list[list[Span]]:
        texts, highlighter = [document.text for document in documents], self.highlighter
        if highlighter:
            shards = processes.map_shards(
                lambda shard: highlighter.evidence(texts[shard], answers[shard]), texts
            )
            return [spans for shard in shards for spans in shard]
        score = self._score_tokens if self.lexical_model else self._score_embeddings
        return select_passages(texts, answers, score)

    def _score_tokens(self, passages: list[str]) -> np.ndarray:
        assert self.lexical_model
        return self._run_on_tokens(self.lexical_model.compute_logits, passages)

    def _score_embeddings(self, passages: list[str]) -> np.ndarray:
        embed, starts = self.task.embedder.embed_sharded, range(0, len(passages), CHUNK_SIZE)
        chunks = (embed(passages[start : start + CHUNK_SIZE]) for start in starts)
        return np.concatenate(list(map(self.head.compute_logits, chunks)))

    def _run_on_tokens(self, run: Callable[[Any], np.ndarray], texts: Sequence[str]) -> np.ndarray:
        tokenize = self.task.embedder.tokenize
        return np.concatenate(processes.map_shards(lambda s: run(tokenize(texts[s])), texts))


@dataclass(frozen=True)
class EnsembleClassifier(TextClassifier):
    """The teachers answer, and the evidence is a passage on which the lead teacher agrees."""

    teachers: Sequence[Reader]
    label_model: LabelModel
    keep: float | None
    """With an explicit --keep, the evidence is phrases of that share of the words."""
    correction: Correction | None = None
    name = TEACHERS

    def classify(self, documents: Sequence[Document], embeddings: np.ndarray) -> np.ndarray:
        batch = self.task.create_batch(documents, embeddings)
        scores, _ = score_with_teachers(self.task, self.teachers, batch)
        probabilities = self.label_model.predict_proba(scores)
        if self.correction is None:
            return probabilities
        return self.correction.predict_proba(probabilities, embeddings)

    def select_evidence(
        self, documents: Sequence[Document], answers: np.ndarray
    ) -> list[list[Span]]:
        lead = next(t for t in self.teachers if t.name == self.label_model.lead_teacher)
        if self.keep is None:
            return select_deciding_passages(self.task, lead, documents, answers)

        def classify_phrases(candidates: list[str]) -> np.ndarray:
            scores = lead.score_batch(
                self.task.question,
                self.task.create_batch([Document(text, text) for text in candidates]),
            )
            return softmax(np.nan_to_num(scores, nan=-1e4))

        one_hot = np.eye(len(self.classes_))[answers]
        return phrases.select(
            [item.text for item in documents], one_hot, classify_phrases, self.keep
        )


def classify_documents(
    classifiers: Sequence[TextClassifier],
    documents: Sequence[Document],
    embed: Callable[[np.ndarray], np.ndarray] | None = None,
) -> list[np.ndarray]:
    """Each classifier's probabilities for answerable documents.

    Those that any classifier defers are embedded once for all, or by `embed` from their indices.
    """
    texts = [document.text for document in documents]
    outputs = [np.empty((len(texts), len(classifier.classes_))) for classifier in classifiers]
    for start in range(0, len(texts) if classifiers else 0, CHUNK_SIZE):
        chunk, embedder = slice(start, start + CHUNK_SIZE), classifiers[0].task.embedder
        for output, classifier in zip(outputs, classifiers, strict=True):
            output[chunk] = classifier.classify_lexically(texts[chunk])
        is_deferred = np.array([~has_scores(output[chunk]) for output in outputs])
        if not len(indices := start + np.flatnonzero(is_deferred.any(0))):
            continue
        vectors = embed(indices) if embed else embedder.embed_sharded([texts[i] for i in indices])
        masks = is_deferred[:, indices - start]
        for output, classifier, mask in zip(outputs, classifiers, masks, strict=True):
            deferred = [documents[index] for index in indices[mask]]
            output[indices[mask]] = classifier.classify(deferred, vectors[mask])
    return outputs


def predict_documents(
    classifiers: Sequence[TextClassifier],
    documents: Sequence[Document],
    with_evidence: bool = True,
) -> list[Predictions]:
    """The predictions of the classifiers of one run, for any documents."""
    texts = [document.text for document in documents]
    indices = np.flatnonzero(classifiers[0].task.find_answerable(texts)).tolist()
    outputs = classify_documents(classifiers, [documents[index] for index in indices])
    has_overrides = any(classifier.label_overrides for classifier in classifiers)
    keys = [get_label_key(item.source) if has_overrides else "" for item in documents]
    results = []
    for classifier, output in zip(classifiers, outputs, strict=True):
        probabilities = np.full((len(texts), len(classifier.classes_)), np.nan)
        probabilities[indices] = output
        labels = np.array([classifier.label_overrides.get(key, MISSING) for key in keys], int)
        probabilities = override_with_labels(probabilities, labels)
        answers = decode_class_indices(probabilities)
        highlights = classifier.find_highlights(documents, answers) if with_evidence else None
        answered_by = [
            None if answer == MISSING else classifier.name if label == MISSING else PERSON
            for answer, label in zip(answers.tolist(), labels.tolist(), strict=True)
        ]
        results.append(
            Predictions(classifier.classes_, probabilities, highlights, answered_by, format_quote)
        )
    return results


def _as_list(texts: str | Iterable[str]) -> list[str]:
    return parse_texts([texts] if isinstance(texts, str) else texts)
