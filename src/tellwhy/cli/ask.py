"""The `ask` command."""

from pathlib import Path
from typing import Annotated, Any

import pandas as pd

import tellwhy as tw
from tellwhy import probing
from tellwhy.asking.llm.config import LLMConfig
from tellwhy.asking.question import NO_AND_YES
from tellwhy.asking.teachers.config import TeacherConfig
from tellwhy.asking.teachers.language_model import DEFAULT_TEACHER_MODEL
from tellwhy.cli import rows
from tellwhy.cli.flags import (
    MANY,
    TEXT,
    Overwrite,
    ReadingFlags,
    Source,
    Switch,
    flat,
)
from tellwhy.cli.model_flags import (
    ExtractionFlags,
    Model,
    Out,
    ProbeName,
)
from tellwhy.cli.printing import show_run
from tellwhy.core.errors import require


def ask(
    data: Source,
    /,
    *,
    out: Out,
    question: Annotated[str | None, TEXT] = None,
    codebook: Path | None = None,
    from_run: Path | None = None,
    examples: Annotated[tuple[Path, ...], MANY] = (),
    answers: Annotated[tuple[str, ...], MANY] = NO_AND_YES,
    tags: Annotated[tuple[str, ...], MANY] = (),
    describe: Annotated[tuple[str, ...], MANY] = (),
    text: Annotated[tuple[str, ...] | None, MANY] = None,
    label: str = "label",
    by: str | None = None,
    group: str | None = None,
    model: Model = DEFAULT_TEACHER_MODEL,
    keep: float | None = None,
    limit: int | None = None,
    encoder: str | None = None,
    method: ProbeName = "ccs",
    seed: int = 0,
    force: Switch = False,
    distractor: Switch = False,
    misleading_prefix: Switch = False,
    answers_format: str = "csv",
    overwrite: Overwrite = False,
    teacher_config: Annotated[TeacherConfig | None, flat("The readers", 1)] = None,
    llm_config: Annotated[LLMConfig | None, flat("Your own LLM", 0)] = None,
    extraction: ExtractionFlags = None,
    reading: ReadingFlags = None,
) -> None:
    """Answer a question about every row, with evidence and without labels.

    Args:
        question: What to ask of each text.
        codebook: A TOML file of questions, definitions and examples, in place of --question.
        from_run: An earlier run whose question, labels and model to use, in place of --question.
        examples: Files of labelled texts from any source, with the columns text and label.
        answers: The possible answers. By default no and yes.
        tags: Themes that a row may have several of. Each fills {tag} in a yes-or-no question.
        by: A column to count the answers by, or a column of dates to count them by month.
        describe: What an answer or a tag means, as "billing=charges and invoices".
        text: The column of the text, or several that are read together. By default text.
        label: A column of true answers, which only scores. Pass '' to leave it out.
        group: A column whose equal values mark rows that are held out together.
        keep: Mark this share of the words as evidence, in place of a whole passage.
        limit: How many rows the readers read. By default 600, or fewer if they are long.
        encoder: The model that marks words for --keep: gru, a name or a directory.
        seed: Decides which rows are read, and the training.
        force: Answer even if no reader found anything to go on.
        distractor: Test whether a random word after each text captures the probe.
        misleading_prefix: Test whether examples with wrong answers change the probe's answers.
        answers_format: The suffix of the answers in the run folder, such as jsonl or xlsx.
    """
    table = tw.ask(
        data,
        question,
        answers if tags else _described(answers, describe),
        out=out,
        tags=_described(tags, describe) if tags else None,
        codebook=codebook,
        examples=examples,
        from_run=from_run,
        by=by,
        model=model,
        limit=limit,
        force=force,
        method=probing.METHODS[method](seed=seed),
        keep=keep,
        highlighter=(tw.MCD if encoder == "gru" else tw.Sieve)(encoder=encoder, seed=seed)
        if keep or encoder
        else None,
        distractor=distractor,
        misleading_prefix=misleading_prefix,
        text=text,
        label=label,
        group=group,
        extraction=extraction,
        reading=reading,
        answers_format=answers_format,
        overwrite=overwrite,
        **vars(teacher_config or TeacherConfig()),
        **vars(llm_config or LLMConfig()),
    )
    show_answers(table, out)


def _described(answers: tuple[str, ...], descriptions: tuple[str, ...]) -> Any:
    meanings = dict.fromkeys(answers, "")
    for each in descriptions:
        answer, _, meaning = map(str.strip, each.partition("="))
        require(
            answer in meanings and meaning,
            f"--describe takes ANSWER=MEANING for one of {list(answers)}, not {each!r}.",
        )
        meanings[answer] = meaning
    return meanings if descriptions else answers


def show_answers(table: pd.DataFrame, out: Path) -> None:
    show_run("ask", table.attrs["results"], out, *rows.examples(table))
