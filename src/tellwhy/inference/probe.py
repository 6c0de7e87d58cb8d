"""The predictor of a run of `probe`. PyTorch is imported only when one is loaded."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tellwhy.asking import phrases
from tellwhy.core.errors import require
from tellwhy.core.progress import note
from tellwhy.highlighting import highlight_scores
from tellwhy.inference.config import Serving
from tellwhy.inference.predictor import LabelledTable, Predictor
from tellwhy.io.runs import Run
from tellwhy.io.tables.frames import TextTable
from tellwhy.modeling.predictions import Predictions

if TYPE_CHECKING:
    from tellwhy.probing import Pairs, Probe, ProbeReader, Prompt


@dataclass(frozen=True)
class ProbePredictor(Predictor):
    reader: ProbeReader
    keep: float | None = None
    """For a small file's run of `ask` in format 1, the share of words in its evidence."""
    transfer_prompt: Prompt | None = None
    """Another prompt, to which `evaluate` transfers the probe."""
    chunk_size = 1024

    @property
    def model(self) -> Probe:
        return self.reader.probe

    @property
    def prompt(self) -> Prompt:
        return self.transfer_prompt or self.reader.prompt

    def get_input_columns(self, text_column: str) -> list[str]:
        return self.prompt.table_columns(text_column)

    def predict(self, table: TextTable) -> dict[str | None, Predictions]:
        pairs = self.prompt.fill(table.frame, table.text_column)
        probabilities, highlights = np.full((len(pairs), len(self.prompt.answers)), np.nan), None
        rows, evidence = np.flatnonzero(has_text(pairs)), None
        if self.model.reads_tokens:
            evidence = np.full(len(pairs), None)
            probabilities[rows], evidence[rows] = self.reader.explain(pairs.take(rows))
        elif len(rows):
            probabilities[rows] = self.reader.probabilities(pairs.take(rows))
        if self.keep is not None:
            highlights = phrases.select(table.texts, probabilities, self.reader.of_texts, self.keep)
        return {
            None: Predictions(self.model.classes_, probabilities, highlights, evidence=evidence)
        }

    def evaluate(self, table: LabelledTable) -> dict[str, Any]:
        pairs = self.prompt.fill(table.frame, table.text_column)
        spans = None if self.keep is None else table.read_spans()
        labels, mask = table.read_label_indices(self.prompt.answers, spans), has_text(pairs)
        require(mask.any(), "Every text is blank. Check the text column.")
        predict_proba = self.reader.probabilities
        if self.transfer_prompt is not None:
            note(
                "The probe is centred anew on these rows, without their labels, for the new prompt."
            )
            predict_proba = self.reader.transferred
        probabilities = predict_proba(pairs.take(np.flatnonzero(mask)))
        scores = self.model.score_probabilities(labels[mask], probabilities)
        if spans and any(spans):
            highlights = self.predict(table)[None].highlights
            scores |= highlight_scores(table.texts, highlights or (), spans)
        return scores | {"without_text": (~mask).sum()}


def has_text(pairs: Pairs) -> np.ndarray:
    """A mask of the rows that give the model anything to read."""
    return np.array([bool(text.strip()) for text in pairs.texts()], bool)


def load_probe(run: Run) -> Probe:
    import tellwhy.probing  # noqa: F401 (`load_part` needs its classes)
    from tellwhy.modeling.estimator import load_part

    return load_part(run, "probe")


def load_predictor(run: Run, serving: Serving, cache: bool) -> Predictor:
    from tellwhy.probing import ProbeReader

    reader = ProbeReader(load_probe(run), serving.model, serving.get_extraction(cache))
    return ProbePredictor(reader, run.manifest["settings"]["keep"] if run.kind == "ask" else None)
