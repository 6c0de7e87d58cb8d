"""`tellwhy highlight`: train a rationalizer with each seed, score it and write the run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core import labels as labelling
from tellwhy.core import processes, progress
from tellwhy.core.errors import require
from tellwhy.core.files import jsonable
from tellwhy.highlighting import Explanation, Rationalizer, Sieve, sharing_states
from tellwhy.highlighting.diagnostics import diagnose, overlap
from tellwhy.highlighting.labelled import gold_spans
from tellwhy.io.runs import open_run_writer
from tellwhy.io.schema import serialize_config
from tellwhy.io.tables import (
    Data,
    ReadOptions,
    as_texts,
    find_column,
    get_column,
    get_labels,
    get_texts,
    read,
    resolve_text_column,
)
from tellwhy.report import write_report

_ERASED_WORDS = 3000


@dataclass(frozen=True)
class _Columns:
    text: str
    label: str
    spans: str
    group: str | None
    query: str | None

    def read(
        self, data: Data, reading: ReadOptions, limit: int | None, *, training: bool, scored: bool
    ) -> tuple[pd.DataFrame, str]:
        """The table under our own column names, and the user's name for the text."""
        required = (self.text, self.label, *filter(None, [self.group, self.query]))
        frame = read(data, reading, columns=required, limit=limit)
        text_column = resolve_text_column(frame, self.text, required)
        texts = get_texts(frame, text_column)
        labels = get_labels(frame, self.label, reading, required=training)
        # Gold spans are needed only where rows are scored, and groups only in training.
        spans = _get_optional_column(frame, self.spans, "--spans", self.spans != "spans" and scored)
        columns = {
            "row": None if limit else range(1, len(texts) + 1),  # a draw loses the file's numbers
            "text": texts,
            "query": as_texts(get_column(frame, self.query, "--query")) if self.query else None,
            "label": None if labels is None else labelling.with_names(labels),
            "spans": None if spans is None else gold_spans(spans, texts),
            "group": _get_optional_column(frame, self.group, "--group", training),
        }
        return pd.DataFrame(columns, dtype=object), text_column


def _get_optional_column(
    frame: pd.DataFrame, name: str | None, option: str, needed: bool
) -> list[Any] | None:
    if name and (needed or any(find_column(frame, n) for n in (name, name.split(".")[0]))):
        return get_column(frame, name, option).tolist()
    return None


def highlight(
    data: Data,
    *,
    out: str | Path,
    method: Rationalizer | None = None,
    seeds: Sequence[int] | None = None,
    test: Data | None = None,
    text: str = "text",
    label: str = "label",
    spans: str = "spans",
    group: str | None = None,
    query: str | None = None,
    limit: int | None = None,
    reading: ReadOptions | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Returns the contents of results.json. The seed that is best on validation is saved.

    Scores are on `test`, or else on the validation rows. `limit` draws that many training rows.
    `query` is a column that the predictor always sees, and that is never highlighted.
    """
    method, reading = method or Sieve(), reading or ReadOptions()
    seeds = list(dict.fromkeys([method.seed] if seeds is None else seeds))
    require(seeds, "--seeds needs at least one number.")
    methods = [replace(method, seed=seed) for seed in seeds]
    columns = _Columns(text, label, spans, group, query)
    with (
        open_run_writer(out, overwrite, [data, test], write_report) as run_writer,
        sharing_states(),
    ):
        table, text_column = columns.read(data, reading, limit, training=True, scored=test is None)
        tested = None
        if test is not None:
            tested, _ = columns.read(test, reading, None, training=False, scored=True)
        train, counts = _select_training_rows(table, tested)
        if tested is not None:
            has_text = np.array([bool(text.strip()) for text in tested["text"]])
            require(has_text.any(), "Every text of --test is blank. Check the text column.")
            tested, counts["test_without_text"] = tested[has_text], int((~has_text).sum())
            if not has_text.all():
                progress.note(
                    f"Left out of the test: {(~has_text).sum():,} rows that have no text."
                )
        columns = replace(columns, text=text_column)
        runs: list[dict[str, Any]] = []
        best: Any = None
        while methods:  # only the best model so far stays in memory
            model = methods.pop(0).fit(
                train["text"],
                train["label"],
                queries=_queries(train),
                spans=train["spans"],
                groups=train["group"],
                checkpoints=run_writer.checkpoints,
            )
            scored = train.iloc[model.validation_rows_] if tested is None else tested
            run, explanations = _score(model, scored)
            runs.append(run)
            selection_score = model.get_selection_score()
            if best is None or selection_score > best[0]:
                best = selection_score, model, _create_report_rows(explanations, scored), run

        _, model, rows, run = best
        results = model.summary() | {
            "data": counts | {"validation": len(model.validation_rows_)},
            "scored_on": "validation" if tested is None else "test",
            "scores": run["scores"],
            "diagnostics": run["diagnostics"],
            "seeds": runs,
            **_aggregate_scores([run["scores"] for run in runs]),
        }
        sources = {"data": data, "test": test}
        settings: dict[str, Any] = {
            name: value for name, value in sources.items() if isinstance(value, str | Path)
        }
        settings |= {
            **vars(columns),
            "seeds": seeds,
            "limit": limit,
            "reading": serialize_config(reading),
        }
        run_writer.finish("highlight", {model.role: model}, results, rows, settings)
    return jsonable(results)


def _queries(rows: pd.DataFrame) -> list[str] | None:
    return None if rows["query"].isna().all() else rows["query"].tolist()


def _inputs(rows: pd.DataFrame) -> pd.Series:
    """One text with another query is another input."""
    return rows["text"] if _queries(rows) is None else rows["query"] + "\n" + rows["text"]


def _select_training_rows(
    table: pd.DataFrame, test: pd.DataFrame | None
) -> tuple[pd.DataFrame, dict[str, int]]:
    """The rows to train on, and a count of those left out for each reason."""
    unlabelled = np.array([not labelling.normalize_label(value) for value in table["label"]])
    empty = np.array([not text.strip() for text in table["text"]]) & ~unlabelled
    repeated = related = np.zeros(len(table), bool)
    if test is not None:
        repeated = overlap(_inputs(table), _inputs(test)) & ~unlabelled
        groups = {labelling.normalize_label(value) for value in test["group"]} - {""}
        related = np.array([labelling.normalize_label(value) in groups for value in table["group"]])
        related &= ~(unlabelled | empty | repeated)
    reasons = {
        "without_label": (unlabelled, "have no label"),
        "without_text": (empty, "have no text"),
        "also_in_test": (repeated, "have a text that is in the test data too"),
        "group_in_test": (related, "are of a group that is in the test data too"),
    }
    for rows, reason in reasons.values():
        if rows.any():
            progress.note(f"Left out of training: {rows.sum():,} rows that {reason}.")
    train = table[~(unlabelled | empty | repeated | related)].reset_index(drop=True)
    require(
        len(train),
        "No row is left to train on. Check the columns, and that --test is another file.",
    )
    if test is not None:  # an unseen class is refused now, and not after training
        labelling.match(test["label"], labelling.encode(train["label"])[0])
    counts = {name: int(rows.sum()) for name, (rows, _) in reasons.items()}
    return train, {"rows": len(table), "used": len(train), **counts}


def _score(model: Rationalizer, rows: pd.DataFrame) -> tuple[dict[str, Any], list[Explanation]]:
    def scored() -> tuple[dict[str, Any], list[Explanation]]:
        scores: dict[str, Any] = {"rows": 0, "without_text": 0, "unreadable": len(rows)}
        is_unreadable = model.get_highlighter().find_unreadable_texts(rows["text"].tolist())
        if is_unreadable.all():  # the trained model is still saved
            explanations = model.explain(rows["text"], _queries(rows))
        else:
            columns = rows["text"], rows["label"], rows["spans"], _queries(rows)
            scores, explanations = model.evaluate_and_explain(*columns, erased_words=_ERASED_WORDS)
        labels = labelling.match(rows["label"], model.classes_)
        answered = [
            row for row, explanation in enumerate(explanations) if explanation.label is not None
        ]
        judged, known = [explanations[row] for row in answered], model.best_epoch_["collapses"]
        diagnostics = diagnose(judged, labels[answered], model.classes_, model.keep, known)
        return {
            **model.summary()["seeds"][0],
            "scores": scores,
            "diagnostics": diagnostics,
        }, explanations

    run, explanations = processes.run_on_main_process(scored)
    for warning in run["diagnostics"]["warnings"]:
        if warning not in model.best_epoch_["collapses"]:
            progress.warn(f"With seed {model.seed}, {warning}.")
    return run, explanations


def _aggregate_scores(scores: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """The mean and the sample standard deviation of each score."""
    table = pd.DataFrame(scores).select_dtypes(float)
    return {"mean": table.mean().to_dict(), "spread": table.std().fillna(0).to_dict()}


def _create_report_rows(
    explanations: list[Explanation], rows: pd.DataFrame
) -> dict[str, list[Any]]:
    return {
        "row": rows["row"].tolist(),
        "text": [explanation.text for explanation in explanations],
        "query": rows["query"].tolist(),
        "label": rows["label"].tolist(),
        "prediction": [explanation.label for explanation in explanations],
        "probability": [explanation.probability for explanation in explanations],
        "highlight": [explanation.spans for explanation in explanations],
        "spans": rows["spans"].tolist(),
    }
