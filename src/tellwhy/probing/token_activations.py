"""The state of every token that was read. They stay in a file, and are read a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tellwhy.core.errors import TellwhyError
from tellwhy.probing.activations import Activations, resolve_layer

_SPAN_COLUMNS = 2
_BATCH_TOKENS = 4096


class TokenBatch(NamedTuple):
    states: Tensor
    """[token, width]: the rows' tokens, one row after another."""
    counts: list[int]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TokenActivations(Activations):
    """`stored` is [layer, token, width + 2]: a token's state, then its span in the passage."""

    offsets: np.ndarray
    """Each stored row's first token, and then the number of tokens."""
    release_pages: Callable[[], None] = field(default=lambda: None)
    """Returns the pages of `stored` that have been read to the operating system."""

    @property
    def shape(self) -> tuple[int, int, int, int, int]:
        row_count = len(self.offsets) - 1 if self.rows is None else len(self.rows)
        return row_count, 1, 1, len(self.layers), self.stored[0].shape[1] - _SPAN_COLUMNS

    @property
    def sides(self) -> tuple[Tensor, ...]:
        raise TellwhyError(
            "These activations hold a state for every token, which only an attention probe reads. "
            'Use tw.Attention, get_token_states(row, layer), or extract with read="mean".'
        )

    @property
    def states(self) -> Tensor:
        return self.sides[0]

    def get_token_states(self, row: int, layer: int) -> Tensor:
        """[token, width]"""
        return self._get_records(row, layer)[:, :-_SPAN_COLUMNS]

    def get_token_spans(self, row: int) -> Tensor:
        """[token, 2]: characters of the row's passage. A token of the template has (0, 0)."""
        return self._get_records(row, -1)[:, -_SPAN_COLUMNS:].long()

    def _get_records(self, row: int, layer: int) -> Tensor:
        index = np.arange(len(self))[row] if self.rows is None else int(self.rows[row])
        layer_index = self.layers.index(resolve_layer(layer, self.layers))
        return self.stored[layer_index][self.offsets[index] : self.offsets[index + 1]]

    def read_batch(self, rows: Sequence[int] | np.ndarray, layer: int) -> TokenBatch:
        parts = [self.get_token_states(row, layer) for row in rows]
        states = torch.cat(parts).to(self.fit_device)
        self.release_pages()
        return TokenBatch(states, [len(part) for part in parts])

    def iterate_batches(self, layer: int) -> Iterator[TokenBatch]:
        counts = np.diff(self.offsets)[slice(None) if self.rows is None else self.rows.numpy()]
        starts = np.flatnonzero(np.diff(counts.cumsum() // _BATCH_TOKENS)) + 1
        for rows in np.split(np.arange(len(self)), starts):
            yield self.read_batch(rows, layer)

    def pool_mean(self) -> Activations:
        """What `extract` gives with read="mean"."""
        means = [
            torch.cat([
                torch.stack([states.mean(0) for states in batch.states.split(batch.counts)]).cpu()
                for batch in self.iterate_batches(layer)
            ])
            for layer in self.layers
        ]  # fmt: skip
        origin = self.origin | {"extraction": self.origin["extraction"] | {"read": "mean"}}
        stored = torch.stack(means, 1)[:, None, None]
        return Activations(stored, self.layers, origin=origin, device=self.device)

    def get_tensors(self) -> dict[str, Tensor]:
        selected = self if self.rows is None else self._copy_selected_rows()
        assert isinstance(selected.stored, Tensor)
        return {"states": selected.stored, "token_offsets": torch.from_numpy(selected.offsets)}

    def _copy_selected_rows(self) -> TokenActivations:
        parts = [[self._get_records(row, n) for row in range(len(self))] for n in self.layers]
        offsets = np.cumsum([0, *map(len, parts[0])])
        stored = torch.stack([torch.cat(rows) for rows in parts])
        return replace(self, stored=stored, offsets=offsets, rows=None)
