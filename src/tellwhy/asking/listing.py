"""Which rows of a large file the report lists."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_ROWS, _CHARACTERS = 200_000, 40_000_000  # a larger page would open slowly


def listed(texts: Sequence[str], given: Sequence[np.ndarray]) -> np.ndarray:
    """A mask. Each answer's rows are taken in turn, so that a rare one is listed whole.

    `given` has the rows' answers to each question.
    """
    turns = np.min([pd.Series(each).groupby(each).cumcount() for each in given], axis=0)
    order = np.argsort(turns, kind="stable")[:_ROWS]
    fits = np.cumsum([len(texts[row]) for row in order]) <= _CHARACTERS
    return np.isin(np.arange(len(texts)), order[fits])
