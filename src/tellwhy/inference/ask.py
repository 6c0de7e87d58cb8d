"""The predictor of a run of `ask` or `learn`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tellwhy.asking.classifiers import CHUNK_SIZE, STUDENT, TextClassifier, predict_documents
from tellwhy.asking.documents import Document, create_documents
from tellwhy.asking.question import Tag, tagged
from tellwhy.asking.results import by_tag, typed
from tellwhy.asking.source_run import SourceRun
from tellwhy.core import splits
from tellwhy.core.errors import require
from tellwhy.core.labels import decode_labels
from tellwhy.inference import highlight, probe
from tellwhy.inference.config import Serving
from tellwhy.inference.predictor import LabelledTable, Predictor
from tellwhy.io import ask_schema as schema
from tellwhy.io import tables
from tellwhy.io.runs import Run
from tellwhy.io.tables.frames import TextTable
from tellwhy.modeling.predictions import Predictions, has_scores

# Of each chunk. Only a large file has full chunks, and their samples add up.
_NOVELTY_SAMPLE_SIZE, _FULL_CHUNK_SAMPLE_SIZE = 400, 64


@dataclass(frozen=True)
class AskPredictor(Predictor):
    classifiers: Mapping[Tag, TextClassifier]
    run: Run | None = None
    """None for an exported model."""

    @cached_property
    def source(self) -> SourceRun | None:
        return SourceRun.from_run(self.run, self.classifiers) if self.run else None

    @property
    def chunk_size(self) -> int:
        return CHUNK_SIZE if next(iter(self.classifiers.values())).name == STUDENT else 128

    @property
    def model(self) -> Any:
        return self.classifiers.get(None, self.classifiers)

    def predict(self, table: TextTable) -> dict[Tag, Predictions]:
        classifiers = list(self.classifiers.values())
        documents = _create_documents(classifiers[0], table)
        predictions = predict_documents(classifiers, documents)
        if self.source:
            answered = np.flatnonzero(has_scores(predictions[0].probabilities))
            size = _NOVELTY_SAMPLE_SIZE if len(documents) < CHUNK_SIZE else _FULL_CHUNK_SAMPLE_SIZE
            sample = answered[splits.sample(len(answered), size)]
            if texts := [documents[index].text for index in sample]:
                embeddings = classifiers[0].task.embedder.embed_sharded(texts)
                novelty = self.source.novelty_detector.count_novel(embeddings), len(texts)
                predictions = [replace(item, novelty=novelty) for item in predictions]
        return dict(zip(self.classifiers, predictions, strict=True))

    def evaluate(self, table: LabelledTable) -> dict[str, Any]:
        """With tags, it scores those that have a column of labels, such as `food_label`."""
        if None in self.classifiers:
            return _evaluate(self.classifiers[None], table, table.read_spans())
        columns = {tag: tagged(tag, table.label_column) for tag in self.classifiers}
        scores = {
            tag: _evaluate(self.classifiers[tag], replace(table, label_column=column), None)
            for tag, column in columns.items()
            if tables.find_column(table.frame, column) is not None
        }
        scores = {tag: tag_scores for tag, tag_scores in scores.items() if "rows" in tag_scores}
        require(scores, f"Give labels in any of {', '.join(columns.values())}.")
        return {"tags": scores}


def load_predictor(run: Run, serving: Serving, cache: bool) -> Predictor:
    if run.exported:
        from tellwhy.inference.onnx import load_students

        return AskPredictor(load_students(run))
    from tellwhy.asking.model_storage import ClassifierLoader

    parts, questions = run.manifest["parts"], by_tag(typed(run.results))
    require(
        any(results.answered_by for results in questions.values()),
        f"The readers of {run.directory} found nothing to go on, so it gives no answers. Try "
        "another --question, or repeat ask with --force.",
    )
    if run.manifest["format"] == 1:  # it stored a highlighter, or for a small file only a probe
        module = highlight if schema.HIGHLIGHTER_ROLE in parts else probe
        return module.load_predictor(run, serving, cache)
    loader = ClassifierLoader(run, serving.get_runtime_config(cache), serving.model)
    suffixes = schema.get_role_suffixes(questions).items()
    return AskPredictor(
        {
            tag: loader.load_classifier(s)
            for tag, s in suffixes
            if schema.CLASSIFIER_ROLE + s in parts
        },
        run if schema.DATASET_ROLE in parts else None,
    )


def _evaluate(classifier: TextClassifier, table: LabelledTable, spans: Any) -> dict[str, Any]:
    indices = table.read_label_indices(classifier.classes_, spans)
    labels = decode_labels(indices, classifier.classes_)
    return classifier.evaluate_documents(_create_documents(classifier, table), labels, spans)


def _create_documents(classifier: TextClassifier, table: TextTable) -> list[Document]:
    return create_documents(table.cells, table.source_columns, classifier.task.cleans_text)
