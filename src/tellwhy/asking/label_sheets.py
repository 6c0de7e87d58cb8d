"""The column `run` of a file of labels, which records how each of its rows was chosen."""

import re
from dataclasses import dataclass

from tellwhy.asking.annotations import LabelSource

_PATTERN = re.compile(r"(run-[0-9a-f]{10})(?:(-audit)|-review-(\d+)((?:-\d+)+))?")


@dataclass(frozen=True)
class RunCell:
    """The report's download holds the bare `run_id`."""

    run_id: str
    source: LabelSource = LabelSource.VOLUNTEERED
    rank: int = 0
    """In a review, the row's position from 1. Gaps show that rows were passed over."""
    predictions: tuple[int, ...] = ()
    """In a review, the answer index shown for each question. It shows which cells were edited."""

    @classmethod
    def parse(cls, text: str) -> RunCell | None:
        if not (match := _PATTERN.fullmatch(text)):
            return None
        run_id, audit, rank, predictions = match.groups()
        if rank:
            indices = tuple(map(int, predictions.split("-")[1:]))
            return cls(run_id, LabelSource.REQUESTED, int(rank), indices)
        return cls(run_id, LabelSource.AUDITED if audit else LabelSource.VOLUNTEERED)

    def __str__(self) -> str:
        if self.source == LabelSource.REQUESTED:
            return "-".join(map(str, [self.run_id, "review", self.rank, *self.predictions]))
        return self.run_id + "-audit" * (self.source == LabelSource.AUDITED)
