"""The predictor of a run of `highlight`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core import processes
from tellwhy.core.labels import decode_labels
from tellwhy.highlighting.fitted import ExplainerMixin
from tellwhy.inference.config import Serving
from tellwhy.inference.predictor import LabelledTable, Predictor
from tellwhy.io import tables
from tellwhy.io.runs import Run
from tellwhy.io.tables.frames import TextTable
from tellwhy.modeling.predictions import Predictions


@dataclass(frozen=True)
class HighlightPredictor(Predictor):
    highlighter: ExplainerMixin
    query_column: str | None
    accepts_label_indices: bool
    """True for a run of `ask` in format 1, whose labels may be the indices of its answers."""
    chunk_size = 16_384

    @property
    def model(self) -> ExplainerMixin:
        return self.highlighter

    def get_input_columns(self, text_column: str) -> list[str]:
        return [text_column, *filter(None, [self.query_column])]

    def predict(self, table: TextTable) -> dict[str | None, Predictions]:
        texts, queries = table.texts, self._read_queries(table.frame)
        shards = processes.map_shards(
            lambda shard: self.highlighter.answer(texts[shard], queries and queries[shard]), texts
        )
        probabilities = np.concatenate([shard[0] for shard in shards])
        highlights = [spans for shard in shards for spans in shard[1]]
        return {None: Predictions(self.highlighter.classes_, probabilities, highlights)}

    def evaluate(self, table: LabelledTable) -> dict[str, Any]:
        spans, classes = table.read_spans(), self.highlighter.classes_
        labels = table.read_labels(spans)
        if self.accepts_label_indices:
            labels = decode_labels(table.read_label_indices(classes, spans), classes)
        queries = self._read_queries(table.frame)
        return self.highlighter.evaluate(table.texts, labels, spans, queries)

    def _read_queries(self, frame: pd.DataFrame) -> list[str] | None:
        if not self.query_column:
            return None
        return tables.as_texts(tables.get_column(frame, self.query_column, "--query"))


def load_predictor(run: Run, serving: Serving, cache: bool) -> Predictor:
    highlighter: Any
    if run.exported:
        from tellwhy.inference.onnx import load_highlighter

        highlighter = load_highlighter(run)
    else:
        from tellwhy.highlighting import methods  # noqa: F401 (`load_part` needs their classes)
        from tellwhy.modeling.estimator import load_part

        highlighter = load_part(run, "highlighter")
        highlighter.use(serving.model, serving.device, serving.trust_remote_code)
    query_column = run.column("query", None) if highlighter.get_highlighter().queried else None
    return HighlightPredictor(highlighter, query_column, run.kind == "ask")
