"""Rows of similar length, padded into tensors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import processes
from tellwhy.highlighting.labelled import UNMARKED
from tellwhy.highlighting.micro_batches import MicroBatcher
from tellwhy.highlighting.words import Corpus

_SENTENCE_END = re.compile(r"[.!?。！？]\W*$")
_CLAUSE_END = tuple(",;:，、；：")


@dataclass(frozen=True, eq=False)
class Batch:
    """Tensors have one row for each text. Those of shape [text, word] are padded on the right."""

    mask: Tensor
    """1 for a real word and 0 for padding."""
    words: Tensor
    """Each word's spelling, by number. On the CPU, as `features` are."""
    word_indices: Tensor
    """Each word's position in the corpus. On the CPU."""
    pauses: Tensor
    """How strong a break follows each word: 1 after a sentence, less after a clause."""
    rows: Tensor
    targets: Tensor | None
    """Class probabilities, [text, class]."""
    gold: Tensor | None
    """1 for a word that people marked, 0 for one they did not, -1 where nobody looked."""
    features: Mapping[str, Any]
    """The encoder's tables for the whole corpus."""
    micro_batcher: MicroBatcher
    progress: float = 1.0
    """How much of the stage has gone by, from 0 to 1."""
    answers: Tensor | None = None
    """The class that each highlight is to support, if another model has decided it."""

    def __getitem__(self, rows: Tensor) -> Batch:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        cut: Any = {
            name: value[rows] for name, value in values.items() if isinstance(value, Tensor)
        }
        return replace(self, **cut)


@dataclass(frozen=True, eq=False)
class Examples:
    """A corpus that an encoder has looked up, with its labels if it has any."""

    corpus: Corpus
    features: Mapping[str, Any]
    micro_batcher: MicroBatcher
    device: torch.device
    targets: np.ndarray | None = None
    gold: np.ndarray | None = None
    answers: np.ndarray | None = None

    @cached_property
    def _pauses(self) -> Tensor:
        return torch.tensor([_get_pause_after(word) for word in self.corpus.spellings])

    def batch(self, rows: np.ndarray, progress: float = 1.0) -> Batch:
        lengths = self.corpus.lengths[rows]
        columns = np.arange(lengths.max())
        real = columns < lengths[:, None]
        word_indices = self.corpus.starts[rows, None] + columns * real
        words = torch.from_numpy(self.corpus.words[word_indices])

        def moved(values: Any) -> Tensor:
            return torch.as_tensor(values, dtype=torch.float32, device=self.device)

        return Batch(
            mask=moved(real),
            words=words,
            word_indices=torch.from_numpy(word_indices),
            pauses=moved(self._pauses[words]),
            rows=torch.from_numpy(rows),
            targets=None if self.targets is None else moved(self.targets[rows]),
            gold=None
            if self.gold is None
            else moved(np.where(real, self.gold[word_indices], UNMARKED)),
            features=self.features,
            micro_batcher=self.micro_batcher,
            progress=progress,
            answers=None if self.answers is None else moved(self.answers[rows]).long(),
        )


def get_local_rows(rows: int) -> np.ndarray:
    """The rows that this process runs through the networks in training. See `MicroBatcher`."""
    return np.arange(processes.rank(), rows, processes.count())


def _get_pause_after(word: str) -> float:
    if word[-1].isalnum():
        return 0.0
    return 1.0 if _SENTENCE_END.search(word) else 0.4 if word.endswith(_CLAUSE_END) else 0.0
