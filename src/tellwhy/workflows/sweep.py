"""`tellwhy sweep`: a run folder for each cell, a tidy table, and how each transfers to the rest."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from tellwhy.core import metrics, processes
from tellwhy.core.errors import TellwhyError, first_line, require
from tellwhy.core.files import digest, file_digest, without_split, write_json
from tellwhy.core.fingerprint import fingerprint
from tellwhy.core.progress import note, warn
from tellwhy.highlighting import GRUEncoder, sharing_states
from tellwhy.io import tables
from tellwhy.io.runs import Run, open_run_writer
from tellwhy.io.schema import serialize_config
from tellwhy.modeling.models import ModelRef
from tellwhy.probing import DEFAULT_MODEL, Activations, LanguageModel
from tellwhy.probing.comparison import BAG_OF_WORDS
from tellwhy.report import write_report
from tellwhy.report.exports import format_latex, format_markdown
from tellwhy.report.kinds.sweep import build_transfer_matrix, format_means
from tellwhy.workflows.comparison import over_seeds
from tellwhy.workflows.grid import Dataset, Sweep
from tellwhy.workflows.highlight import highlight
from tellwhy.workflows.options import Study
from tellwhy.workflows.predict import evaluate, load
from tellwhy.workflows.probe import probe, read_split, read_states, resolve_defaults

__all__ = ["Dataset", "Sweep", "sweep"]

_SCORES = (
    *("accuracy", "auroc", "recall_at_fpr", "calibration_error", "highlight_f1", "kept"),
    *("highlight_iou_f1", "highlight_auprc", "sufficiency", "comprehensiveness"),
    *("aopc_sufficiency", "aopc_comprehensiveness", "evalx_accuracy"),
)
_BASELINES = ("random_words_f1", "every_word_f1")
_BASELINE_COLUMNS = {"calibrated_zero_shot": "calibrated zero-shot", "bag_of_words": BAG_OF_WORDS}
_STUDY = Study(baselines=False)


def sweep(plan: Sweep | str | Path, *, out: str | Path) -> pd.DataFrame:
    """One row for each cell. Run again, it skips the finished cells and retries the failed ones."""
    plan, out = plan if isinstance(plan, Sweep) else Sweep.read(plan), Path(out).expanduser()
    inputs = [
        source for dataset in plan.datasets.values() for source in (dataset.data, dataset.test)
    ]
    with open_run_writer(
        out, processes.run_on_main_process(lambda: _is_sweep(out)), inputs, write_report
    ) as run_writer:
        rows, transfers, means = [], [], []
        for model in plan.models or [DEFAULT_MODEL if plan.is_probe_sweep else None]:
            runner = (_ProbeRunner if plan.is_probe_sweep else _RationalizerRunner)(
                plan, model, out / "cells"
            )
            for name in plan.datasets:
                dataset_rows = []
                with sharing_states():
                    for method, seed in product(plan.entries, plan.seeds):
                        cell = {"model": model, "data": name, "method": method, "seed": seed}
                        row, cell_transfers = runner.run(cell)
                        dataset_rows.append(row)
                        transfers += cell_transfers
                rows += dataset_rows
                means += processes.run_on_main_process(partial(_aggregate_seeds, dataset_rows, out))
        table = pd.DataFrame(rows).dropna(axis="columns", how="all").convert_dtypes()
        if "error" in table:
            require(table["error"].isna().any(), f"Every cell failed. {table['error'].iloc[0]}")
        processes.run_on_main_process(lambda: _write_tables(table, run_writer.staging, "table"))
        processes.run_on_main_process(lambda: _write_means(means, run_writer.staging))
        if len(plan.datasets) > 1:
            matrix = pd.DataFrame(build_transfer_matrix(transfers)).dropna(
                axis="columns", how="all"
            )
            processes.run_on_main_process(
                lambda: _write_tables(matrix, run_writer.staging, "table.transfer")
            )
        results = {"cells": rows, "means": means, "transfer": transfers}
        run_writer.finish("sweep", {}, results, settings=serialize_config(plan))
    table.attrs["means"] = means
    return table


def _aggregate_seeds(cells: list[dict[str, Any]], out: Path) -> list[dict[str, Any]]:
    scores = (*_SCORES, *_BASELINE_COLUMNS)
    return list(over_seeds(cells, scores, lambda directory: Run.open(out / directory).rows))


def _is_sweep(directory: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((directory / "run.json").read_bytes())["kind"] == "sweep"
    return False


def _write_means(means: list[dict[str, Any]], directory: Path) -> None:
    displayed = pd.DataFrame(format_means(means)).dropna(axis="columns", how="all")
    _write_tables(
        pd.DataFrame(means).dropna(axis="columns", how="all"), directory, "table.means", displayed
    )


def _write_tables(
    table: pd.DataFrame, directory: Path, name: str, displayed: pd.DataFrame | None = None
) -> None:
    tables.write(table, directory / f"{name}.csv")
    displayed = table.drop(columns="folder", errors="ignore") if displayed is None else displayed
    for suffix, text in {"md": format_markdown(displayed), "tex": format_latex(displayed)}.items():
        (directory / f"{name}.{suffix}").write_text(text, encoding="utf-8")


@dataclass
class _CellRunner:
    """The cells of one model."""

    plan: Sweep
    model: str | None
    cells: Path

    def revision(self, method: Any) -> str | None:
        """Differs when the model that the method reads through does, under the same name."""
        raise NotImplementedError

    def fit(self, method: Any, dataset: Dataset, directory: Path) -> None:
        raise NotImplementedError

    def transfer(self, directory: Path, target: str, seed: int) -> float | None:
        raise NotImplementedError

    def run(self, cell: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The cell's row of the table, and its accuracy on each dataset."""
        title = "-".join(
            Path(str(v)).name if k != "method" else v for k, v in cell.items() if v is not None
        )
        dataset = self.plan.datasets[cell["data"]]
        try:
            method = self.plan.method(cell["method"], self.model, dataset, cell["seed"])
            extraction = (
                serialize_config(self.plan.extraction) if self.plan.is_probe_sweep else None
            )
            code = processes.run_on_main_process(lambda: fingerprint(method))
            key = digest(
                self.model, code, extraction, self.revision(method), _identify_dataset(dataset)
            )
            directory = self.cells / f"{re.sub(r'[^A-Za-z0-9._-]', '_', title)[:100]}-{key[:8]}"
            if processes.run_on_main_process(lambda: _is_finished(directory)):
                note(f"{title} is finished already.")
            else:
                note(f"Running {title}")
                self.fit(method, dataset, directory)
            row = cell | _select_scores(Run.open(directory).results)
        except Exception as error:  # whatever it is, the other cells go on
            warn(f"{title} failed: {first_line(error)}")
            return cell | {"error": first_line(error)}, []
        details = cell | {"layer": row["layer"]}
        cell_transfers = [
            details | {"target": to, "accuracy": a} for to, a in self._transfers(directory, row)
        ]
        return row | {"folder": f"cells/{directory.name}"}, cell_transfers

    def _transfers(
        self, directory: Path, row: dict[str, Any]
    ) -> Iterator[tuple[str, float | None]]:
        for name, target in self.plan.datasets.items():
            if name == row["data"]:
                yield name, row["accuracy"]
                continue
            # A dataset that cannot be read fails in its own cells, and other classes cannot match.
            with suppress(TellwhyError):
                saved = directory / "transfer" / f"{digest(_identify_dataset(target))}.json"
                yield (
                    name,
                    _load_or_compute_json(
                        saved, partial(self.transfer, directory, name, row["seed"])
                    ),
                )


@dataclass
class _ProbeRunner(_CellRunner):
    activations: dict[Any, Activations] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.source = LanguageModel(str(self.model), self.plan.extraction)

    def revision(self, method: Any) -> str | None:
        return self.source.identity

    def fit(self, method: Any, dataset: Dataset, directory: Path) -> None:
        probe(
            dataset.data,
            dataset.prompt,
            out=directory,
            model=self.source,
            method=method,
            limit=dataset.limit,
            text=dataset.text,
            label=dataset.label,
            group=dataset.group,
            study=_STUDY,
            extraction=self.plan.extraction,
            reading=dataset,
            overwrite=True,
        )

    def transfer(self, directory: Path, target: str, seed: int) -> float | None:
        fitted, dataset = load(directory), self.plan.datasets[target]
        prompt, _, extraction = resolve_defaults(dataset.prompt, fitted, self.plan.extraction)
        if fitted.reads_tokens:
            extraction = replace(extraction, layers=(fitted.layer_,))
        split = read_split(
            dataset.data, prompt, dataset.limit, dataset, dataset, _STUDY.held_out, seed
        )
        split, key = (
            split.select(~self.source.find_unreadable_texts(split.pairs)),
            (target, extraction),
        )
        if key not in self.activations:
            self.activations[key] = read_states(self.source, split.pairs, extraction)
        train, held_out = (self.activations[key][rows] for rows in (split.train, split.held_out))
        # Transcripts have no answer word, so a probe reads them as it reads its own.
        transferred = fitted if dataset.messages else fitted.transfer(train)
        probabilities = transferred.predict_proba(held_out)
        return metrics.score(split.labels[split.held_out], probabilities).get("accuracy")


class _RationalizerRunner(_CellRunner):
    def revision(self, method: Any) -> str | None:
        encoder = method.resolve(rows=1).encoder
        if isinstance(encoder, GRUEncoder):
            return encoder.vectors and _compute_content_digest(encoder.vectors)
        name = getattr(encoder, "model", None)  # a user's own encoder may have none
        return ModelRef.locate(name).revision if isinstance(name, str) else None

    def fit(self, method: Any, dataset: Dataset, directory: Path) -> None:
        named = {
            name: getattr(dataset, name)
            for name in ("test", "text", "label", "spans", "group", "query", "limit")
        }
        highlight(
            dataset.data, out=directory, method=method, reading=dataset, overwrite=True, **named
        )

    def transfer(self, directory: Path, target: str, seed: int) -> float | None:
        dataset = self.plan.datasets[target]
        named = {
            name: getattr(dataset, name) for name in ("text", "label", "spans", "query", "limit")
        }
        return evaluate(directory, dataset.test or dataset.data, reading=dataset, **named).get(
            "accuracy"
        )


def _identify_dataset(dataset: Dataset) -> Any:
    """Differs when the rows or their settings do, but not when a file is named another way."""
    contents = [
        _compute_content_digest(name)
        if tables.resolve_path(name).exists()
        else _compute_hub_digest(name, dataset)
        for name in (dataset.data, dataset.test)
        if name
    ]
    return contents, serialize_config(replace(dataset, data="", test=None))


def _compute_hub_digest(name: str, dataset: Dataset) -> str:
    """A digest of them. If they cannot be read, each cell will say why."""
    with suppress(TellwhyError):
        limit = dataset.limit if name == dataset.data else None
        return digest(tables.read(name, dataset, limit=limit).to_dict("list"))
    return name


def _compute_content_digest(source: str) -> str:
    """A digest of a file or of a folder's files."""
    path = tables.resolve_path(source)
    if not path.exists():
        return source
    split = without_split(source)[1]
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return digest(split, [(file.relative_to(path), file_digest(file)) for file in files])


def _is_finished(directory: Path) -> bool:
    with suppress(TellwhyError):
        return bool(Run.open(directory))
    return False


def _select_scores(results: dict[str, Any]) -> dict[str, Any]:
    scores = results["scores"].get(results["method"], results["scores"])
    low, high = scores.get("interval", (None, None))
    values = {name: scores.get(name) for name in (*_SCORES, *_BASELINES)}
    for column, name in _BASELINE_COLUMNS.items():
        values[column] = results["scores"].get(name, {}).get("accuracy")
    details = {name: results.get(name) for name in ("layer", "verdict")}
    return {"accuracy": None, "low": low, "high": high} | values | details


def _load_or_compute_json(path: Path, compute: Callable[[], Any]) -> Any:
    saved = processes.run_on_main_process(lambda: path.read_bytes() if path.exists() else None)
    with suppress(TypeError, ValueError):
        return json.loads(saved)  # type: ignore[arg-type]
    value = compute()
    processes.run_on_main_process(lambda: write_json(path, value))
    return value
