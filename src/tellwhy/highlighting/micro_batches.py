"""Running a network on a batch in parts: to fit in memory, and to share it between processes.

Sparsity is measured over a whole batch, so the losses of its parts do not add up to its loss.
The networks' small outputs are therefore joined first, and every loss sees the whole batch.
Gradients flow back one part at a time, and the result does not depend on how it was divided.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from tellwhy.core import processes
from tellwhy.modeling.devices import retry_smaller


class Rows(Protocol):
    """What is needed of a batch."""

    @property
    def rows(self) -> Tensor: ...
    @property
    def mask(self) -> Tensor: ...
    def __getitem__(self, rows: Tensor) -> Self: ...


@dataclass
class MicroBatcher:
    words: int
    """The most words, padding included, in one part."""
    shared: bool = False
    """Whether each process takes only its own rows: those equal to its rank, modulo the count."""

    def run(
        self, network: Callable[..., Tensor], width: int, batch: Rows, *by_row: Tensor | None
    ) -> Tensor:
        """`network(batch, *by_row)`, which treats each row alone and gives [text, width]."""
        local_rows = torch.arange(len(batch.rows))
        if self.shared:
            local_rows = local_rows[batch.rows % processes.count() == processes.rank()]
        rows = min(len(batch.rows), max(1, self.words // batch.mask.shape[1]))
        outputs = self.within_memory(
            lambda: self._run_rows(network, local_rows, batch, by_row), batch, rows
        )
        if not self.shared:
            return torch.cat(outputs)
        spread = batch.mask.new_zeros(len(batch.rows), width)
        if outputs:
            spread = spread.index_copy(0, local_rows.to(spread.device), torch.cat(outputs))
        gathered = spread.detach().clone()
        torch.distributed.all_reduce(gathered)
        return gathered + (spread - spread.detach())

    def within_memory[Value](self, work: Callable[[], Value], batch: Rows, rows: int) -> Value:
        """`work()`, again with fewer than `rows` of the batch in a part if memory runs out."""

        def attempt(fewer: int) -> Value:
            if fewer < rows:
                self.words = min(self.words, fewer * batch.mask.shape[1])
            return work()

        return retry_smaller(attempt, rows, describe_oversized_text(batch))[0]

    def _run_rows(
        self,
        network: Callable[..., Tensor],
        rows: Tensor,
        batch: Rows,
        by_row: tuple[Tensor | None, ...],
    ) -> list[Tensor]:
        size = max(1, self.words // batch.mask.shape[1])
        if size >= len(rows) == len(batch.rows):
            return [network(batch, *by_row)]
        outputs = []
        for part in rows.split(size) if len(rows) else ():
            inputs = (batch[part], *(None if tensor is None else tensor[part] for tensor in by_row))
            if len(rows) > size and torch.is_grad_enabled():
                outputs.append(checkpoint(network, *inputs, use_reentrant=False))
            else:
                outputs.append(network(*inputs))
        return outputs


def describe_oversized_text(batch: Rows) -> str:
    return (
        f"One text of {batch.mask.shape[1]:,} words does not fit in memory. Choose a smaller "
        "encoder, leave it frozen, or split the text into several rows."
    )
