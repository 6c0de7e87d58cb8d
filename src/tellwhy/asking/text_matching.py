"""Finds a run's text for each line of a file, also where a spreadsheet has altered it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.asking.dataset import TextDataset, get_text_key
from tellwhy.core.labels import MISSING, normalize_label


@dataclass(frozen=True)
class TextMatcher:
    """Each method returns a canonical text index, or MISSING."""

    dataset: TextDataset

    def find_by_text(self, text: str) -> int:
        """A leading apostrophe may have been added to keep a spreadsheet from running the text."""
        unescaped = self._by_key.get(get_text_key(text.removeprefix("'")), MISSING)
        return self._by_key.get(get_text_key(text), unescaped)

    def find_by_row_number(self, cell: Any) -> int:
        return self._by_row_number.get(normalize_label(cell), MISSING)

    def find_by_letters(self, text: str) -> int:
        """For a text that lost its other characters to a legacy encoding."""
        return self._by_letters.get(_get_ascii_letters(text), MISSING)

    @cached_property
    def row_indices(self) -> list[int]:
        """For each row of the run's file."""
        return self.dataset.canonical_indices[self.dataset.text_indices].tolist()

    @cached_property
    def _by_key(self) -> dict[str, int]:
        indices = set(self.dataset.canonical_indices.tolist())
        keys = ((get_text_key(self.dataset.texts[index]), index) for index in indices)
        return {key: index for key, index in keys if key}

    @cached_property
    def _by_row_number(self) -> dict[str, int]:
        pairs = zip(self.dataset.row_numbers.tolist(), self.row_indices, strict=True)
        return {str(number): index for number, index in pairs if self.dataset.texts[index].strip()}

    @cached_property
    def _by_letters(self) -> dict[str, int]:
        """MISSING for letters that several texts share."""
        indices = dict[str, int]()
        for key, index in self._by_key.items():
            if len(letters := _get_ascii_letters(self.dataset.texts[index])) >= len(key) / 3:
                indices[letters] = MISSING if letters in indices else index
        return indices


@dataclass(frozen=True)
class WrittenAnswers:
    """What a run wrote in its answers file for one question, beside an edited copy of that file."""

    by_index: Mapping[int, set[tuple[float, str]]]
    """Probabilities and answers. Texts that differ only in case may have several."""
    probabilities: np.ndarray
    """For each line of the copy."""
    tolerance: float
    """How far a spreadsheet's rounding may have moved them."""

    @classmethod
    def from_cells(
        cls, written: Sequence[tuple[int, float, str]], cells: Sequence[Any]
    ) -> WrittenAnswers:
        by_index = defaultdict(set)
        for index, probability, answer in written:
            by_index[index].add((probability, answer))
        texts = pd.Series([str(cell).replace(",", ".") for cell in cells], dtype=object)
        values = pd.to_numeric(texts.str.rstrip("% "), errors="coerce").to_numpy(float)
        values = np.where(texts.str.endswith("%"), values / 100, values)
        is_rounded = (np.allclose(values, values.round(n), 0, 1e-9, True) for n in range(5))
        digits = next((n for n, rounded in enumerate(is_rounded) if rounded), 5)
        return cls(dict(by_index), values, 0.6 * 10.0**-digits)

    def get_answers(self, index: int, line: int) -> set[str]:
        """The answers written for the text `index` with the probability of `line`."""
        pairs, probability = self.by_index.get(index, ()), self.probabilities[line]
        is_blank = np.isnan(probability)
        return {answer for p, answer in pairs if is_blank or abs(p - probability) <= self.tolerance}


def _get_ascii_letters(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())
