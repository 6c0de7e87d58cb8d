"""A fitted probe with its model and prompt: from new rows to answers."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.core.errors import require
from tellwhy.io.schema import deserialize_config
from tellwhy.modeling.models import ModelRef
from tellwhy.probing.extraction import Extraction, LanguageModel, extract
from tellwhy.probing.extraction.options import Format1Extraction, Format2Extraction
from tellwhy.probing.probes import Attention, Probe
from tellwhy.probing.prompts import Pairs, Prompt


def restore_extraction(probe: Probe, options: Extraction | None = None) -> Extraction:
    """`options`, with the settings that decided the states on which the probe was fitted."""
    fitted = probe.origin_.get("extraction", {}) | {"layers": (probe.layer_,), "log_probs": False}
    if fitted.get("precision") == "mixed":  # it stands for float32, which a CPU computes faster
        fitted["precision"] = "auto"
    version = probe.origin_.get("tokens", 1)
    cls = {1: Format1Extraction, 2: Format2Extraction}.get(version, Extraction)
    return cls(**asdict(options or Extraction()) | fitted)


def open_model(probe: Probe, location: str | Path | None, options: Extraction) -> LanguageModel:
    """The model that the probe was fitted on. `location` is where it is now, if it has moved."""
    saved = ModelRef(**probe.origin_["model"]) if "model" in probe.origin_ else None
    if saved and not saved.in_memory:
        return LanguageModel(saved.find_again(location), options)
    name = location or (saved and saved.name)
    require(name, "This probe does not record its model's name. Give it as model (--model).")
    model = LanguageModel(str(name), options)
    if saved:
        saved.require_same_weights(model.loaded.model)
    return model


class ProbeReader:
    """`model` is one that is already open, or the path that the probe's own has moved to."""

    def __init__(
        self,
        probe: Probe,
        model: LanguageModel | str | Path | None = None,
        options: Extraction | None = None,
    ) -> None:
        require(
            probe.origin_.get("prompt"),
            "This probe was fitted on arrays or whole strings, so it has no prompt to read new "
            "rows with. Open it with tellwhy.load, and give it activations.",
        )
        self.probe, self._model = probe, model
        self.prompt: Prompt = deserialize_config(probe.origin_["prompt"])
        self.options = restore_extraction(probe, options)

    @cached_property
    def model(self) -> LanguageModel:
        if isinstance(self._model, LanguageModel):
            return self._model
        return open_model(self.probe, self._model, self.options)

    def transferred(self, pairs: Pairs) -> np.ndarray:
        """Probabilities under another prompt, on whose rows the probe is centred anew."""

        def centred(rows: Pairs) -> np.ndarray:
            states = extract(self.model, rows, self.options, log_probs=True)
            return self.probe.transfer(states).predict_proba(states)

        return self._apply_to_readable_rows(pairs, centred)

    def probabilities(self, pairs: Pairs) -> np.ndarray:
        """[row, answer], and NaN for a row that the model cannot read."""
        options = self.options
        if self.probe.is_single and (claim_prompt := pairs.prompt.claim_alone):
            pairs, options = replace(pairs, prompt=claim_prompt), replace(options, chat=False)
        read = partial(extract, self.model, options=options, anchors=False)
        return self._apply_to_readable_rows(
            pairs, lambda rows: self.probe.predict_proba(read(rows))
        )

    def explain(self, pairs: Pairs) -> tuple[np.ndarray, list[str | None]]:
        """For an attention probe: `probabilities`, and the words that get most attention."""
        evidence: dict[str, str] = {}

        def predict(rows: Pairs) -> np.ndarray:
            activations: Any = extract(self.model, rows, self.options)
            assert isinstance(self.probe, Attention)
            passages = rows.passages()
            for passage, spans in zip(
                passages, self.probe.find_evidence(activations, passages), strict=True
            ):
                evidence[passage] = " … ".join(passage[start:end] for start, end in spans)
            return self.probe.predict_proba(activations)

        probabilities = self._apply_to_readable_rows(pairs, predict)
        return probabilities, [evidence.get(passage) for passage in pairs.passages()]

    def of_texts(self, texts: Sequence[str]) -> np.ndarray:
        """For a prompt whose one column is `{text}`."""
        return self.probabilities(Pairs(self.prompt, [{"text": text} for text in texts]))

    def _apply_to_readable_rows(
        self, pairs: Pairs, answer: Callable[[Pairs], np.ndarray]
    ) -> np.ndarray:
        rows = np.flatnonzero(self.model.readable(pairs))
        probabilities = np.full((len(pairs), len(pairs.prompt.answers)), np.nan)
        if len(rows):
            probabilities[rows] = answer(pairs.take(rows))
        return probabilities
