"""The `discover` command."""

from typing import Annotated

import tellwhy as tw
from tellwhy.asking.llm.config import LLMConnection
from tellwhy.cli.flags import MANY, TEXT, Overwrite, ReadingFlags, Source, flat
from tellwhy.cli.model_flags import Out
from tellwhy.cli.printing import show, show_table
from tellwhy.io.runs import CODEBOOK
from tellwhy.report.kinds.discover import build_summary, build_theme_table
from tellwhy.report.summary import parse_results


def discover(
    data: Source,
    /,
    *,
    out: Out,
    question: Annotated[str | None, TEXT] = None,
    themes: int | None = None,
    by: str | None = None,
    text: Annotated[tuple[str, ...], MANY] = ("text",),
    seed: int = 0,
    embedding_model: str | None = None,
    entailment_model: str | None = None,
    multilingual: bool | None = None,
    device: str = "auto",
    answers_format: str = "csv",
    overwrite: Overwrite = False,
    connection: Annotated[LLMConnection | None, flat("Titles by your LLM", 1)] = None,
    reading: ReadingFlags = None,
) -> None:
    """Find the themes of a file, with counts, quotes and a codebook for ask.

    Args:
        question: Group only what bears on it, as "What are people complaining about?".
        themes: How many themes to find. By default, the number is selected from the texts.
        by: A column to compare the themes by, or a column of dates to compare them by month.
        text: The column of the text, or several that are read together.
        seed: Selects the passages that the teacher scores for --question.
        embedding_model: The sentence model that groups passages. By default all-MiniLM-L6-v2.
        entailment_model: The teacher that checks titles, and finds what bears on --question.
        multilingual: Use multilingual models. By default, if a tenth of the texts are not English.
        device: Where the models run, such as cpu or cuda.
        answers_format: The suffix of the answers in the run directory, such as jsonl or xlsx.
    """
    table = tw.discover(
        data,
        question,
        out=out,
        themes=themes,
        by=by,
        text=text,
        seed=seed,
        embedding_model=embedding_model,
        entailment_model=entailment_model,
        multilingual=multilingual,
        device=device,
        reading=reading,
        answers_format=answers_format,
        overwrite=overwrite,
        **vars(connection or LLMConnection()),
    )
    results = parse_results("discover", table.attrs["results"])
    summary = build_summary(results)
    for item in (build_theme_table(results), *summary.tables):
        if item.rows:
            show_table(item)
            show("")
    show(summary.headline)
    if results.statement:
        show(f"Only passages that imply this were grouped: {results.statement}")
    show(f"Answers: {out / results.answers_file}", f"Report: {out / 'report.html'}")
    if results.themes:
        show(f"Codebook: {out / CODEBOOK}. Edit it, and give it to ask --codebook.")
