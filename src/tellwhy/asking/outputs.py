"""The outputs of an `AskRun`: the user's rows with their answers, and the run directory."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.asking import aggregation
from tellwhy.asking.discovery.grouping import PassageGrouper
from tellwhy.asking.discovery.reasons import find_reasons
from tellwhy.asking.discovery.titles import Entails
from tellwhy.asking.embedder import Embedder
from tellwhy.asking.groups import Groups
from tellwhy.asking.listing import listed
from tellwhy.asking.question import Tag, tagged
from tellwhy.asking.run import AskRun, QuestionRun
from tellwhy.asking.run_storage import dump_ask_run
from tellwhy.core import processes
from tellwhy.core.files import jsonable
from tellwhy.core.labels import MISSING, decode_labels
from tellwhy.io import tables
from tellwhy.io.runs import RunWriter
from tellwhy.io.tables.frames import append_columns


def write_outputs(
    ask_run: AskRun, embedder: Embedder, writer: RunWriter | None, entails: Entails | None = None
) -> pd.DataFrame:
    """The user's rows with their answers. With a `writer`, the run is stored too.

    `entails` is the teacher that checks the titles of the reasons.
    """
    dataset, by = ask_run.dataset, ask_run.settings["by"]
    groups = Groups.from_column(ask_run.frame, by) if by else None
    answers_file = f"answers.{ask_run.settings['answers_format']}"
    question_results, theme_indices, columns = {}, {}, {}
    grouper = PassageGrouper(
        lambda texts: embedder.topic_embedder.embed(texts), entails, counts_repeats=True
    )
    for tag, state in ask_run.questions.items():
        question_themes, theme_indices[tag] = processes.run_on_main_process(
            partial(find_reasons, dataset, state, grouper)
        )
        question_results[tag] = replace(
            aggregation.add_counts(state, dataset, groups),
            answers_file=answers_file if writer else None,
            themes=question_themes,
        )
        for name, values in _get_columns(state, dataset.texts).items():
            columns[tagged(tag, name)] = dataset.expand(values)
    results = question_results.get(None) or aggregation.combine_tags(
        ask_run.question, {str(tag): item for tag, item in question_results.items()}
    )
    table = append_columns(ask_run.frame, columns, ask_run.text_column)
    if writer:
        processes.run_on_main_process(lambda: tables.write(table, writer.staging / answers_file))
        rows = _get_report_rows(ask_run, columns, groups, theme_indices)
        parts = dump_ask_run(ask_run, writer.staging)
        writer.finish("ask", parts, jsonable(results), rows, ask_run.settings)
    table.attrs |= {"verdict": results.verdict, "results": jsonable(results)}
    table.attrs |= {} if None in question_results else {"tags": list(question_results)}
    return table


def _get_columns(state: QuestionRun, texts: list[str]) -> dict[str, list[Any]]:
    columns = state.predictions.to_columns(texts)
    probe_labels = decode_labels(state.probe_predictions, state.results.answers)
    pairs = zip(columns["prediction"], probe_labels, strict=True)
    return columns | {
        "probe_prediction": probe_labels,
        "disagree": [None if None in pair else pair[0] != pair[1] for pair in pairs],
    }


def _get_report_rows(
    ask_run: AskRun,
    columns: dict[str, list[Any]],
    groups: Groups | None,
    theme_indices: Mapping[Tag, np.ndarray],
) -> dict[str, Any]:
    """The contents of rows.json. It lists every text that was scored, labelled or in a theme."""
    dataset = ask_run.dataset
    answers = [state.final_answers[dataset.text_indices] for state in ask_run.questions.values()]
    is_listed = listed(dataset.row_texts, answers)
    rows: dict[str, Any] = {"row": dataset.row_numbers.tolist(), "text": dataset.row_texts}
    rows |= {"by": groups.names} if groups else {}
    for tag, state in ask_run.questions.items():
        rows[tagged(tag, "label")] = decode_labels(state.gold_labels, state.results.answers)
        for name in ("prediction", "probability", "highlight", "answered_by"):
            rows[tagged(tag, name)] = columns[tagged(tag, name)]
        rows[tagged(tag, "other")] = columns[tagged(tag, "probe_prediction")]
        rows[tagged(tag, "theme")] = [None if n < 0 else n for n in theme_indices[tag].tolist()]
        required = np.flatnonzero(state.teacher_scored | (state.annotations.labels != MISSING))
        is_listed[dataset.first_rows[dataset.drop_duplicates(required)]] = True
        is_listed |= theme_indices[tag] >= 0
    listed_rows = np.flatnonzero(is_listed).tolist()
    return {name: [values[row] for row in listed_rows] for name, values in rows.items()}
