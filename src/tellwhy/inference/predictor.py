"""The interface between the commands and every kind of stored model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tellwhy.core import labels as labelling
from tellwhy.highlighting.labelled import gold_spans
from tellwhy.io import tables
from tellwhy.io.tables.frames import TextTable
from tellwhy.modeling.predictions import Predictions


@dataclass(frozen=True)
class LabelledTable(TextTable):
    """The input of `evaluate`."""

    label_column: str
    spans_column: str
    reading: tables.ReadOptions

    def read_spans(self) -> list[Any] | None:
        flag = None if self.spans_column in ("spans", "") else "--spans"
        column = tables.find_column(self.frame, self.spans_column, flag)
        return None if column is None else gold_spans(self.frame[column], self.texts)

    def read_labels(self, spans: list[Any] | None = None) -> Any:
        """The label column, which may be absent only if there are `spans`."""
        is_required = not any(spans or ())
        return tables.get_labels(self.frame, self.label_column, self.reading, required=is_required)

    def read_label_indices(self, answers: Any, spans: list[Any] | None = None) -> np.ndarray:
        if (labels := self.read_labels(spans)) is None:
            return np.full(len(self.frame), labelling.MISSING)
        return labelling.match(labels, answers, by_index=True)


class Predictor(Protocol):
    @property
    def chunk_size(self) -> int:
        """The rows that take about a minute, which is what an interruption may lose."""

    @property
    def model(self) -> Any:
        """What `tellwhy.load` returns."""

    def get_input_columns(self, text_column: str) -> list[str]:
        return [text_column]

    def predict(self, table: TextTable) -> Mapping[str | None, Predictions]:
        """The predictions by tag. A run without tags has the one key None."""

    def evaluate(self, table: LabelledTable) -> dict[str, Any]: ...
