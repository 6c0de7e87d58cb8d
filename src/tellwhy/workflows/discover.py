"""`tellwhy discover`: the themes of a file, without given categories."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.asking.discovery.grouping import PassageGrouper
from tellwhy.asking.discovery.outputs import (
    RowIndex,
    build_columns,
    build_report_rows,
    build_results,
)
from tellwhy.asking.discovery.pipeline import Discovery
from tellwhy.asking.discovery.relevance import build_statement
from tellwhy.asking.documents import create_documents
from tellwhy.asking.groups import Groups
from tellwhy.asking.llm.config import LLMConnection
from tellwhy.asking.question import NO_AND_YES, Question
from tellwhy.asking.task import Task
from tellwhy.asking.teachers.config import TeacherConfig
from tellwhy.asking.teachers.language_model import DEFAULT_TEACHER_MODEL
from tellwhy.core import processes
from tellwhy.core.errors import require
from tellwhy.core.files import jsonable
from tellwhy.core.limits import MAX_ANSWERS
from tellwhy.io import tables
from tellwhy.io.runs import CODEBOOK, open_run_writer
from tellwhy.io.tables import Data, ReadOptions
from tellwhy.io.tables.frames import TextTable, append_columns, as_column_names
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.probing import Extraction
from tellwhy.report import write_report


def discover(
    data: Data,
    question: str | None = None,
    *,
    out: str | Path | None = None,
    themes: int | None = None,
    by: str | None = None,
    text: str | Sequence[str] = "text",
    seed: int = 0,
    embedding_model: str | None = None,
    entailment_model: str | None = None,
    multilingual: bool | None = None,
    device: str = "auto",
    reading: ReadOptions | None = None,
    answers_format: str = "csv",
    overwrite: bool = False,
    **llm_options: Any,
) -> pd.DataFrame:
    """Every row with its main `theme`, all its `themes`, and the main theme's `evidence`.

    `attrs["results"]` is results.json. With `question`, only the passages that bear on it are
    grouped. `themes` is the number of themes, which by default is selected from the texts. `by` is
    a column to compare by. `llm_options` are `llm`, `llm_url` and their limits, for the titles.
    """
    require(question is None or question.strip("¿?？. \n\t"), "The --question is empty.")
    require(
        themes is None or (isinstance(themes, int) and 2 <= themes < MAX_ANSWERS),
        f"--themes must be a whole number from 2 to {MAX_ANSWERS - 1}, not {themes!r}.",
    )
    question, llm = question and question.strip(), LLMConnection(**llm_options)
    config = TeacherConfig(
        embedding_model=embedding_model,
        entailment_model=entailment_model,
        multilingual=multilingual,
    )
    answers_file = tables.check_writable(f"answers.{answers_format}").name
    with (
        nullcontext() if out is None else open_run_writer(out, overwrite, [data], write_report)
    ) as writer:
        if writer and not overwrite:
            codebook = writer.directory / CODEBOOK
            fix = "Choose another --out, or pass --overwrite."
            require(not codebook.exists(), f"A run could replace {codebook}. {fix}")
        input_columns = (*as_column_names(text), *filter(None, [by]))
        frame = tables.read(data, reading or ReadOptions(), columns=input_columns)
        names = [tables.resolve_text_column(frame, n, input_columns) for n in as_column_names(text)]
        table = TextTable.from_columns(frame, names)
        tables.check_fits(table.frame, answers_file if writer else "answers.csv")
        groups = Groups.from_column(table.frame, by) if by else None
        documents = create_documents(table.cells, names)
        text_indices, texts = pd.factorize(np.array([d.text for d in documents], object))
        require(
            any(texts), f"The column {table.text_column!r} is empty. Name the texts with --text."
        )
        statement = question and build_statement(question)
        grouper, readable_texts, models = _load_models(config, device, statement, texts.tolist())

        def fit() -> Discovery:
            counts = np.bincount(text_indices)
            discovery = Discovery.fit(readable_texts, counts, grouper, statement, themes, seed)
            if llm.llm and discovery.groups:
                from tellwhy.asking.discovery.llm_titles import rewrite_titles  # needs the extra

                titled = rewrite_titles(discovery.groups, discovery.passages, question, llm)
                return replace(discovery, groups=titled)
            return discovery

        discovery = processes.run_on_main_process(fit)
        rows = RowIndex(documents, text_indices, groups, frame.drop(columns=names))
        results = replace(
            build_results(discovery, rows, question, statement),
            models=models | ({"llm": llm.llm} if llm.llm else {}),
            answers_file=answers_file if writer else None,
        )
        columns = build_columns(discovery, rows)
        frame = table.frame.set_axis(tables.get_index(data, np.arange(len(frame))))
        answers = append_columns(frame, columns, table.text_column)
        if writer:

            def write_files() -> None:
                tables.write(answers, writer.staging / answers_file)
                if discovery.groups:
                    discovery.build_codebook(question).save(writer.staging / CODEBOOK)

            processes.run_on_main_process(write_files)
            source = str(data) if isinstance(data, str | Path) else None
            settings = {"data": source, "text": names, "by": by, "themes": themes, "seed": seed}
            report_rows = build_report_rows(discovery, rows, columns)
            writer.finish("discover", {}, jsonable(results), report_rows, settings)
        answers.attrs["results"] = jsonable(results)
        return answers


def _load_models(
    config: TeacherConfig, device: str, statement: str | None, texts: list[str]
) -> tuple[PassageGrouper, list[str], dict[str, str]]:
    """The grouper, `texts` with "" for those that it cannot read, and the models' names."""
    asked = Question.from_choices(statement or "Is this relevant?", NO_AND_YES)
    config = config.resolve_language(asked, list(filter(None, texts)))
    extraction = config.resolve_extraction(Extraction(device=device), DEFAULT_TEACHER_MODEL)
    embedder = config.load_embedder([], RuntimeConfig.from_options(extraction))
    teacher = config.load_theme_teacher(embedder, extraction)
    is_readable = Task(asked, embedder, bool(config.multilingual)).find_answerable(texts)
    readable_texts = [text if keep else "" for text, keep in zip(texts, is_readable, strict=True)]
    models = {"embedding": embedder.encoder.name, "entailment": teacher.encoder.name}
    return PassageGrouper(embedder.embed, teacher.compute_log_odds), readable_texts, models
