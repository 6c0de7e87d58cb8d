"""A run of `sweep`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from statistics import fmean
from typing import Any

from tellwhy.asking.numerals import counted
from tellwhy.io.typed import from_json
from tellwhy.report.parts import Figure, HeatMap, Summary
from tellwhy.report.results import Mean, SweepResults, Transfer
from tellwhy.report.tables import TITLES, Table, format_cell, select_scores

_SEEDS_NOTE = (
    "± is the standard deviation over the seeds. A gain is over the first method on the "
    "same rows, and p is from a paired test that allows for both rows and seeds."
)


def build_summary(results: SweepResults) -> Summary:
    cells = results.cells
    records = (
        {"Model": entry.model, "Data": entry.data, "Method": entry.method, "Seed": entry.seed}
        | select_scores(entry, "accuracy", "calibrated_zero_shot", "auroc", "highlight_f1")
        | {"Verdict": entry.verdict}
        for entry in cells
    )
    failed = [f"{c.method} on {c.data} failed: {c.error}" for c in cells if c.error]
    methods, datasets = {entry.method for entry in cells}, {entry.data for entry in cells}
    lines = build_transfer_matrix([vars(entry) for entry in results.transfer])
    transfer = Table.from_records(
        "Transfer accuracy",
        ({n[0].upper() + n[1:]: v for n, v in entry.items()} for entry in lines),
    )
    return Summary(
        title=f"{counted(len(methods), 'method')} on {counted(len(datasets), 'dataset')}",
        scope="A cell is one model, dataset, method and seed. Scores are of held-out rows.",
        warnings=failed,
        figures=list(_build_best_figures(results.means)),
        tables=[
            Table.from_records(
                "Means over the seeds", map(_format_mean, results.means), [_SEEDS_NOTE]
            ),
            Table.from_records("Cells", records),
        ],
        charts=list(_build_heat_maps(results.transfer)) if len(datasets) > 1 else [],
        method_notes=[f"{len(cells) - len(failed)} of {len(cells)} cells finished."],
        method_tables=[transfer] * (len(datasets) > 1),
    )


def _build_best_figures(means: Sequence[Mean]) -> Iterator[Figure]:
    """For each dataset: by highlight F1 if it has gold spans, and else by accuracy."""
    for data in dict.fromkeys(mean.data for mean in means):
        candidates = [mean for mean in means if mean.data == data and mean.seeds]
        score = "highlight_f1" if any(mean.highlight_f1 for mean in candidates) else "accuracy"
        if candidates := [mean for mean in candidates if getattr(mean, score) is not None]:
            best = max(candidates, key=attrgetter(score))
            name = best.method + f" on {best.model}" * bool(best.model)
            note = f"{TITLES[score]} of {name}, as a mean of {counted(best.seeds or 0, 'seed')}"
            yield Figure(f"Highest on {data}", format_cell(getattr(best, score)), note)


def format_means(means: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [_format_mean(from_json(Mean, mean)) for mean in means]


def _format_mean(mean: Mean) -> dict[str, Any]:
    def format_spread(*values: float | None) -> str | None:
        return " ± ".join(format_cell(value) for value in values if value is not None) or None

    def format_test(name: str, gain: float | None, p: float | None) -> dict[str, str | None]:
        return {
            f"Gain in {name}": None if gain is None else f"{gain:+.3f}",
            f"p ({name})": None if p is None else f"{p:.3f}" if p >= 1e-3 else f"{p:.0e}",
        }

    return {
        "Model": mean.model,
        "Data": mean.data,
        "Method": mean.method,
        "Seeds": mean.seeds and str(mean.seeds),
        "Accuracy": format_spread(mean.accuracy, mean.accuracy_sd),
        **format_test("accuracy", mean.accuracy_difference, mean.accuracy_p),
        "Highlight F1": format_spread(mean.highlight_f1, mean.highlight_f1_sd),
        **format_test("F1", mean.highlight_f1_difference, mean.highlight_f1_p),
        "Share kept": format_spread(mean.kept, mean.kept_sd),
    }


def build_transfer_matrix(transfers: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A line for each cell, with its layer and its accuracy on each dataset."""
    lines: dict[tuple[Any, ...], dict[str, Any]] = {}
    for transfer in transfers:
        record = {name: transfer.get(name) for name in ("model", "method", "seed")}
        record |= {"fitted on": transfer["data"], "layer": transfer.get("layer")}
        lines.setdefault(tuple(record.values()), record)[f"on {transfer['target']}"] = transfer[
            "accuracy"
        ]
    return list(lines.values())


def _build_heat_maps(transfers: Sequence[Transfer]) -> Iterator[HeatMap]:
    """One for each method and model, as a mean over the seeds."""
    names = list(
        dict.fromkeys(name for transfer in transfers for name in (transfer.data, transfer.target))
    )
    seeds = defaultdict(list)
    for transfer in transfers:
        if transfer.accuracy is not None:
            seeds[transfer.method, transfer.model, transfer.data, transfer.target].append(
                transfer.accuracy
            )
    means = {key: fmean(values) for key, values in seeds.items()}
    for method, model in dict.fromkeys(key[:2] for key in means):
        title = f"Transfer accuracy: {method}" + (f" on {model}" if model else "")
        values = [[means.get((method, model, data, target)) for target in names] for data in names]
        yield HeatMap(title, "Fitted on", "Scored on", names, values)
