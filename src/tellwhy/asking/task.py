"""A question with the embedding model that every text passes through."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tellwhy.asking import excerpts, languages
from tellwhy.asking.documents import Document
from tellwhy.asking.embedder import Embedder
from tellwhy.asking.format2_question import Format2Question
from tellwhy.asking.question import Question
from tellwhy.asking.teachers.base import ScoringBatch
from tellwhy.asking.teachers.similarity import embed_answers, select_candidates
from tellwhy.core.progress import warn
from tellwhy.io import ask_schema as schema
from tellwhy.modeling.predictions import Span
from tellwhy.modeling.tokens import count_and_example, format_unreadable_error

_MAX_CACHED_EXCERPTS = 10_000


@dataclass(frozen=True)
class Task:
    question: Question
    embedder: Embedder
    multilingual: bool
    cleans_text: bool = True
    """Whether markup and quoted messages are removed. Runs of format 2 read them."""

    def find_answerable(self, texts: Sequence[str]) -> np.ndarray:
        """A mask that excludes blank texts, and with a warning those that no model can read."""
        codes = (
            [] if self.multilingual else languages.detect_foreign_languages(texts, self.cleans_text)
        )
        foreign = np.array([bool(code) for code in codes] or [False] * len(texts), bool)
        if foreign.any():
            names = languages.format_language_names(codes)
            warn(
                f"{count_and_example(texts, foreign)}, are in {names}, and get "
                "no answer from models that read English. Ask with --multilingual to answer them."
            )
        if (unknown := self.embedder.find_out_of_vocabulary(texts) & ~foreign).any():
            name, examples = self.embedder.encoder.name, count_and_example(texts, unknown)
            message = format_unreadable_error(name, examples, "--embedding-model")
            warn(f"{message} Those rows get no answer.")
        return np.array([bool(text.strip()) for text in texts], bool) & ~foreign & ~unknown

    @cached_property
    def answer_embeddings(self) -> np.ndarray:
        return embed_answers(self.question, self.embedder)

    def create_batch(
        self, documents: Sequence[Document], embeddings: np.ndarray | None = None
    ) -> ScoringBatch:
        texts = [document.text for document in documents]
        if embeddings is None:
            embeddings = self.embedder.embed_sharded(texts)
        candidate_mask = select_candidates(self.question, embeddings, self.answer_embeddings)
        return ScoringBatch(texts, embeddings, candidate_mask, documents)

    def select_excerpts(self, documents: Sequence[Document]) -> list[list[Span]]:
        """The sentences of each document that the teachers read. Long texts are embedded once."""
        if len(self._excerpts) > _MAX_CACHED_EXCERPTS:
            self._excerpts.clear()
        new = [item for item in dict.fromkeys(documents) if item not in self._excerpts]
        statements = list(filter(None, self.question.statements))
        selected = excerpts.select_excerpts(new, statements, self.embedder)
        self._excerpts.update(zip(new, selected, strict=True))
        return [self._excerpts[document] for document in documents]

    def add_excerpts(self, batch: ScoringBatch) -> ScoringBatch:
        """`batch` with its `excerpts`, and with their embeddings in place of long texts'."""
        if self.question.is_format_2:
            return batch
        documents, embeddings = batch.documents, batch.embeddings.copy()
        texts = list(map(excerpts.format_excerpt, documents))
        indices = [i for i, item in enumerate(documents) if excerpts.is_long(item)]
        for index, spans in zip(
            indices, self.select_excerpts([documents[i] for i in indices]), strict=True
        ):
            texts[index] = excerpts.format_excerpt(documents[index], spans)
        if indices:
            embeddings[indices] = self.embedder.embed_sharded([texts[i] for i in indices])
        return replace(self.create_batch(documents, embeddings), excerpts=texts)

    @cached_property
    def _excerpts(self) -> dict[Document, list[Span]]:
        return {}


def dump_task(task: Task) -> dict[str, Any]:
    question = schema.dump_fields(task.question, schema.QUESTION)
    return {"question": question, **schema.dump_fields(task, schema.TASK)}


def load_task(stored: dict[str, Any], embedder: Embedder) -> Task:
    fields = schema.load_fields(stored["question"], schema.QUESTION)
    question_type = Question if stored.get("cleaned") else Format2Question
    fields |= {name: tuple(value) for name, value in fields.items() if type(value) is list}
    question = question_type(**fields)
    return Task(question, embedder, **schema.load_fields({"cleaned": False} | stored, schema.TASK))
