"""Answered rows as lines for the terminal."""

from collections.abc import Iterator

import pandas as pd

from tellwhy.asking.question import tagged
from tellwhy.highlighting import Explanation
from tellwhy.io.tables import as_texts, get_column

_EXAMPLES, _OF_A_TAG = 5, 2


def every_row(table: pd.DataFrame) -> Iterator[Explanation | str]:
    """With tags, a row has a line for each tag that it was given."""
    tags, rows = table.attrs.get("tags", [None]), table[table.attrs["added"]].to_dict("records")
    for cell, row in zip(get_column(table, table.attrs["text"], "--text"), rows, strict=True):
        is_transcript = not pd.api.types.is_scalar(cell)
        text = row.get("evidence") or str(cell)[-200:] if is_transcript else as_texts([cell])[0]
        answers = {tag: row[tagged(tag, "prediction")] for tag in tags}
        answers = {tag: answer for tag, answer in answers.items() if answer is not None}
        if not (given := [tag for tag in answers if tag is None or answers[tag] == "yes"]):
            yield f"{'no tag' if answers else 'no answer'}: {text}"
        for tag in given:
            probability, spans = row[tagged(tag, "probability")], row.get(tagged(tag, "highlight"))
            yield Explanation(text, tag or answers[tag], probability, spans or [])


def examples(table: pd.DataFrame) -> Iterator[Explanation | str]:
    """The first rows of each answer or tag, so that a rare one is seen too."""
    if tags := table.attrs.get("tags"):
        given = table[[tagged(tag, "prediction") for tag in tags]] == "yes"
        first = (given & (given.cumsum() <= _OF_A_TAG)).any(axis=1)
    else:
        each = max(1, _EXAMPLES // max(1, table["prediction"].nunique()))
        first = table.groupby("prediction", sort=False).cumcount() < each
    return every_row(table[first].head(2 * _EXAMPLES))
