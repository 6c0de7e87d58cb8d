"""`tellwhy learn`: a person's labels correct a run of `ask` or measure it, without its readers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tellwhy.asking.annotation_parser import AnnotationParser
from tellwhy.asking.annotations import Label
from tellwhy.asking.groups import Groups
from tellwhy.asking.label_tables import check_agreement, read_examples
from tellwhy.asking.learning import Learner, report_label_changes
from tellwhy.asking.model_storage import ClassifierLoader
from tellwhy.asking.outputs import write_outputs
from tellwhy.asking.question import Tag, tagged
from tellwhy.asking.run import AskRun
from tellwhy.asking.run_storage import load_ask_run
from tellwhy.core.errors import require
from tellwhy.inference.config import Serving
from tellwhy.io import tables
from tellwhy.io.runs import Run, open_run_writer
from tellwhy.io.tables import ReadOptions
from tellwhy.io.tables.frames import as_column_names
from tellwhy.report import write_report

type Labels = str | Path | pd.DataFrame
type LabelFiles = Labels | Sequence[Labels] | None


def learn(
    run: str | Path,
    *files: Labels | Sequence[Labels],
    examples: LabelFiles = None,
    out: str | Path | None = None,
    by: str | None = None,
    reading: ReadOptions | None = None,
    serving: Serving | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """The run's rows with better answers, as `ask` returns them. `out` is the new run.

    `files` are from `review` or the report, or are the run's answers with some corrected. Of
    `examples`, which may come from any source, only the texts and labels are read. The new run
    keeps the earlier labels too. Where two files label one text, the later one stands.
    """
    sources, reading = list_files(*files), reading or ReadOptions()
    inputs = [*sources, *list_files(examples)]
    require(inputs, "Give at least one file of labels, or --examples.")
    opened, serving = Run.open(run), serving or Serving()
    ask_run = load_ask_run(opened)
    parser = AnnotationParser(ask_run)
    answers = {tag: state.results.answers for tag, state in ask_run.answered_questions.items()}
    example_files = read_example_files(examples, answers, ask_run.settings["text"], reading)
    label_files = [parser.match_examples(labels) for labels in example_files]
    for source in sources:
        table = tables.read(source, reading, columns=parser.columns)
        label_files.append(parser.parse(table, _get_name(source)))
    if by is not None:
        ask_run = replace(ask_run, settings=ask_run.settings | {"by": by})
    if by:
        Groups.from_column(ask_run.frame, by)  # validates --by before the work
    loader = ClassifierLoader(opened, serving.get_runtime_config(cache=False), serving.model)
    with (
        nullcontext() if out is None else open_run_writer(out, overwrite, inputs, write_report)
    ) as writer:
        learned = apply_label_files(Learner.from_loader(ask_run, loader), label_files)
        return write_outputs(learned, loader.embedder, writer)


def apply_label_files(learner: Learner, label_files: Sequence[Sequence[Label]]) -> AskRun:
    states = learner.add_labels(learner.ask_run.questions, label_files)
    report_label_changes(learner.ask_run, states)
    return learner.finish(states)


def list_files(*items: LabelFiles) -> list[Labels]:
    lists = (item if isinstance(item, list | tuple) else [item] for item in items)
    return [source for sources in lists for source in sources if source is not None]


def read_example_files(
    examples: LabelFiles,
    answers: Mapping[Tag, Sequence[Any]],
    text: str | Sequence[str],
    reading: ReadOptions,
) -> Iterator[list[Label]]:
    columns = [*as_column_names(text), *(tagged(tag, "label") for tag in answers)]
    for source in list_files(examples):
        name, table = _get_name(source), tables.read(source, reading, columns=columns)
        labels = read_examples(table, name, answers, text)
        require(labels, f"{name} holds no label. Fill some in, and save it.")
        check_agreement(labels, name, answers)
        yield labels


def _get_name(source: Labels) -> str:
    return str(source) if isinstance(source, str | Path) else "The table"
