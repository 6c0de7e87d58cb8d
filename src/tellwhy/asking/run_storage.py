"""An `AskRun` as the parts of a run directory, and back. Stored arrays are by row of the file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.asking.annotations import Annotations, Examples, LabelSource, compute_selection_weight
from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.documents import Document, create_documents
from tellwhy.asking.results import AskResults, by_tag, typed
from tellwhy.asking.run import AskRun, QuestionRun
from tellwhy.core import processes
from tellwhy.core.errors import require
from tellwhy.core.labels import MISSING
from tellwhy.io import ask_schema as schema
from tellwhy.io import tables
from tellwhy.io.parts import Part, StoredPart
from tellwhy.io.runs import Run
from tellwhy.io.tables.frames import TextTable, as_column_names
from tellwhy.modeling.predictions import Span

_FALLBACK_TEXT_COLUMN = "text read by tellwhy"


def load_ask_run(run: Run) -> AskRun:
    """Loads no model: each question's `parts` refer to the files of `run`."""
    require(run.kind == "ask", f"{run.directory} is a run of {run.kind}. Give a run of ask.")
    require(
        not run.exported, f"{run.directory} is an exported model. Give the run that it is from."
    )
    require(
        schema.DATASET_ROLE in run.manifest["parts"],
        f"{run.directory} is from an older tellwhy. Repeat its ask first.",
    )
    part, results = StoredPart(run, schema.DATASET_ROLE), typed(run.results)
    frame, text_column = tables.read(run.directory / part.metadata["file"]), part.metadata["text"]
    has_fallback = _FALLBACK_TEXT_COLUMN in frame
    cells = frame.pop(_FALLBACK_TEXT_COLUMN) if has_fallback else frame[text_column]
    names = as_column_names(run.manifest["settings"]["text"])
    rows = zip(tables.as_texts(cells)) if len(names) == 1 else TextTable(frame, "", names).cells
    documents = create_documents(rows, names, clean=run.manifest["settings"].get("cleaned", False))
    dataset = _load_dataset(documents, part.arrays)
    # Format 2 did not store the size of a trial's file, so it counts as unbounded.
    default_fraction = float(dataset.row_numbers[-1] == len(dataset.row_numbers))
    dataset = replace(dataset, sampling_fraction=part.metadata.get("fraction", default_fraction))
    questions = {
        tag: _load_question(run, suffix, dataset, by_tag(results)[tag])
        for tag, suffix in schema.get_role_suffixes(by_tag(results)).items()
    }
    ask_run = AskRun(
        results.question, frame, text_column, dataset, questions, run.manifest["settings"]
    )
    require(
        ask_run.answered_questions,
        f"{run.directory} has no answers to correct. Repeat its ask with --force.",
    )
    return ask_run


def dump_ask_run(ask_run: AskRun, staging_directory: Path) -> dict[str, Any]:
    """Writes a copy of the user's rows, and returns the parts by role."""
    # The answers file is the user's to edit, so the rows are stored beside it. JSON holds all
    # that a text format does, and Parquet holds dates.
    has_types = ask_run.settings["answers_format"].lower() in ("xlsx", "parquet")
    name, frame = f"kept-rows.{'parquet' if has_types else 'jsonl'}", ask_run.frame
    dataset = ask_run.dataset
    if ask_run.text_column not in frame:
        frame = frame.assign(**{_FALLBACK_TEXT_COLUMN: dataset.row_texts})
    processes.run_on_main_process(lambda: tables.write(frame, staging_directory / name))
    is_answerable = dataset.text_indices < dataset.answerable_count
    arrays = schema.dump_fields(dataset, schema.DATASET) | {
        "first": np.where(is_answerable, dataset.first_rows[dataset.text_indices], -1),
        "number": dataset.first_rows[: dataset.pool_size],
    }
    metadata = {"file": name, "text": ask_run.text_column, "fraction": dataset.sampling_fraction}
    parts = {schema.DATASET_ROLE: Part(metadata, arrays)}
    for tag, suffix in schema.get_role_suffixes(ask_run.questions).items():
        state = ask_run.questions[tag]
        question_parts = state.parts | {schema.OUTPUTS_ROLE: _dump_question(state, dataset)}
        if state.examples:
            arrays = schema.dump_fields(state.examples, schema.EXAMPLES)
            question_parts[schema.EXAMPLES_ROLE] = Part({}, arrays)
        parts |= {role + suffix: part for role, part in question_parts.items()}
    return parts


def _load_dataset(rows: list[Document], arrays: dict[str, np.ndarray]) -> TextDataset:
    first_rows = np.unique(arrays["first"][arrays["first"] >= 0])
    pool, answerable = ([rows[n].source for n in item] for item in (arrays["number"], first_rows))
    answerable = list(dict.fromkeys(answerable))
    fields = schema.load_fields(arrays, schema.DATASET)
    return TextDataset.from_rows(rows, pool, answerable, **fields)


def _dump_question(state: QuestionRun, dataset: TextDataset) -> Part:
    by_text = schema.dump_fields(state, schema.MODEL_OUTPUTS)
    by_text |= schema.dump_fields(state.annotations, schema.ANNOTATIONS)
    by_row = {key: v[dataset.text_indices] if len(v) else v for key, v in by_text.items()}
    row_spans = enumerate(dataset.expand(state.highlights))
    spans = np.array([(row, *span) for row, spans in row_spans for span in spans], np.int64)
    return Part({}, by_row | {"truth": state.gold_labels, "spans": spans.reshape(-1, 3)})


def _load_question(run: Run, suffix: str, dataset: TextDataset, results: AskResults) -> QuestionRun:
    by_row = StoredPart(run, schema.OUTPUTS_ROLE + suffix).arrays
    highlights: list[list[Span]] = [[] for _ in dataset.text_indices]
    for row, start, end in by_row.pop("spans").tolist():
        highlights[row].append((start, end))
    by_text = {key: v[dataset.first_rows] if len(v) else v for key, v in by_row.items()}
    roles = [role for role in run.manifest["parts"] if role != schema.DATASET_ROLE]
    parts = {r.removesuffix(suffix): StoredPart(run, r) for r in roles if r.endswith(suffix)}
    examples = parts.pop(schema.EXAMPLES_ROLE, None)
    if "source" not in by_text:
        by_text |= _migrate_format_2_labels(by_text)
    return QuestionRun(
        results=results,
        **schema.load_fields(by_text, schema.MODEL_OUTPUTS),
        highlights=[highlights[row] for row in dataset.first_rows.tolist()],
        annotations=Annotations(**schema.load_fields(by_text, schema.ANNOTATIONS)),
        gold_labels=by_row["truth"],
        parts=parts,
        examples=Examples(**schema.load_fields(examples.arrays, schema.EXAMPLES))
        if examples
        else None,
    )


def _migrate_format_2_labels(stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 2 recorded only which labels were audited. The others count as imported."""
    labels, audited = stored["label"], stored["audited"]
    imported = (labels != MISSING) & ~audited
    weight = compute_selection_weight(stored["asked"][imported].argmax(1) == labels[imported])
    sources = np.select([audited, imported], [LabelSource.AUDITED, LabelSource.IMPORTED], MISSING)
    # A weight above 0 marks a label that the stored model has seen.
    return {"source": sources, "weight": max(weight, 1e-6) * imported}
