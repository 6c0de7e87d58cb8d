"""A user's texts, labels and spans, checked and split for training."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core import labels as labelling
from tellwhy.core.errors import require
from tellwhy.core.limits import MAX_CLASSES
from tellwhy.core.splits import compute_group_ids, split
from tellwhy.highlighting.words import Span, overlapped, word_spans
from tellwhy.io.tables import as_texts
from tellwhy.io.tables.cells import OFFSET_KEYS, is_blank, parse_spans

UNMARKED = -1
Gold = list[list[Span] | None]


@dataclass(frozen=True)
class TrainingSet:
    """The rows that have both words and a label."""

    rows: np.ndarray
    """Their numbers in the user's data."""
    texts: list[str]
    classes: list[Any]
    targets: np.ndarray
    group_ids: np.ndarray
    queries: list[str] | None = None
    gold: np.ndarray | None = None
    """As `gold_marks` gives them."""

    @classmethod
    def from_labels(
        cls, texts: list[str], labels: Any, classes: Sequence[Any] | None, groups: Any
    ) -> TrainingSet:
        names, targets = _targets(labels, classes)
        require_one_per_text("label", targets, texts)
        rows = np.flatnonzero(
            targets.any(1) & np.array([bool(text.strip()) for text in texts], bool)
        )
        require(
            np.count_nonzero(targets[rows].any(0)) > 1,
            "Training needs texts of at least two classes. Check the text and label columns.",
        )
        group_ids = compute_group_ids(texts, groups)[rows]
        return cls(rows, [texts[row] for row in rows], names, targets[rows], group_ids)

    def split(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Positions to train on and to validate on. In a small file the share grows.

        No seed decides them, so that seeds and methods are compared on the same rows.
        """
        for tried in (share, max(share, 0.25), max(share, 0.5)):
            train, validation = split(self.group_ids, tried, strata=self.targets.argmax(1))
            if len(validation) > 1:
                break
        require(
            len(validation),
            f"None of the {len(self.texts)} usable rows can be held out for validation. Give at "
            "least two different texts, in different groups, of some class.",
        )
        return train, validation


def parse_texts(texts: Any) -> list[str]:
    require(
        isinstance(texts, Iterable) and not isinstance(texts, str | bytes | dict | pd.DataFrame),
        'Give a list or a column of texts, such as frame["text"].',
    )
    return as_texts(texts)


def require_one_per_text(what: str, values: Any, texts: Sequence[str]) -> None:
    require(
        len(values) == len(texts),
        f"There are {len(texts):,} texts and {len(values):,} {what}s. Give one for each text.",
    )


def gold_spans(spans: Iterable[Any], texts: Sequence[str]) -> Gold:
    """Lists of spans, or such lists in JSON. A row with none has no annotation.

    A span is [start, end), perhaps with a label after it, or has the keys `start` and `end`.
    """
    cells = list(spans)
    require_one_per_text("span list", cells, texts)
    return [
        _row_spans(cell, text, row)
        for row, (cell, text) in enumerate(zip(cells, texts, strict=True))
    ]


def gold_marks(texts: Sequence[str], gold: Gold) -> np.ndarray:
    """For every word of the corpus: 1, 0, or `UNMARKED` in a row without annotation."""
    marks = []
    for text, spans in zip(texts, gold, strict=True):
        words = word_spans(text)
        marks.append(overlapped(words, spans) if spans else np.full(len(words), UNMARKED))
    return np.concatenate(marks).astype(np.int8)


def _row_spans(cell: Any, text: str, row: int) -> list[Span] | None:
    if is_blank(cell):
        return None
    try:
        pairs = [_offsets(span, text) for span in parse_spans(cell)]
        valid = all(a == int(a) and b == int(b) and 0 <= a <= b <= len(text) for a, b in pairs)
    except ValueError, TypeError, OverflowError, AttributeError:
        valid = False
    require(
        valid,
        f"The spans of row {row + 1}, {str(cell)[:60]}, are not [start, end) character offsets "
        f"into its text of {len(text)} characters. Correct them, or name another with --spans.",
    )
    return [(int(start), int(end)) for start, end in pairs if start < end] or None


def _offsets(span: Any, text: str) -> tuple[Any, Any]:
    if not isinstance(span, dict):
        start, end, *label = span
        if len(label) > 1 or not all(isinstance(item, str) for item in label):
            raise ValueError
        return start, end
    start, end = (span[name] for name in OFFSET_KEYS if name in span)
    # Label Studio quotes the words, which shows offsets that were counted in another way.
    quoted = (span.get("text") or "").replace("\\n", "\n").split()
    if quoted and quoted != text[start:end].split():
        raise ValueError
    return start, end


def _targets(labels: Any, classes: Sequence[Any] | None) -> tuple[list[Any], np.ndarray]:
    """The classes, and probabilities [row, class] that are all 0 where there is no label."""
    require(isinstance(labels, Iterable) and not isinstance(labels, str), "Give a list of labels.")
    labels = labels if hasattr(labels, "ndim") else list(labels)
    names = None if classes is None else list(classes)
    if names is not None:
        require(
            len({labelling.normalize_label(name) for name in names}) == len(names) <= MAX_CLASSES,
            f"classes must be different from one another, and at most {MAX_CLASSES:,}.",
        )
    first: Any = next(iter(labels), None)
    if getattr(labels, "ndim", 1) == 2 or (np.ndim(first) == 1 and np.size(first) > 1):
        try:
            rows = labels.tolist() if isinstance(labels, pd.Series) else labels
            soft = np.array(np.asarray(rows), dtype=np.float32)
        except ValueError:
            soft = np.full((1, 1), np.nan)
        names = names or list(range(soft.shape[1]))
        require(
            soft.shape[1] == len(names)
            and (soft >= 0).all()
            and np.allclose(soft.sum(1), 1, atol=1e-2),
            "A label must be one class, or a probability for each class, and those must sum to 1.",
        )
        return names, soft
    names, indices = (names, labelling.match(labels, names)) if names else labelling.encode(labels)
    return names, (indices[:, None] == np.arange(len(names))).astype(np.float32)
