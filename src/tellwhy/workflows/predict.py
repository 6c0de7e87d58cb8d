"""`load`, `predict` and `evaluate`: what a saved run does for new rows."""

from __future__ import annotations  # or inspect.signature would look up a lazy import

import json
import shutil
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tellwhy.asking.prediction_summary import PredictionSummary
from tellwhy.asking.question import tagged
from tellwhy.asking.results import by_tag, typed
from tellwhy.core import processes
from tellwhy.core.errors import require
from tellwhy.core.files import check_output_is_not_input, digest, jsonable, write_json
from tellwhy.core.progress import bar
from tellwhy.exporting import hub
from tellwhy.inference.config import Serving
from tellwhy.inference.loading import load_predictor
from tellwhy.inference.predictor import LabelledTable, Predictor
from tellwhy.inference.probe import load_probe
from tellwhy.io import tables
from tellwhy.io.runs import Run
from tellwhy.io.tables import Data, ReadOptions
from tellwhy.io.tables.frames import TextTable, append_columns, as_column_names

if TYPE_CHECKING:  # an exported model is served without PyTorch, so it is imported where needed
    from tellwhy.probing import Prompt

_SCORES_KEY = ""
"""Beside a chunk's columns, and so in its checkpoint: the arguments of `summary.add_chunk`."""


def load(path: str | Path, **serving: Any) -> Any:
    """What answers for a run of `ask`, a run's highlighter or probe, or the activations in a file.

    `path` may also be an exported folder, or the name of one on the Hugging Face Hub. A run with
    tags gives a dictionary by tag. `serving` are the fields of `Serving`.
    """
    if Path(path).expanduser().is_file():
        from tellwhy.probing import Activations

        return Activations.load(Path(path).expanduser())
    run = hub.open_run(path)
    if "probe" in run.manifest["parts"] and len(run.manifest["parts"]) == 1:
        require(not serving, "A probe takes activations, so it needs no model or device.")
        return load_probe(run)
    return load_predictor(run, Serving(**serving)).model


def predict(
    run: str | Path,
    data: Data,
    out: str | Path | None = None,
    *,
    text: str | Sequence[str] | None = None,
    query: str | None = None,
    reading: ReadOptions | None = None,
    serving: Serving | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Every row with its own columns and the run's answers.

    With `out`, the rows stream to that file, and only the first chunk of them is returned. An
    existing file is replaced only with `overwrite`.
    `attrs["counts"]` has the rows of each answer, and of None, for each tag if there are tags. A
    run of `ask` adds a `verdict` on these rows, and `shares`, which allow for a changed balance of
    answers.
    """
    opened, counts = hub.open_run(run), defaultdict[str, Counter[Any]](Counter)
    if out is not None:
        out = tables.check_writable(out)
        check_output_is_not_input([out], [data, *opened.paths])
        processes.run_on_main_process(partial(_require_absent, out, overwrite))
    predictor = _set_query_column(load_predictor(opened, serving), opened, query)
    names = as_column_names(text or opened.column("text", None))
    questions = by_tag(typed(opened.results)) if opened.kind == "ask" else {}
    questions = {tag: results for tag, results in questions.items() if results.answered_by}
    summary, reading = (
        PredictionSummary(questions, getattr(predictor, "source", None)),
        reading or ReadOptions(),
    )
    chunks = _predict_chunks(predictor, opened, data, names, reading, out, counts, summary)
    if out is None:
        table = pd.concat(chunks)
    else:
        table, checkpoint_directory = next(chunks), _get_checkpoint_directory(out)
        if processes.is_main():
            tables.write(chain([table], chunks), out, within=checkpoint_directory)
            shutil.rmtree(checkpoint_directory, ignore_errors=True)
        else:
            deque(chunks, maxlen=0)
    table.attrs["counts"] = dict(counts["prediction"].most_common())
    if questions:
        tag_counts = {
            tag: dict.fromkeys(results.answers, 0) | counts[tagged(tag, "prediction")]
            for tag, results in questions.items()
        }
        table.attrs |= summary.get_attributes() | {"counts": tag_counts.get(None, tag_counts)}
        table.attrs |= {} if None in questions else {"tags": list(questions)}
    return table


def evaluate(
    run: str | Path,
    data: Data,
    *,
    text: str | Sequence[str] | None = None,
    query: str | None = None,
    label: str | None = None,
    spans: str | None = None,
    prompt: Prompt | None = None,
    limit: int | None = None,
    reading: ReadOptions | None = None,
    serving: Serving | None = None,
) -> dict[str, Any]:
    """Scores a run on labelled rows. With `prompt`, a probe's direction is carried over to it."""
    opened, reading = hub.open_run(run), reading or ReadOptions()
    predictor: Any = _set_query_column(load_predictor(opened, serving, cache=True), opened, query)
    if prompt is not None:
        require(hasattr(predictor, "transfer_prompt"), "Only a probe run takes a --template.")
        predictor = replace(predictor, transfer_prompt=prompt)
    names = as_column_names(text or opened.column("text", None))
    label, spans = opened.column("label", label), opened.column("spans", spans)
    columns = [*_get_input_columns(predictor, names), label]
    frame = tables.read(data, reading, columns=columns, limit=limit)
    names = [tables.resolve_text_column(frame, name, columns) for name in names]
    joined = TextTable.from_columns(frame, names)
    table = LabelledTable(joined.frame, joined.text_column, names, label, spans, reading)
    return jsonable(predictor.evaluate(table))


def _require_absent(out: Path, overwrite: bool) -> None:
    require(
        overwrite or not out.exists(), f"{out} exists. Choose another --out, or pass --overwrite."
    )


def _set_query_column(predictor: Any, run: Run, query: str | None) -> Predictor:
    require(not query or run.kind == "highlight", "Only a run of highlight takes a --query.")
    return replace(predictor, query_column=query) if query else predictor


def _predict_chunks(
    predictor: Predictor,
    run: Run,
    data: Data,
    names: list[str],
    reading: ReadOptions,
    out: Path | None,
    counts: Mapping[str, Counter[Any]],
    summary: PredictionSummary,
) -> Iterator[pd.DataFrame]:
    """Chunks of answered rows. With `out`, an interruption loses only the last."""
    input_columns, row_count = _get_input_columns(predictor, names), 0
    if out is not None:
        _check_fits(data, out, reading, input_columns)
    with bar("Answering", None) as advance:
        for chunk in tables.read_chunks(data, reading, input_columns, predictor.chunk_size):
            if not row_count:  # the first chunk settles the text column for all
                names = [tables.resolve_text_column(chunk, name, input_columns) for name in names]
                input_columns = _get_input_columns(predictor, names)
            table, columns, checkpoint = TextTable.from_columns(chunk, names), None, None
            frame = table.frame
            if out is not None and len(frame) == predictor.chunk_size:
                key = digest(
                    version("tellwhy"),
                    run.manifest,
                    [tables.get_column(chunk, name, "--text") for name in input_columns],
                )
                checkpoint = _get_checkpoint_directory(out) / f"{key}.json"
                columns = processes.run_on_main_process(partial(_read_checkpoint, checkpoint))
            if columns is None:
                columns = _predict_columns(predictor, table, with_scores=bool(summary.source))
                if checkpoint and processes.is_main():
                    write_json(checkpoint, columns, indent=None)
            advance(len(frame))
            if scores := columns.pop(_SCORES_KEY, None):
                summary.add_chunk(*scores)
            for name, values in columns.items():
                counts[name].update(values if name.endswith("prediction") else ())
            index = tables.get_index(data, range(row_count, row_count := row_count + len(frame)))
            # A probe's prompt may name other columns, and no text column.
            text_column = table.text_column if names[0] in input_columns else input_columns[0]
            yield append_columns(frame, columns, text_column).set_axis(index)


def _predict_columns(
    predictor: Predictor, table: TextTable, with_scores: bool
) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    by_question = predictor.predict(table)
    for tag, predictions in by_question.items():
        texts = () if predictions.highlights is None else table.texts
        columns |= {tagged(tag, name): v for name, v in predictions.to_columns(texts).items()}
    if with_scores:
        probabilities = [item.probabilities for item in by_question.values()]
        columns[_SCORES_KEY] = [probabilities, *predictions.novelty]
    return columns


def _check_fits(data: Data, out: Path, reading: ReadOptions, columns: list[str]) -> None:
    """Only a workbook has limits, and they are worth a first pass over the file."""
    row_count = 0
    if out.suffix.lower() == ".xlsx" and not isinstance(data, Iterator):
        for chunk in tables.read_chunks(data, reading, columns, 100_000):
            tables.check_fits(chunk, out, row_count)
            row_count += len(chunk)


def _get_input_columns(predictor: Predictor, names: list[str]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(map(predictor.get_input_columns, names))))


def _get_checkpoint_directory(out: Path) -> Path:
    return out.with_name(f".{out.name}.unfinished")


def _read_checkpoint(path: Path) -> dict[str, list[Any]] | None:
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return None
