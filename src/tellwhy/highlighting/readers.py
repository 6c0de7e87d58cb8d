"""The field's file formats, each read into a DataFrame of `text`, `label` and `spans`."""

import csv
import gzip
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from tellwhy.core.errors import TellwhyError, first_line, require
from tellwhy.highlighting.words import join_marked
from tellwhy.io.tables import Data, find_column, read

BEER_ASPECTS = ("appearance", "aroma", "palate", "taste", "overall")


def read_marked_tokens(
    data: Data, tokens: str = "tokens", marks: str = "marks", label: str = "label"
) -> pd.DataFrame:
    """Any table with tokens and a 0 or 1 for each: as lists, JSON lists or spaced strings."""
    frame = read(data, columns=(tokens, marks, label))
    named = {"tokens=": tokens, "marks=": marks, "label=": label}
    columns = [frame[find_column(frame, name, option)] for option, name in named.items()]
    with _reading("The table", "rows of tokens and marks"):
        return _table(
            _record(_items(words), [float(mark) for mark in _items(flags)] or None, value)
            for words, flags, value in zip(*columns, strict=True)
        )


def read_eraser(folder: str | Path, split: str = "train") -> pd.DataFrame:
    """An ERASER folder: SPLIT.jsonl, and docs/ or docs.jsonl. A row's documents are joined."""
    folder = Path(folder)
    with _reading(folder, "an ERASER folder"):
        if (folder / "docs.jsonl").exists():
            documents = {
                doc["docid"]: doc["document"] for doc in _json_lines(folder / "docs.jsonl")
            }
        else:
            files = (path for path in (folder / "docs").iterdir() if path.is_file())
            documents = {path.name: path.read_text("utf-8") for path in files}
        records = []
        for row in _json_lines(folder / f"{split}.jsonl"):
            evidences = [
                evidence for evidence_group in row["evidences"] for evidence in evidence_group
            ]
            cited = sorted({evidence["docid"] for evidence in evidences})
            tokens, marks = [], []
            for name in row.get("docids") or cited or [row["annotation_id"]]:
                document_tokens = [
                    t for line in documents[name].splitlines() for t in line.strip().split(" ") if t
                ]
                tokens += document_tokens
                ranges = [
                    (e["start_token"], e["end_token"]) for e in evidences if e["docid"] == name
                ]
                marks += _marks(len(document_tokens), ranges)
            records.append(_record(tokens, marks, row["classification"], query=row.get("query")))
        return _table(records)


def read_hatexplain(path: str | Path, split: str | None = None) -> pd.DataFrame:
    """HateXplain's dataset.json, by strict majority. Posts with no majority label are left out.

    `split` (train, val or test) is looked up in post_id_divisions.json beside it.
    """
    path = Path(path)
    with _reading(path, "HateXplain's dataset.json"):
        posts = json.loads(path.read_bytes())
        divisions = path.with_name("post_id_divisions.json")
        records = []
        for name in json.loads(divisions.read_bytes())[split] if split else posts:
            tokens, annotators = posts[name]["post_tokens"], posts[name]["annotators"]
            label, votes = Counter(vote["label"] for vote in annotators).most_common(1)[0]
            # A few of the published rationales do not have their post's length.
            marked = [marks for marks in posts[name]["rationales"] if len(marks) == len(tokens)]
            marks = [2 * sum(word) > len(marked) for word in zip(*marked, strict=True)]
            if 2 * votes > len(annotators):
                records.append(_record(tokens, marks or None, label, id=name))
        return _table(records)


def read_beer(path: str | Path, aspect: str = "appearance") -> pd.DataFrame:
    """BeerAdvocate's annotations.json, or a file of five ratings and a review on each line.

    A rating up to 0.4 is negative and one from 0.6 is positive. Reviews between are left out.
    """
    require(aspect in BEER_ASPECTS, f"aspect must be one of {BEER_ASPECTS}, not {aspect!r}.")
    column = BEER_ASPECTS.index(aspect)
    with _reading(path, "a Beer file"):
        records = []
        for line in _lines(Path(path)):
            if line.startswith("{"):
                row = json.loads(line)
                tokens, ratings = row["x"], row["y"]
                marks = _marks(len(tokens), row[str(column)])
            else:
                fields = line.split()
                tokens, ratings, marks = fields[5:], fields[:5], None
            if not 0.4 < (rating := float(ratings[column])) < 0.6:
                records.append(_record(tokens, marks, "positive" if rating > 0.5 else "negative"))
        return _table(records)


def read_r2a(path: str | Path) -> pd.DataFrame:
    """An R2A file: tab-separated `label`, `text` and, if it is annotated, `rationale`."""
    with _reading(path, "an R2A file"):
        records = []
        for row in csv.DictReader(_lines(Path(path)), delimiter="\t", quoting=csv.QUOTE_NONE):
            tokens, label = row["text"].split(), float(row["label"])
            marks = [int(mark) for mark in (row.get("rationale") or "").split()]
            if not any(marks[len(tokens) :]):  # a few published rows end in a spare 0
                del marks[len(tokens) :]
            if not label.is_integer():
                raise ValueError(f"the label {label} is a rating, not a class")
            records.append(_record(tokens, marks or None, int(label)))
        return _table(records)


def _record(
    tokens: Sequence[Any], marks: Sequence[Any] | None, label: Any, **others: Any
) -> dict[str, Any]:
    if marks is not None and (len(marks) != len(tokens) or not set(marks) <= {0, 1}):
        raise ValueError(f"a row of {len(tokens)} tokens needs as many marks, each 0 or 1")
    words, end = [], -1
    for token in tokens:
        words.append((end + 1, end := end + 1 + len(str(token))))
    spans = [list(span) for span in join_marked(words, marks)] if marks else []
    return {"text": " ".join(map(str, tokens)), "label": label, "spans": spans or None, **others}


def _marks(tokens: int, ranges: Iterable[Sequence[int]]) -> list[bool]:
    marks = [False] * tokens
    for start, end in ranges:
        if not 0 <= start <= end <= tokens:
            raise ValueError(f"the evidence {start} to {end} is outside a text of {tokens} tokens")
        marks[start:end] = [True] * (end - start)
    return marks


def _items(cell: Any) -> list[Any]:
    if not pd.api.types.is_scalar(cell):
        return list(cell)
    text = "" if pd.isna(cell) else str(cell)
    try:
        return json.loads(text) if text.startswith("[") else text.split()
    except ValueError:
        return text.split()


def _table(records: Iterable[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(list(records))
    if frame.empty:
        raise ValueError("it has no usable rows")
    return frame


def _lines(path: Path) -> list[str]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return [line.rstrip("\n") for line in file if line.strip()]


def _json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in _lines(path)]


@contextmanager
def _reading(source: str | Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, EOFError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise TellwhyError(
            f"{source} could not be read as {kind} ({reason}). Check the path and the format."
        ) from error
