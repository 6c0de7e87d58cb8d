"""`tellwhy ask`: teachers label a sample, and train a student for the rest."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.asking.annotation_parser import AnnotationParser
from tellwhy.asking.codebook import Codebook
from tellwhy.asking.documents import create_documents
from tellwhy.asking.groups import Groups
from tellwhy.asking.learning import Learner
from tellwhy.asking.llm.config import LLMConfig
from tellwhy.asking.model_storage import ClassifierLoader
from tellwhy.asking.outputs import write_outputs
from tellwhy.asking.pipeline import AskPipeline
from tellwhy.asking.question import NO_AND_YES, Choices, Question, Tag, tagged
from tellwhy.asking.run import AskRun
from tellwhy.asking.teachers.config import DEFAULT_TEACHERS, TeacherConfig
from tellwhy.asking.teachers.language_model import DEFAULT_TEACHER_MODEL
from tellwhy.asking.transfer import TransferPipeline
from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.labels import MISSING
from tellwhy.core.progress import note
from tellwhy.highlighting import Rationalizer, Sieve
from tellwhy.io import tables
from tellwhy.io.runs import open_run_writer
from tellwhy.io.tables import Data, ReadOptions
from tellwhy.io.tables.frames import TextTable, as_column_names
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.probing import CCS, Extraction, Model, Probe
from tellwhy.report import write_report
from tellwhy.workflows.learn import LabelFiles, apply_label_files
from tellwhy.workflows.options import Columns, job_settings
from tellwhy.workflows.question_source import QuestionSource
from tellwhy.workflows.split import read_label_indices


def ask(
    data: Data,
    question: str | None = None,
    answers: Choices = NO_AND_YES,
    *,
    out: str | Path | None = None,
    tags: Choices | None = None,
    codebook: str | Path | Codebook | None = None,
    examples: LabelFiles = None,
    from_run: str | Path | None = None,
    by: str | None = None,
    model: Model = DEFAULT_TEACHER_MODEL,
    keep: float | None = None,
    limit: int | None = None,
    force: bool = False,
    method: Probe | None = None,
    highlighter: Rationalizer | None = None,
    distractor: bool = False,
    misleading_prefix: bool = False,
    text: str | Sequence[str] | None = None,
    label: str = "label",
    group: str | None = None,
    extraction: Extraction | None = None,
    reading: ReadOptions | None = None,
    answers_format: str = "csv",
    overwrite: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Every row with its `prediction`, `probability`, `highlight`, `evidence` and `answered_by`.

    `attrs["verdict"]` says whether to trust them, and `attrs["results"]` is results.json. `answers`
    may map each answer to a description. Each of `tags` fills {tag} in the question, and starts the
    names of its own columns. `by` is a column to count by. `limit` is the number of rows that the
    readers read, and `force` answers even if no reader could. `options` are `readers`,
    `entailment_model`, `embedding_model`, `multilingual`, and for the user's own LLM `llm`,
    `llm_url` and the other fields of `LLMConfig`.

    In place of `question`, give a `codebook` file, or as `from_run` an earlier run whose questions,
    labels and models to use. `examples` are tables of labelled texts from any source. `text` is by
    default that of the earlier run, or else "text".
    """
    source = QuestionSource(question, answers, tags, codebook, from_run, examples)
    require(
        from_run is None or (limit, keep, highlighter) == (None, None, None),
        "--from-run uses the earlier run's models. Leave out --limit, --keep and --encoder.",
    )
    method, reading = method or CCS(), reading or ReadOptions()
    require(not method.supervised, f"ask uses no labels, and {method.name} needs them.")
    require(limit is None or limit > 0, f"--limit must be at least 1, not {limit}.")
    if keep is not None:
        highlighter = replace(highlighter or Sieve(), keep=keep)
    llm_config = LLMConfig(**{k: options.pop(k) for k in list(options) if k.startswith("llm")})
    require(
        not (llm_config.llm and highlighter),
        "With --llm the evidence is quotes and passages. Leave out --keep and --encoder.",
    )
    teacher_config = TeacherConfig(**options)
    uses_probe = distractor or misleading_prefix or method != CCS(seed=method.seed)
    if uses_probe and not teacher_config.readers:
        teacher_config = replace(teacher_config, readers=(*DEFAULT_TEACHERS, "probe"))
    extraction = teacher_config.resolve_extraction(extraction, model)
    plan = source.plan
    pipeline: AskPipeline | TransferPipeline
    if source.run:
        moved_model = model if isinstance(model, str) and model != DEFAULT_TEACHER_MODEL else None
        loader = ClassifierLoader(source.run, RuntimeConfig.from_options(extraction), moved_model)
        pipeline = TransferPipeline(loader, llm_config, source.guidance, method.seed)
    else:
        pipeline = AskPipeline(
            llm_config=llm_config,
            questions=source.questions,
            guidance=source.guidance,
            teacher_config=teacher_config,
            model=model,
            probe_method=method,
            highlighter=highlighter,
            extraction=extraction,
            limit=limit,
            force=force or bool(llm_config.llm) or len(plan.variants) > len(plan.entries),
            stress_tests=["distractor"] * distractor + ["misleading_prefix"] * misleading_prefix,
        )
    questions = {tag: pipeline.questions[tag] for tag in plan.entries or pipeline.questions}
    inputs = [data, *source.input_paths]
    answers_file = tables.check_writable(f"answers.{answers_format}").name
    with (
        nullcontext() if out is None else open_run_writer(out, overwrite, inputs, write_report)
    ) as writer:
        names = as_column_names(source.settings["text"] if text is None else text)
        table = _read_table(data, reading, names, [label, *filter(None, [group, by])])
        frame, text_column, names = table.frame, table.text_column, list(table.source_columns)
        tables.check_fits(frame, answers_file if writer else "answers.csv")
        if by:
            Groups.from_column(frame, by)  # validates --by before the work
        gold_labels = {
            tag: _read_gold_labels(frame, label, tag, reading, item)
            for tag, item in questions.items()
        }
        for tag in plan.entries:
            gold_labels |= dict.fromkeys(plan.get_wordings(tag), gold_labels[tag])
        example_files = source.read_examples(questions, names, reading)
        documents = create_documents(table.cells, names, source.settings["cleaned"])
        row_groups = tables.get_column(frame, group, "--group").tolist() if group else None
        require(
            any(document.text for document in documents),
            f"The column {text_column!r} is empty. Name the texts with --text.",
        )
        result = pipeline.run(
            documents, row_groups, gold_labels, writer.checkpoints if writer else None
        )
        if plan.entries:
            result = plan.select_wordings(result, list(chain(*example_files)))
        dataset, states, classifiers, embedder, entails = result

        rows, columns = dataset.row_numbers - 1, Columns(label=label, group=group)
        frame = frame.iloc[rows].set_axis(tables.get_index(data, rows))
        settings = job_settings(data, limit, columns, extraction=extraction, reading=reading)
        settings |= {"keep": highlighter and highlighter.keep} | source.settings
        settings |= {"text": names if len(names) > 1 else names[0], "by": by}
        settings |= {"answers_format": answers_format, "seed": method.seed}
        ask_run = AskRun(source.get_title(result), frame, text_column, dataset, states, settings)
        if example_files:
            learner = Learner(ask_run, embedder, lambda tag, _: classifiers[tag])  # type: ignore[arg-type, return-value]
            learner = replace(learner, refits=not llm_config.llm)
            label_files = list(map(AnnotationParser(ask_run).match_examples, example_files))
            ask_run = apply_label_files(learner, label_files)
        return write_outputs(ask_run, embedder, writer, entails)


def _read_table(
    data: Data, reading: ReadOptions, text_columns: list[str], other_columns: list[str]
) -> TextTable:
    columns = (*text_columns, *other_columns)
    frame = tables.read(data, reading, columns=columns)
    names = [tables.resolve_text_column(frame, name, columns) for name in text_columns]
    return TextTable.from_columns(frame, names)


def _read_gold_labels(
    frame: pd.DataFrame, label: str, tag: Tag, reading: ReadOptions, question: Question
) -> np.ndarray:
    """A column that is only called `label` may hold the answers to another question."""
    column = label and tagged(tag, label)
    if label == "label" and tables.find_column(frame, column) is None:
        column = ""
    try:
        return read_label_indices(frame, column, reading, question.answers)
    except TellwhyError as error:
        if label != "label":
            raise
        note(f"The column {column!r} is not used to score the answers. {error}")
        return np.full(len(frame), MISSING)
