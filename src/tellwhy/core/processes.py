"""One job in several processes, as `torchrun` and `accelerate launch` start it.

Every process runs the same code. With one process, nothing here imports anything.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import cache
from typing import Any

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.extras import require_extra


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def rank() -> int:
    return int(os.environ.get("RANK", "0")) if count() > 1 else 0


def is_main() -> bool:
    return rank() == 0


@cache
def state() -> Any:
    """Accelerate's view of the process group, which the first call joins."""
    # Without these, accelerate would run alone while each process did only its share of the rows.
    require(
        {"RANK", "LOCAL_RANK"} <= set(os.environ),
        f"WORLD_SIZE is {count()}, but RANK or LOCAL_RANK is not set. Start the command with "
        "torchrun or accelerate launch, or unset WORLD_SIZE to run one process.",
    )
    require_extra("accelerate", "Running in several processes")
    import torch
    from accelerate import PartialState

    timeout = timedelta(hours=6)  # the main process may download a model meanwhile
    has_gpus = torch.cuda.is_available()
    if has_gpus and not torch.distributed.is_initialized():
        # Accelerate would choose NCCL alone, which cannot send the tensors of --device cpu.
        torch.distributed.init_process_group("cpu:gloo,cuda:nccl", timeout=timeout)
    group = PartialState(cpu=not has_gpus, timeout=timeout)
    require(
        (group.num_processes, group.process_index) == (count(), rank()),
        f"WORLD_SIZE is {count()}, but accelerate has joined {group.num_processes} processes. "
        "Start the command with torchrun or accelerate launch, or unset WORLD_SIZE.",
    )
    atexit.register(group.destroy_process_group)
    return group


def gather[Value](value: Value) -> list[Value]:
    """Every process's value, in the order of their ranks."""
    if count() == 1:
        return [value]
    state()
    from accelerate.utils import gather_object

    return gather_object([value])


def map_shards[Value](work: Callable[[slice], Value], items: Sequence[Any]) -> list[Value]:
    """Each process does `work` on a slice of the items, and gets all the results, in order."""
    size = -(-len(items) // count())
    start = rank() * size
    results = gather([work(slice(start, start + size))] if start < len(items) or is_main() else [])
    return [result for process_results in results for result in process_results]


def map_round_robin[Item, Value](
    work: Callable[[Item], Value], items: Sequence[Item]
) -> Iterator[Value]:
    """The processes take an item each, turn after turn, and all get every result, in order."""
    for start in range(0, len(items), count()):
        round_items = items[start : start + count()]
        for process_results in gather(
            [work(round_items[rank()])] if rank() < len(round_items) else []
        ):
            yield from process_results


def run_on_main_process[Value](action: Callable[[], Value]) -> Value:
    """Runs `action` in the main process, and gives all of them its result or its refusal."""
    if count() == 1:
        return action()
    state()  # a wrong launch is refused before the work
    outcome: Any = None
    if is_main():
        try:
            outcome = action()
        except (TellwhyError, OSError) as error:
            outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, TellwhyError | OSError):
        raise outcome
    return outcome
