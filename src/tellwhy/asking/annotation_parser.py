"""A person's labels, from a review sheet, the report's download, an answers file or any table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.asking.annotations import Label, LabelSource
from tellwhy.asking.documents import Document
from tellwhy.asking.label_sheets import RunCell
from tellwhy.asking.label_tables import (
    AnswerParser,
    check_agreement,
    get_cells,
    normalize_cell,
    read_examples,
)
from tellwhy.asking.numerals import counted
from tellwhy.asking.question import Tag, tagged
from tellwhy.asking.run import AskRun, QuestionRun
from tellwhy.asking.text_matching import TextMatcher, WrittenAnswers
from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.labels import MISSING, decode_labels
from tellwhy.core.progress import note, warn
from tellwhy.io.tables import as_texts, find_column, get_column
from tellwhy.io.tables.cells import is_blank

_MIN_FILLED_SHARE = 0.75
"""Of a review's rows down to the last label. With fewer, the user has chosen among them."""


@dataclass(frozen=True)
class _Sheet:
    table: pd.DataFrame
    name: str
    run_cells: list[RunCell | None]
    texts: list[str]

    def describe_line(self, line: int) -> str:
        return f"{self.name}, in the line with {self.texts[line][:50]!r}"


@dataclass(frozen=True)
class AnnotationParser:
    """The order of a file's lines does not matter."""

    ask_run: AskRun

    @property
    def columns(self) -> list[str]:
        """The names by which a file's header is found."""
        return [self.ask_run.text_column, "row", *(tagged(tag, "label") for tag in self._states)]

    def parse(self, table: pd.DataFrame, name: str) -> list[Label]:
        has_probability = self._has_column(table, "probability")
        # In an answers file, a column named `run` may be the user's own.
        is_users = has_probability and find_column(self.ask_run.frame, "run") is not None
        cells = map(normalize_cell, get_cells(table, "run"))
        run_cells = [None if is_users else RunCell.parse(cell) for cell in cells]
        answers = {tag: state.results.answers for tag, state in self._states.items()}
        if any(run_cells):
            labels = self._parse_sheet(self._create_sheet(table, name, run_cells))
        elif has_probability:
            labels = self._parse_answers(self._create_sheet(table, name, run_cells))
        else:
            names = self.ask_run.settings["text"]
            labels = self.match_examples(read_examples(table, name, answers, names))
        require(labels, f"{name} holds no label or correction. Fill some in, and save it.")
        check_agreement(labels, name, answers, self.ask_run.dataset.texts)
        return labels

    def match_examples(self, labels: Sequence[Label]) -> list[Label]:
        """Replaces each document that is one of the run's texts with its index."""
        matched = []
        for label in (label for label in labels if label.tag in self._states):
            document = label.text
            assert isinstance(document, Document)
            if not self.ask_run.settings.get("cleaned"):
                document = Document(document.source, document.source)
            index = self._matcher.find_by_text(document.source)
            matched.append(replace(label, text=document if index == MISSING else index))
        return matched

    @cached_property
    def _states(self) -> dict[Tag, QuestionRun]:
        return self.ask_run.answered_questions

    @cached_property
    def _matcher(self) -> TextMatcher:
        return TextMatcher(self.ask_run.dataset)

    def _has_column(self, table: pd.DataFrame, name: str) -> bool:
        return any(find_column(table, tagged(tag, name)) is not None for tag in self._states)

    def _create_sheet(self, table: pd.DataFrame, name: str, cells: list[RunCell | None]) -> _Sheet:
        column = self.ask_run.text_column
        for candidate in ("text", column) if any(cells) else (f"input_{column}", column, "text"):
            with suppress(TellwhyError):
                return _Sheet(table, name, cells, as_texts(get_column(table, candidate, "--text")))
        is_numbered = any(cells) and find_column(table, "row") is not None
        require(is_numbered, f"{name} has no column 'text'. Put it back.")
        return _Sheet(table, name, cells, [""] * len(table))

    def _parse_sheet(self, sheet: _Sheet) -> list[Label]:
        """A file from `review` or from the report."""
        run_id = str(next(iter(self._states.values())).results.run_id)
        require(
            {cell.run_id for cell in sheet.run_cells if cell} == {run_id},
            f"{sheet.name} is from another run, with another question or other texts. If its "
            "labels answer this run's question too, give it after --examples.",
        )
        require(
            self._has_column(sheet.table, "label"),
            f"{sheet.name} has no column {self.columns[2]!r}. Put it back.",
        )
        audit_cell = RunCell(run_id, LabelSource.AUDITED)
        indices, labels = self._match_sheet(sheet), []
        for position, (tag, state) in enumerate(self._states.items()):
            parser = AnswerParser(state.results.answers)
            cells = self._merge_edited_predictions(sheet, tag, position, indices)
            lines = [line for line, cell in enumerate(cells) if not is_blank(cell)]
            run_cells = [sheet.run_cells[line] for line in lines]
            require(
                all(run_cells) or audit_cell not in sheet.run_cells,
                f"{sheet.name} has lost part of its column 'run', and an audit's labels must not "
                f"teach. In that column, give each line {audit_cell} if it is from an audit, and "
                f"else {run_id}.",
            )
            ranks = [cell.rank for cell in run_cells if cell and cell.rank]
            is_selective = len(ranks) < _MIN_FILLED_SHARE * max(ranks, default=0)
            for line, run_cell in zip(lines, run_cells, strict=True):
                _check_matched(sheet, line, indices[line])
                source = run_cell.source if run_cell else LabelSource.VOLUNTEERED
                if is_selective and source == LabelSource.REQUESTED:
                    source = LabelSource.VOLUNTEERED
                answer = parser.parse(cells[line], sheet.describe_line(line))
                labels.append(Label(tag, indices[line], answer, source))
        return labels

    def _match_sheet(self, sheet: _Sheet) -> list[int]:
        """A spreadsheet may have made a date of a text, or have lost some of its characters."""
        indices, changed_count = list(map(self._matcher.find_by_text, sheet.texts)), 0
        for line, number in enumerate(get_cells(sheet.table, "row")):
            if indices[line] == MISSING and sheet.run_cells[line]:
                indices[line] = self._matcher.find_by_row_number(number)
                changed_count += indices[line] != MISSING
                if indices[line] == MISSING:
                    indices[line] = self._matcher.find_by_letters(sheet.texts[line])
        if changed_count:
            lines = counted(changed_count, "line")
            note(f"In {sheet.name}, the text of {lines} has changed, so 'row' was used to match.")
        return indices

    def _merge_edited_predictions(
        self, sheet: _Sheet, tag: Tag, position: int, indices: list[int]
    ) -> list[Any]:
        """The cells of `label`, with an edited `prediction` in place of a blank one."""
        state, cells = self._states[tag], get_cells(sheet.table, tagged(tag, "label"))
        parser, answers, unclear = AnswerParser(state.results.answers), state.final_answers, []
        for line, prediction in enumerate(get_cells(sheet.table, tagged(tag, "prediction"))):
            if is_blank(prediction) or not is_blank(cells[line]):
                continue
            run_cell, answer = sheet.run_cells[line], parser.find(prediction)
            if run_cell and len(run_cell.predictions) == len(self._states):
                cells[line] = None if answer == run_cell.predictions[position] else prediction
            elif indices[line] != MISSING and answer != answers[indices[line]]:
                unclear.append(line)
        if unclear:
            warn(
                f"{sheet.describe_line(unclear[0])}, and in {counted(len(unclear) - 1, 'other')}, "
                f"{tagged(tag, 'prediction')!r} is not this run's answer, and is not used. If you "
                f"edited it, copy it to {tagged(tag, 'label')!r}."
            )
        return cells

    def _parse_answers(self, sheet: _Sheet) -> list[Label]:
        """Of the run's answers file, only what a person has changed."""
        matcher, labels = self._matcher, []
        indices = [
            matcher.find_by_letters(text) if (n := matcher.find_by_text(text)) == MISSING else n
            for text in sheet.texts
        ]
        absent = sorted(set(matcher.row_indices) - set(indices))
        for tag, state in self._states.items():
            parser, written = AnswerParser(state.results.answers), self._get_written(sheet, tag)
            gold_cells = map(normalize_cell, get_cells(self.ask_run.frame, tagged(tag, "label")))
            unedited_labels = set(zip(matcher.row_indices, gold_cells, strict=True))
            columns = (get_cells(sheet.table, tagged(tag, c)) for c in ("label", "prediction"))
            is_bare = np.isnan(written.probabilities).all()
            for line, (label, prediction) in enumerate(zip(*columns, strict=True)):
                candidates = [indices[line]]
                if not written.get_answers(indices[line], line):
                    # A spreadsheet may have rewritten the text, as it does 00123 or 1/2.
                    candidates = [index for index in absent if written.get_answers(index, line)]
                # Another run's answer would pass for a correction, and could undo a label.
                require(
                    is_blank(prediction) or (candidates and not is_bare),
                    f"{sheet.describe_line(line)}: the text or probability is not that of this "
                    "run, so there is no telling what was corrected. Give the file to learn with "
                    "the run that wrote it, or give its labels after --examples.",
                )
                candidates = candidates or [indices[line]]
                answers = set().union(*(written.get_answers(n, line) for n in candidates))
                cell = None if normalize_cell(prediction) in answers else prediction
                pairs = {(index, normalize_cell(label)) for index in candidates}
                cell = cell if is_blank(label) or pairs & unedited_labels else label
                if not is_blank(cell):
                    index = candidates[0] if len(candidates) == 1 else MISSING
                    _check_matched(sheet, line, index)
                    answer = parser.parse(cell, sheet.describe_line(line))
                    labels.append(Label(tag, index, answer, LabelSource.VOLUNTEERED))
        return labels

    def _get_written(self, sheet: _Sheet, tag: Tag) -> WrittenAnswers:
        state, indices = self._states[tag], self.ask_run.dataset.canonical_indices.tolist()
        answers = map(normalize_cell, decode_labels(state.final_answers, state.results.answers))
        triples = zip(indices, state.final_probabilities.max(1).tolist(), answers, strict=True)
        cells = get_cells(sheet.table, tagged(tag, "probability"))
        return WrittenAnswers.from_cells(list(triples), cells)


def _check_matched(sheet: _Sheet, line: int, index: int) -> None:
    require(
        index != MISSING,
        f"{sheet.describe_line(line)}: the run has no such text. Restore the text, or delete the "
        "line.",
    )
