"""`tellwhy steer`: move a model's states along a probe's direction, and see its answers change."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import metrics
from tellwhy.core.errors import require
from tellwhy.core.files import jsonable
from tellwhy.core.settings import Settings
from tellwhy.inference.config import Serving
from tellwhy.inference.probe import has_text
from tellwhy.io.runs import Run, open_run_writer
from tellwhy.io.tables import Data, ReadOptions, read, resolve_text_column
from tellwhy.modeling.estimator import load_part
from tellwhy.probing import Probe, ProbeReader, Prompt, Transcripts, stock_prompt
from tellwhy.probing.interventions import compute_steered_logits, create_steering_hook
from tellwhy.report import write_report
from tellwhy.workflows.options import Columns, job_settings
from tellwhy.workflows.split import read_label_indices

DEFAULT_ROW_COUNT = 50


@dataclass(frozen=True, kw_only=True)
class Trials(Settings):
    strengths: tuple[float, ...] = (-8.0, -4.0, 4.0, 8.0)
    """How much of the direction to add, as the rise in the probe's own logit."""
    remove: bool = True
    """Also project the direction out."""
    random: int = 20
    """How many random directions of the same length to compare with."""
    seed: int = 0
    """Decides those directions."""

    def __post_init__(self) -> None:
        self.require_positive("random")
        require(
            all(strength and math.isfinite(strength) for strength in self.strengths),
            "Each of --strengths must be a number other than 0.",
        )
        require(self.strengths or self.remove, "Give --strengths, or leave --remove on.")


def steer(
    run: str | Path,
    data: Data,
    *,
    out: str | Path,
    limit: int | None = DEFAULT_ROW_COUNT,
    text: str | None = None,
    label: str | None = None,
    trials: Trials | None = None,
    reading: ReadOptions | None = None,
    serving: Serving | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Returns the contents of results.json. The model answers the run's first template."""
    opened, trials, reading = Run.open(run), trials or Trials(), reading or ReadOptions()
    probe, serving = load_run_probe(opened), serving or Serving()
    reader = ProbeReader(probe, serving.model, serving.get_extraction(cache=False))
    prompt = _create_question(reader.prompt)
    columns = Columns(text=opened.column("text", text), label=opened.column("label", label))
    with open_run_writer(out, overwrite, [data, *opened.paths], write_report) as run_writer:
        required_columns = [*prompt.table_columns(columns.text), columns.label]
        frame = read(data, reading, columns=required_columns, limit=limit)
        pairs = prompt.fill(frame, resolve_text_column(frame, columns.text, required_columns))
        usable = np.flatnonzero(has_text(pairs) & reader.model.readable(pairs))
        require(len(usable), "No row has a text that the model can read. Check --text.")
        labels = read_label_indices(frame, columns.label, reading, prompt.answers)[usable]
        strengths: list[float | None] = [*trials.strengths, *[None] * trials.remove]
        generator = torch.Generator().manual_seed(trials.seed)
        directions = [None, *torch.randn(trials.random, probe.shape_[2], generator=generator)]
        hooks = [create_steering_hook(probe, s, d) for s in strengths for d in directions]
        logits = compute_steered_logits(
            reader.model, probe, pairs.take(usable), reader.options, hooks
        )
        steered = logits[1:].unflatten(0, (len(strengths), -1))
        results = {
            "method": probe.name,
            "model": probe.origin_["model"],
            "layer": probe.layer_,
            "answers": prompt.answers,
            "template": prompt.templates[0],
            "rows": len(usable),
            "random_directions": trials.random,
            "unsteered": _score_answers(logits[0], labels),
            "steered": [
                {
                    "strength": strength,
                    **_measure_effect(logits[0], after),
                    **_score_answers(after[0], labels),
                }
                for strength, after in zip(strengths, steered, strict=True)
            ],
        }
        settings = job_settings(data, limit, columns, trials=trials, reading=reading)
        run_writer.finish("steer", {}, results, settings=settings | {"run": str(run)})
    return jsonable(results)


def load_run_probe(run: Run) -> Probe:
    require(run.kind == "probe", f"{run.directory} is a run of {run.kind}. Give a run of probe.")
    return load_part(run, "probe")


def _create_question(prompt: Prompt) -> Prompt:
    """The first template. After a single statement comes the question whether it is true."""
    require(
        not isinstance(prompt, Transcripts),
        "A probe of transcripts has no question whose answers could be measured. Steer what the "
        "model writes with `tellwhy tokens --generate N --strength S`, or with tw.steering.",
    )
    template = prompt.templates[0]
    if not prompt.contrast:
        template = stock_prompt("true-false").templates[0].replace("{text}", template)
    return prompt.with_template(template, contrast=True)


def _measure_effect(before: Tensor, after: Tensor) -> dict[str, Any]:
    """Of logits [row, answer], and [direction, row, answer] with the probe's direction first."""
    differences = after - before
    change = (differences.amax(2) - differences.amin(2)).mean(
        1
    )  # for two answers, that of the log-odds
    return {
        "change": float(change[0]),
        "shift": float(differences[0].diff().mean()) if before.shape[1] == 2 else None,
        "flipped": float((after[0].argmax(1) != before.argmax(1)).float().mean()),
        "random": change[1:].tolist(),
        "beats": int((change[0] > change[1:]).sum()),
    }


def _score_answers(logits: Tensor, labels: np.ndarray) -> dict[str, Any]:
    p = logits.softmax(1).numpy()
    shares = np.bincount(p.argmax(1), minlength=p.shape[1]) / len(p)
    return {"shares": shares, "scores": metrics.score(labels, p)}
