"""The three things that make an encoder: its settings, its feature extractor and its network."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from tellwhy.core.errors import require
from tellwhy.core.settings import Settings
from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.words import Corpus

Role = Literal["generator", "predictor", "classifier"]
"""The network that an encoder is part of. A classifier reads whole texts, with attention."""
_shared: ContextVar[dict[Any, Any] | None] = ContextVar("shared", default=None)


@dataclass(frozen=True)
class Runtime:
    """Where an encoder runs, which is no part of what it learned."""

    device: torch.device
    mixed: bool = False
    """Whether training may use bfloat16. Inference never does."""
    trust_remote_code: bool = False
    moved_to: str | None = None


@dataclass(frozen=True, kw_only=True)
class Encoder(Settings):
    dropout: float = 0.2
    """The share of a word's features that is dropped in training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.dropout < 1, f"dropout must be from 0 to under 1, not {self.dropout}.")

    def find_unreadable_texts(self, texts: Sequence[str], runtime: Runtime) -> np.ndarray:
        """As `FeatureExtractor.find_unreadable_texts`, before an extractor has been fitted."""
        return np.zeros(len(texts), bool)

    def format_unreadable_error(self, what: str) -> str:
        """The cause and the fix, for texts that `find_unreadable_texts` finds."""
        return f"The encoder cannot read {what}."

    def fit_extractor(self, corpus: Corpus, rows: np.ndarray, runtime: Runtime) -> FeatureExtractor:
        """The extractor for training on those rows."""
        raise NotImplementedError

    def restore(
        self, learned: dict[str, Any], tensors: dict[str, Tensor], runtime: Runtime
    ) -> FeatureExtractor:
        """Undoes `FeatureExtractor.state_dict`."""
        raise NotImplementedError


class FeatureExtractor:
    """What is known of words before training, and shared by all of a method's networks."""

    max_batch_words: ClassVar[int] = 1 << 16

    def find_unreadable_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Whether so little of each text is known that an answer would be a guess."""
        return np.zeros(len(texts), bool)

    def extract_features(self, corpus: Corpus, training: bool) -> dict[str, Any]:
        """The tables that the networks find in `batch.features`.

        Training batches texts of like "sizes", if those are given, and else of like lengths.
        """
        raise NotImplementedError

    def create_network(self, role: Role) -> WordNetwork:
        raise NotImplementedError

    def state_dict(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        raise NotImplementedError


class WordNetwork(nn.Module):
    """Gives a state to each word.

    A generator passes no selection. A predictor passes one, and then what `pool` makes of the
    states must not depend on any word outside it, while its gradient reaches every word.
    """

    width: int

    def forward(self, batch: Batch, selection: Tensor | None) -> Tensor:
        raise NotImplementedError

    def pool(self, states: Tensor, batch: Batch, selection: Tensor) -> Tensor:
        raise NotImplementedError

    def pretrained(self) -> list[nn.Parameter]:
        """The weights that learn at the encoder's own rate."""
        return []


class KeptAttention(nn.Linear):
    """Attention over the kept words. A dropped word's gradient says what keeping it would add."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 1)

    def pool(self, states: Tensor, selection: Tensor) -> Tensor:
        # Bounded logits need no shift before exp, and the 1 below lets a selection be empty.
        weights = selection * (4 * (self(states)[..., 0].float() / 4).tanh()).exp()
        weights = weights / (1 + weights.sum(1, keepdim=True))
        return (weights.to(states.dtype)[..., None] * states).sum(1)


@contextmanager
def sharing_states() -> Iterator[None]:
    """Within it, fits on the same texts with the same frozen encoder encode them only once."""
    outer = _shared.get()
    token = _shared.set({} if outer is None else outer)
    try:
        yield
    finally:
        _shared.reset(token)


def shared[Value](key: Callable[[], Any], compute: Callable[[], Value]) -> Value:
    kept = _shared.get()
    if kept is None:
        return compute()
    if (name := key()) not in kept:
        kept[name] = compute()
    return kept[name]
