"""Runs of `steer` and `tokens`, which put a probe's direction to the test."""

from collections.abc import Iterator
from typing import Any

from tellwhy.asking.numerals import counted, percent
from tellwhy.report.parts import Figure, Line, Plot, Summary
from tellwhy.report.results import Direction, SteerResults, TokensResults, Trial
from tellwhy.report.tables import Table, format_cell, select_scores
from tellwhy.report.token_colours import TokenScores


def _describe_probe(results: Direction) -> str:
    return f"The probe is {results.method}, at layer {results.layer} of {results.model.name}."


def _describe_intervention(trial: Trial) -> str:
    return f"added, {trial.strength:+g}" if trial.strength else "projected out"


def build_steer_summary(results: SteerResults) -> Summary:
    def build_record(change: str, trial: Trial) -> dict[str, Any]:
        random = trial.random or None
        return {
            "Direction": change,
            "Change": trial.change,
            "Random directions": random and [min(random), max(random)],
            "Beats": random and f"{trial.beats} of {len(random)}",
            "Shift": trial.shift,
            "Flipped": trial.flipped,
            **select_scores(trial.scores, "accuracy", "auroc"),
        }

    records = [
        build_record("as it is", results.unsteered),
        *(build_record(_describe_intervention(t), t) for t in results.steered),
    ]
    notes = [
        "Change is the mean absolute change in the model's log-odds, and Flipped is the share of "
        "rows that get another answer."
    ]
    if len(results.answers) == 2:
        notes.append(f"Shift is the mean change towards {results.answers[1]!r}.")
    largest = max(results.steered, key=lambda trial: trial.change or 0)
    context = (
        f"on {counted(results.rows, 'row')}, with the direction {_describe_intervention(largest)}"
    )
    return Summary(
        title=f"Steering {results.model.name} along the direction of {results.method}",
        figures=[
            Figure(
                "Largest change", format_cell(largest.change), f"in the model's log-odds {context}"
            ),
            Figure(
                "Beats",
                f"{largest.beats} of {len(largest.random)}",
                "random directions, in that trial",
            ),
            Figure("Flipped", percent(largest.flipped or 0), "of the rows' answers, in that trial"),
        ],
        tables=[
            Table.from_records(f"The model's own answers to {results.rows:,} rows", records, notes)
        ],
        charts=list(_build_steering_plots(results)),
        method_notes=[_describe_probe(results)],
    )


def _build_steering_plots(results: SteerResults) -> Iterator[Plot]:
    if added := {trial.strength: trial for trial in results.steered if trial.strength}:
        strengths = sorted([0, *added])
        random = zip(*(added[strength].random for strength in strengths if strength), strict=True)
        zero = strengths.index(0)
        lines = [
            Line("random directions", [*path[:zero], 0, *path[zero:]], strengths, faint=True)
            for path in random
        ]
        changes = [added[strength].change if strength else 0 for strength in strengths]
        lines.append(Line("the probe's direction", changes, strengths, 0))
        yield Plot("The change in the model's log-odds", "Strength", "Mean absolute change", lines)


def build_tokens_summary(results: TokensResults) -> Summary:
    low, high = results.colours
    return Summary(
        title=f"Each token's score from {results.method} on {results.model.name}",
        headline=f"Orange is {low} and blue is {high}. What the model wrote is in italics.",
        passages=[TokenScores(**vars(text)) for text in results.texts],
        method_notes=[_describe_probe(results)],
    )
