"""Runs sequences by the fastest route that gives what the model gives for each one alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tellwhy.core.errors import TellwhyError, first_line, require
from tellwhy.modeling.devices import needing_memory, retry_smaller
from tellwhy.modeling.models import rope_switch
from tellwhy.probing.extraction.forward import Forward, Route
from tellwhy.probing.extraction.packing import PrefixTree, build_trees, create_batches
from tellwhy.probing.extraction.sequences import TokenSequence

_TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.1, torch.float16: 0.1}
_TOO_LONG = (
    "One text alone does not fit in memory. Lower --max-tokens, or try --precision mixed, "
    "--device-map auto or a smaller model."
)
_CPU_BATCH_TOKENS, _MAX_BATCH_TOKENS = 768, 16384
_MIN_BATCH_BYTES = 400 << 20
_ACTIVATIONS_PER_WIDTH = 24  # values alive at the peak of a block, for each of a token's state


class SequenceOutput(NamedTuple):
    states: Tensor
    """[vector, layer, width]"""
    log_prob: Tensor
    """[1]"""


@dataclass
class RouteState:
    """What has been learned about running one model in one way."""

    batch_tokens: int
    route: Route = Route.SHARED
    """The fastest route that has not failed."""
    verified_lengths: dict[Route, int] = field(default_factory=dict)
    """The longest sequence on which each route has been checked."""


def create_runner(
    forward: Forward, route_states: dict[Any, RouteState], batch_tokens: int | None
) -> Runner:
    """With the model's entry of `route_states` for this way of reading, so a check runs once."""
    key = forward.in_decoder, forward.has_log_probs, tuple(forward.layers), forward.precision
    new_state = RouteState(batch_tokens or _get_default_batch_tokens(forward))
    return Runner(forward, route_states.setdefault(key, new_state))


def _get_default_batch_tokens(forward: Forward) -> int:
    """On a GPU, as many as keep the activations within a tenth of the weights' memory."""
    model = forward.model
    if model.device.type == "cpu":
        return _CPU_BATCH_TOKENS
    width = getattr(model.config.get_text_config(), "hidden_size", 1024)
    token_bytes = _ACTIVATIONS_PER_WIDTH * width * forward.dtype.itemsize
    batch_bytes = max(sum(weight.nbytes for weight in model.parameters()) // 10, _MIN_BATCH_BYTES)
    return min(batch_bytes // token_bytes, _MAX_BATCH_TOKENS)


@dataclass
class Runner:
    forward: Forward
    state: RouteState

    def run(
        self, sequences: Sequence[TokenSequence], advance: Callable[[float], None]
    ) -> Callable[[], list[SequenceOutput]]:
        """Starts the work. The result waits for the device, and returns outputs on the CPU."""
        switch_length, groups = rope_switch(self.forward.model), defaultdict(list)
        for index, sequence in enumerate(sequences):
            groups[sequence.length > switch_length].append(index)
        outputs: dict[int, SequenceOutput] = {}
        with self.forward.prepare_model():
            for indices in groups.values():
                group_outputs = self._run_verified([sequences[i] for i in indices], advance)
                outputs |= {indices[i]: output for i, output in group_outputs.items()}
        wait_for_copies = self._record_event()

        def get_outputs() -> list[SequenceOutput]:
            wait_for_copies()
            is_finite = all(np.isfinite(o.states.numpy().sum()) for o in outputs.values())
            require(
                is_finite,
                "The states are not finite. Check the weights, or use --precision float32.",
            )
            return [outputs[index] for index in range(len(sequences))]

        return get_outputs

    def _record_event(self) -> Callable[[], Any]:
        device = self.forward.model.device
        if device.type != "cuda":
            return lambda: None
        return torch.cuda.current_stream(device).record_event().synchronize

    def _run_verified(
        self, sequences: Sequence[TokenSequence], advance: Callable[[float], None]
    ) -> dict[int, SequenceOutput]:
        max_length, state = max(sequence.length for sequence in sequences), self.state
        while True:
            route = max(state.route, self.forward.get_fastest_route(max_length))
            trees = build_trees(sequences, share=route is Route.SHARED)
            if route is Route.SHARED and len(trees) == len(sequences):
                route = Route.HOOKED
            try:
                # Under the shortest tree's length, every batch is one tree.
                outputs, state.batch_tokens = retry_smaller(
                    partial(self._run_trees, trees, route, advance),
                    state.batch_tokens,
                    _TOO_LONG,
                    least=min(len(tree.ids) for tree in trees),
                )
                if route is Route.ALONE or max_length <= state.verified_lengths.get(route, 0):
                    return outputs
                if self._matches_plain_pass(trees, route, outputs):
                    state.verified_lengths[route] = max_length if route is Route.SHARED else 1 << 30
                    return outputs
            except TellwhyError:
                raise
            except Exception as error:  # a model may refuse a shortcut in any way
                if route is Route.ALONE:
                    raise TellwhyError(f"The model failed on text: {first_line(error)}") from error
            state.route = Route(route + 1)

    def _run_trees(
        self,
        trees: list[PrefixTree],
        route: Route,
        advance: Callable[[float], None],
        batch_tokens: int,
    ) -> dict[int, SequenceOutput]:
        outputs = {}
        for batch in create_batches(trees, batch_tokens) if route < Route.ALONE else zip(trees):
            members = [member for tree in batch for member in tree.members]
            # A non-blocking copy lets the next batch be prepared while a GPU works on this one.
            states, log_probs = (
                tensor.to("cpu", non_blocking=tensor.is_cuda)
                for tensor in self.forward(list(batch), route)
            )
            counts = [1 if self.forward.pooling else len(m.sequence.positions) for m in members]
            for member, *output in zip(
                members, states.split(counts), log_probs.split(1), strict=True
            ):
                outputs[member.sequence_index] = SequenceOutput(*output)
            advance(len(members))
        return outputs

    def _matches_plain_pass(
        self, trees: list[PrefixTree], route: Route, outputs: dict[int, SequenceOutput]
    ) -> bool:
        """Compares the sequences most likely to differ: the shortest, longest and most shifted."""
        members = [member for tree in trees for member in tree.members]
        samples = [min(members, key=lambda member: member.sequence.length)]
        if route is Route.SHARED:
            samples.append(max(members, key=lambda member: member.sequence.length))
            samples.append(max(members, key=lambda member: member.path[-1] - len(member.path)))
        tolerance = _TOLERANCE[self.forward.dtype]
        for index, sequence, _ in {member.sequence_index: member for member in samples}.values():
            with needing_memory(_TOO_LONG):
                plain_output = self.forward(build_trees([sequence], False), Route.ALONE)
            expected = SequenceOutput(*(tensor.cpu() for tensor in plain_output))
            error = (outputs[index].states - expected.states).norm(dim=(0, 2))
            log_probs = outputs[index].log_prob, expected.log_prob
            if not (
                torch.allclose(*log_probs, 10 * tolerance, 10 * tolerance, equal_nan=True)
                and (error <= tolerance * expected.states.norm(dim=(0, 2))).all()
            ):
                return False
        return True
