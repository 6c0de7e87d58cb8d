"""The distinct texts of a file. Every array in `asking` is indexed by text index."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tellwhy.asking.documents import Document
from tellwhy.core.files import digest
from tellwhy.core.splits import normalize_text
from tellwhy.io.tables.cells import encodable


@dataclass(frozen=True)
class TextDataset:
    """`documents` holds the pool, then the other answerable texts, then the rest.

    The pool is the random sample from which the teachers' texts are selected. It comes first, so
    an array that covers only the pool is shorter and has the same index.
    """

    documents: list[Document]
    answerable_count: int
    text_indices: np.ndarray
    """For each row of the file, the index of its text."""
    row_numbers: np.ndarray
    """Each row's number in the user's file, from 1. A trial has only some of the rows."""
    audit_permutation: np.ndarray
    """The rows in a fixed random order, which successive audits follow."""
    group_ids: np.ndarray
    """For the pool: texts with one id are held out together."""
    embeddings: np.ndarray
    """For the pool: [text, layer, width]."""
    sampling_fraction: float = 1.0
    """Under 1 for a trial, whose rows are a random sample of the file's answerable rows."""

    @classmethod
    def from_rows(
        cls, rows: Sequence[Document], pool: Sequence[str], answerable: Sequence[str], **fields: Any
    ) -> TextDataset:
        """`answerable` are distinct sources of `rows`, and `pool` is a subset of them."""
        by_source = {document.source: document for document in reversed(rows)}
        texts = dict.fromkeys([*pool, *answerable, *(document.source for document in rows)])
        get_index = {text: index for index, text in enumerate(texts)}
        text_indices = np.array([get_index[document.source] for document in rows])
        return cls([by_source[text] for text in texts], len(answerable), text_indices, **fields)

    def __len__(self) -> int:
        return len(self.documents)

    @cached_property
    def texts(self) -> list[str]:
        """As the user has them. Labels and highlights refer to these."""
        return [document.source for document in self.documents]

    @cached_property
    def visible_texts(self) -> list[str]:
        """As the models read them."""
        return [document.text for document in self.documents]

    @property
    def pool_size(self) -> int:
        return len(self.embeddings)

    @cached_property
    def row_texts(self) -> list[str]:
        return self.expand(self.texts)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """For each text, the first row that has it."""
        return np.unique(self.text_indices, return_index=True)[1]

    @cached_property
    def row_counts(self) -> np.ndarray:
        return np.bincount(self.text_indices)

    @cached_property
    def canonical_indices(self) -> np.ndarray:
        """For each text, the first that differs only in case or spacing. They share a label."""
        first: dict[str, int] = {}
        keys = map(get_text_key, self.texts)
        return np.array([first.setdefault(key, index) for index, key in enumerate(keys)])

    def get_texts(self, indices: np.ndarray) -> list[str]:
        return [self.texts[index] for index in indices.tolist()]

    def get_documents(self, indices: np.ndarray) -> list[Document]:
        return [self.documents[index] for index in indices.tolist()]

    def drop_duplicates(self, indices: np.ndarray) -> np.ndarray:
        """Keeps the first of the `indices` that share a canonical index, in their order."""
        return indices[np.sort(np.unique(self.canonical_indices[indices], return_index=True)[1])]

    def expand(self, values: Sequence[Any]) -> list[Any]:
        """From one value for each text to one for each row of the file."""
        return [values[index] for index in self.text_indices.tolist()]

    def pad(self, values: np.ndarray, fill_value: Any) -> np.ndarray:
        """Extends an array over the first texts, such as the pool, to all of them."""
        padded = np.full((len(self), *values.shape[1:]), fill_value, values.dtype)
        padded[: len(values)] = values
        return padded


def get_text_key(text: str) -> str:
    return normalize_text(encodable(text))


def get_label_key(text: str) -> str:
    """The key under which a classifier stores a person's label for `text`."""
    return digest(get_text_key(text))
