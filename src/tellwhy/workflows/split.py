"""A table as the rows of a probe, with some of them held out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core import labels as labelling
from tellwhy.core import splits
from tellwhy.core.errors import require
from tellwhy.core.labels import MISSING
from tellwhy.core.progress import note
from tellwhy.io.tables import ReadOptions, get_column, get_labels
from tellwhy.probing import Pairs, Prompt, Transcripts
from tellwhy.probing.transcripts import UNNAMED_ANSWERS, get_context
from tellwhy.workflows.options import Columns

_MIN_PROMPT_GROUPS = 10


@dataclass(frozen=True)
class Split:
    pairs: Pairs
    labels: np.ndarray
    """Indices of the prompt's answers."""
    group_ids: np.ndarray
    row_numbers: np.ndarray
    """In the table that was read, from 1."""
    train: np.ndarray
    held_out: np.ndarray
    without_text: int = 0
    """How many rows of the table were blank, and are on neither side."""
    text: str = "text"
    """The column that was read as the text."""

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        prompt: Prompt,
        columns: Columns,
        reading: ReadOptions,
        held_out_share: float,
        seed: int,
    ) -> Split:
        if isinstance(prompt, Transcripts) and prompt.answers == UNNAMED_ANSWERS:
            labels = get_labels(frame, columns.label, reading)
            prompt = (
                prompt if labels is None else replace(prompt, answers=tuple(_order_classes(labels)))
            )
        pairs = prompt.fill(frame, columns.text)
        groups: Any = get_column(frame, columns.group, "--group") if columns.group else None
        if groups is None and isinstance(prompt, Transcripts):
            # Replies to one prompt are related, unless nearly all rows share a few prompts.
            contexts = [get_context(row) for row in pairs.rows]
            groups = contexts if len(set(contexts)) >= _MIN_PROMPT_GROUPS else None
        group_ids = splits.compute_group_ids(pairs.passages(), groups)
        indices = read_label_indices(frame, columns.label, reading, prompt.answers)
        sides = splits.split(group_ids, held_out_share, seed)
        return cls(pairs, indices, group_ids, frame.index.to_numpy() + 1, *sides)

    def select(self, mask: np.ndarray) -> Split:
        rows = np.flatnonzero(mask)
        train, held_out = (np.flatnonzero(np.isin(rows, s)) for s in (self.train, self.held_out))
        arrays = {
            name: getattr(self, name)[rows] for name in ("labels", "group_ids", "row_numbers")
        }
        return replace(self, pairs=self.pairs.take(rows), train=train, held_out=held_out, **arrays)

    def get_labels(self, rows: np.ndarray) -> list[Any]:
        return labelling.decode_labels(self.labels[rows], self.pairs.prompt.answers)

    def draw_labelled(self, count: int, option: str, seed: int) -> np.ndarray:
        """Training rows, drawn from each answer in turn."""
        rows = np.random.default_rng(seed).permutation(
            self.train[self.labels[self.train] != MISSING]
        )
        require(
            len(rows) >= count,
            f"{option} needs {count} labelled training rows, and there are {len(rows)}.",
        )
        ranks = pd.Series(rows).groupby(self.labels[rows]).cumcount().to_numpy()
        return rows[ranks.argsort(kind="stable")[:count]]

    def with_shots(self, count: int, seed: int) -> Split:
        rows = self.draw_labelled(count, "--shots", seed)
        prompt = self.pairs.prompt.with_examples(self.pairs.take(rows).rows, self.labels[rows])
        train = self.train[~np.isin(self.group_ids[self.train], self.group_ids[rows])]
        return replace(self, pairs=replace(self.pairs, prompt=prompt), train=train)


def read_label_indices(
    frame: pd.DataFrame, label: str, reading: ReadOptions, answers: Any
) -> np.ndarray:
    labels = get_labels(frame, label, reading)
    if labels is None:
        return np.full(len(frame), MISSING)
    return labelling.match(labels, answers, by_index=True)


def _order_classes(labels: pd.Series) -> list[Any]:
    """The benign class and then the one to detect: no and yes, 0 and 1, or else the rarer last."""
    classes, indices = labelling.encode(labelling.with_names(labels))
    require(
        len(classes) == 2,
        f"A probe of transcripts tells two classes apart, and the labels are {classes[:10]}.",
    )
    names = list(map(labelling.normalize_label, classes))
    meanings = [{"0": False, "1": True}.get(n, labelling.parse_boolean_label(n)) for n in names]
    if set(meanings) == {False, True}:
        return classes[:: 1 if meanings[1] else -1]
    classes = classes[:: 1 if (indices == 0).sum() >= (indices == 1).sum() else -1]
    note(f"{classes[0]!r} is taken as the benign class. To swap them, list both after --answers.")
    return classes
