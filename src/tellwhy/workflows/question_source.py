"""Where the questions of `ask` come from: its arguments, a codebook or an earlier run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tellwhy.asking.annotations import Label
from tellwhy.asking.codebook import Codebook, CodebookQuestion
from tellwhy.asking.label_tables import check_agreement
from tellwhy.asking.pipeline import PipelineResult
from tellwhy.asking.question import NO_AND_YES, Choices, Question, Tag
from tellwhy.asking.wordings import CodebookPlan
from tellwhy.core.errors import require
from tellwhy.io.runs import Run
from tellwhy.io.tables import ReadOptions
from tellwhy.workflows.learn import LabelFiles, list_files, read_example_files


@dataclass(frozen=True)
class QuestionSource:
    question: str | None
    answers: Choices
    tags: Choices | None
    codebook: str | Path | Codebook | None
    from_run: str | Path | None
    examples: LabelFiles

    def __post_init__(self) -> None:
        require(
            [self.question, self.codebook, self.from_run].count(None) == 2,
            "Give exactly one of --question, --codebook and --from-run.",
        )
        require(
            self.question is not None or (tuple(self.answers) == NO_AND_YES and self.tags is None),
            "--codebook and --from-run bring their own answers. Leave out --answers, --tags and "
            "--describe.",
        )

    @cached_property
    def run(self) -> Run | None:
        return None if self.from_run is None else Run.open(self.from_run)

    @cached_property
    def plan(self) -> CodebookPlan:
        """It is empty without --codebook."""
        if isinstance(self.codebook, str | Path):
            return CodebookPlan(Codebook.load(self.codebook))
        return CodebookPlan(self.codebook or Codebook(()))

    @property
    def questions(self) -> dict[Tag, Question]:
        """For `AskPipeline`, with each wording under a tag of its own."""
        return self.plan.questions or Question.by_tag(self.question or "", self.answers, self.tags)

    @property
    def guidance(self) -> dict[Tag, CodebookQuestion]:
        if content := self.run and self.run.manifest["settings"].get("codebook_content"):
            return CodebookPlan(Codebook.from_dict(content)).entries
        return self.plan.variants

    @property
    def input_paths(self) -> list[Any]:
        return [self.codebook, *list_files(self.examples), *(self.run.paths if self.run else ())]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Entries of the run's settings, and with --from-run the default of `text`."""
        if self.run:
            earlier = self.run.manifest["settings"]
            inherited = {key: earlier.get(key) for key in ("text", "keep", "codebook_content")}
            cleaned = earlier.get("cleaned", False)
            return inherited | {"cleaned": cleaned, "from_run": str(self.from_run)}
        settings: dict[str, Any] = {"text": "text", "cleaned": True}
        if self.codebook is not None:
            settings["codebook"] = (
                None if isinstance(self.codebook, Codebook) else str(self.codebook)
            )
            settings["codebook_content"] = self.plan.codebook.to_dict()
        return settings

    def read_examples(
        self, questions: dict[Tag, Question], text_columns: list[str], reading: ReadOptions
    ) -> list[list[Label]]:
        """The labels of the codebook and of each file, where it has any."""
        # The other options describe the layout of DATA, and would skip rows of another file.
        reading = ReadOptions(encoding=reading.encoding)
        answers = {tag: question.answers for tag, question in questions.items()}
        check_agreement(codebook_labels := self.plan.list_examples(), "The codebook", answers)
        files = [
            codebook_labels,
            *read_example_files(self.examples, answers, text_columns, reading),
        ]
        self.plan.check_examples([label for labels in files for label in labels])
        return list(filter(None, files))

    def get_title(self, result: PipelineResult) -> str:
        if self.run:
            return str(self.run.results["question"])
        texts = (state.results.question for state in result.states.values())
        return (self.question or " ".join(texts)).strip()
