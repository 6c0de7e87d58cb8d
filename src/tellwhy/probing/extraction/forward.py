"""One forward pass: the states at the read positions, and the answers' log-probabilities."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import IntEnum
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tellwhy.core.errors import require
from tellwhy.modeling.linear import FastLinear
from tellwhy.modeling.models import hub_kernels, quiet_transformers, require_trained
from tellwhy.modeling.precision import get_compute_dtype, use_precision
from tellwhy.probing.extraction.language_model import LoadedModel
from tellwhy.probing.extraction.layers import evaluation_mode, find_blocks, get_side
from tellwhy.probing.extraction.options import Extraction
from tellwhy.probing.extraction.packing import PrefixTree

_PACKED_WEIGHT_BYTES = 1 << 30
_TOKEN_LAYER_DEPTHS = (0.43, 0.53, 0.63)  # every token of every layer would fill a disk


class Route(IntEnum):
    """Ways to run a model, fastest first. Each assumes less than the one before."""

    SHARED = 0  # common prefixes are computed once
    HOOKED = 1  # hooks take the states, and the model stops early
    PADDED = 2  # the model's own hidden_states, in batches
    ALONE = 3  # the same, one sequence at a time


class _StopForward(Exception):
    """Stops a forward pass after the last requested layer."""


class Forward:
    """A model, the side of it that is read, and the layers that are kept."""

    def __init__(
        self, loaded: LoadedModel, options: Extraction, in_decoder: bool, pack_weights: bool
    ) -> None:
        self.loaded, self.model, self.in_decoder = loaded, loaded.model, in_decoder
        self.precision, config = options.precision, loaded.model.config
        self.dtype, self.device = self.model.dtype, self.model.device
        if not getattr(self.model, "is_quantized", False):
            self.dtype = get_compute_dtype(options.precision, self.model.dtype)
        self.pooling = options.read if options.read in ("mean", "max") else None
        self.is_causal = in_decoder or loaded.is_causal
        self.linear = FastLinear(_PACKED_WEIGHT_BYTES if pack_weights else 0)
        side = get_side(self.model, in_decoder)
        self.entry = self.model if in_decoder else side
        self.stack, self.blocks = find_blocks(side)
        fix = "Use a complete one, or --side encoder if it holds only an encoder."
        require_trained(self.stack or side.base_model, loaded.untrained, config.name_or_path, fix)
        self.depth = len(self.blocks) or config.get_text_config().num_hidden_layers
        requested: Any = options.layers or range(self.depth + 1)
        if options.read == "tokens" and not options.layers:
            requested = [round(share * self.depth) for share in _TOKEN_LAYER_DEPTHS]
        require(
            all(-self.depth - 1 <= layer <= self.depth for layer in requested),
            f"This model's layers are 0 to {self.depth}, and --layers names {list(requested)}.",
        )
        self.layers = sorted({layer % (self.depth + 1) for layer in requested})
        log_probs = self.depth in self.layers if options.log_probs is None else options.log_probs
        self.has_log_probs = log_probs and loaded.has_head and self.entry is self.model
        # A compiled or adapted model takes any argument, and passes it on.
        inner = getattr(self.entry, "_orig_mod", self.entry)
        self.parameter_names = set(inspect.signature(inner.forward).parameters)
        # T5 takes no positions. These modules add a bias for the distance between two tokens.
        self.biased = [m for m in side.modules() if getattr(m, "has_relative_attention_bias", 0)]

    def get_fastest_route(self, length: int) -> Route:
        if not self.blocks:
            return Route.PADDED
        config = self.model.config.get_text_config()
        # A tree mask would replace the model's window, and ALiBi ignores the given positions.
        windows = [
            getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")
        ]
        can_share = (
            self.is_causal
            and (self.biased if self.in_decoder else "position_ids" in self.parameter_names)
            and not any(getattr(config, name, None) for name in ("alibi", "window_size"))
            and all(length <= size for size in windows if size)
        )
        return Route.SHARED if can_share else Route.HOOKED

    @contextmanager
    def prepare_model(self) -> Iterator[None]:
        """The context for calls. It leaves the model as it was."""
        encoder_blocks = find_blocks(self.model.get_encoder())[1] if self.in_decoder else []
        with (
            evaluation_mode(self.model),
            quiet_transformers(),
            hub_kernels(self.loaded.allows_hub_kernels),
            self.linear,
            use_precision(self.model, self.precision, self.blocks + encoder_blocks),
        ):
            yield

    def __call__(self, trees: list[PrefixTree], route: Route) -> tuple[Tensor, Tensor]:
        """States [vector, layer, width] and log-probabilities [member], on the model's device.

        Each member of the trees, in order, has one pooled vector or one for each read position.
        """
        width = max(len(tree.ids) for tree in trees)
        members = [(row * width, m) for row, tree in enumerate(trees) for m in tree.members]
        bags = [[start + m.path[i] for i in m.sequence.positions] for start, m in members]
        # A causal model predicts a token from the position before it, a masked one from its own.
        targets = [
            (start + member.path[i - self.is_causal], member.sequence.ids[i], index)
            for index, (start, member) in enumerate(members)
            for i in member.sequence.answer
            if self.has_log_probs and i >= self.is_causal
        ]
        nodes, token_ids, owners = np.array(targets, np.int64).reshape(-1, 3).T
        scored_nodes, logit_rows = np.unique(nodes, return_inverse=True)
        offsets = [0, *accumulate(map(len, bags[:-1]))]
        read = self._to_device(list(chain(*bags))), self._to_device(offsets)
        scored, *target_indices = map(
            self._to_device, (scored_nodes, logit_rows, token_ids, owners)
        )
        with ExitStack() as patches:
            inputs = self._create_inputs(trees, route, patches)
            states, logits = self._run(inputs, route, read, scored, (len(trees), width))
        log_probs = torch.full((len(members),), torch.nan, device=scored.device)
        if logits is not None and targets:
            rows, columns, owner_indices = target_indices
            token_log_probs = logits.float().log_softmax(-1).to(rows.device)[rows, columns]
            log_probs.scatter_reduce_(0, owner_indices, token_log_probs, "mean", include_self=False)
        return torch.stack([state.to(scored.device) for state in states], 1), log_probs

    def _create_inputs(
        self, trees: list[PrefixTree], route: Route, patches: ExitStack
    ) -> dict[str, Any]:
        inputs: dict[str, Any] = self._pad_ids([tree.ids for tree in trees])
        if route is Route.SHARED:
            inputs["attention_mask"] = self._create_tree_mask(trees)
            positions = self._pad([tree.positions for tree in trees], 0)
            if self.in_decoder:
                for module in self.biased:
                    patches.enter_context(_override_positions(module, positions))
            else:
                inputs["position_ids"] = positions
        elif route is Route.HOOKED and self.is_causal:
            # No token attends to the padding after it, and flash attention takes no mask.
            inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        if self.in_decoder:
            inputs = {f"decoder_{name}": value for name, value in inputs.items()}
            inputs |= self._encode_sources([tuple(tree.source or ()) for tree in trees])
        return inputs | ({"use_cache": False} if "use_cache" in self.parameter_names else {})

    def _create_tree_mask(self, trees: list[PrefixTree]) -> Tensor:
        """[tree, 1, token, token], additive: a token attends to itself and its ancestors."""
        ends = self._pad([tree.ends for tree in trees], 0)
        nodes = torch.arange(ends.shape[1], device=ends.device)
        attends = (nodes <= nodes[:, None]) & (nodes[:, None] < ends.maximum(nodes + 1)[:, None])
        mask = torch.zeros(attends.shape, dtype=self.dtype, device=ends.device)
        return mask.masked_fill_(~attends, torch.finfo(mask.dtype).min)[:, None]

    def _encode_sources(self, sources: list[tuple[int, ...]]) -> dict[str, Any]:
        """What a decoder attends to. The encoder reads each distinct source once."""
        indices = {source: index for index, source in enumerate(dict.fromkeys(sources))}
        rows = self._to_device([indices[source] for source in sources])
        inputs = self._pad_ids([list(source) for source in indices])
        states = self.model.get_encoder()(**inputs)[0]
        return {
            "encoder_outputs": (states[rows.to(states.device)],),
            "attention_mask": inputs["attention_mask"][rows],
        }

    def _run(
        self,
        inputs: dict[str, Any],
        route: Route,
        read: tuple[Tensor, Tensor],
        scored: Tensor,
        shape: tuple[int, int],
    ) -> tuple[list[Tensor], Tensor | None]:
        """The states at `read` (flat indices, and each member's offset), and logits at `scored`."""
        kept: dict[int, Tensor] = {}
        is_head_narrowed = False

        def select(states: Tensor) -> Tensor:
            indices, offsets = (tensor.to(states.device) for tensor in read)
            if self.pooling is None:
                return states.flatten(0, 1)[indices].float()
            return F.embedding_bag(
                indices, states.flatten(0, 1).float(), offsets, mode=self.pooling
            )

        def keep(layer: int, states: Tensor) -> None:
            if layer in self.layers:
                kept[layer] = select(states)
            if layer == self.layers[-1] and not self.has_log_probs:
                raise _StopForward

        def before_block(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            keep(self.blocks.index(block), args[0] if args else kwargs["hidden_states"])

        def before_head(head: nn.Module, args: tuple[Any, ...]) -> tuple[Tensor]:
            nonlocal is_head_narrowed
            is_head_narrowed = True
            return (args[0].flatten(0, 1)[scored.to(args[0].device)][None],)

        with ExitStack() as hooks, suppress(_StopForward):
            if self.entry is self.model and (head := self.model.get_output_embeddings()):
                hooks.enter_context(head.register_forward_pre_hook(before_head))
            if route <= Route.HOOKED and self.stack is not None:
                for block in self.blocks:
                    hooks.enter_context(
                        block.register_forward_pre_hook(before_block, with_kwargs=True)
                    )
                hooks.enter_context(
                    self.stack.register_forward_hook(lambda _, __, out: keep(self.depth, out[0]))
                )
            output = self.entry(
                **inputs, output_hidden_states=route > Route.HOOKED, return_dict=True
            )
            if route > Route.HOOKED:
                states = output.decoder_hidden_states if self.in_decoder else output.hidden_states
                require(
                    states[0].shape[:2] == shape,
                    "This model adds positions of its own, as a prompt-tuning adapter does, so the "
                    "answer's state cannot be found. Use another model, or a LoRA adapter.",
                )
                kept = {layer: select(states[layer]) for layer in self.layers}
        logits = None
        if self.has_log_probs:
            logits = output.logits.flatten(0, 1)
            logits = logits if is_head_narrowed else logits[scored.to(logits.device)]
        return [kept[layer] for layer in self.layers], logits

    def _pad_ids(self, sequences: list[list[int]]) -> dict[str, Tensor]:
        """Padding goes on the right, whatever the tokenizer prefers, so positions are unchanged."""
        return {
            "input_ids": self._pad(sequences, self.loaded.tokenizer.pad_token_id or 0),
            "attention_mask": self._pad([[1] * len(ids) for ids in sequences], 0),
        }

    def _pad(self, rows: list[list[int]], value: int) -> Tensor:
        width = max(map(len, rows))
        return self._to_device([row + [value] * (width - len(row)) for row in rows])

    def _to_device(self, values: Any) -> Tensor:
        tensor = torch.from_numpy(np.array(values, np.int64))
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")


@contextmanager
def _override_positions(attention: Any, positions: Tensor) -> Iterator[None]:
    """T5's attention takes these positions [tree, token] instead of 0, 1, 2 and so on."""
    compute_sequential_bias = attention.compute_bias

    def compute_bias(*args: Any, **kwargs: Any) -> Tensor:
        bias = compute_sequential_bias(*args, **kwargs)[0]
        indices = positions.to(bias.device)
        return bias[:, indices[:, :, None], indices[:, None]].transpose(0, 1)

    vars(attention)["compute_bias"] = compute_bias
    try:
        yield
    finally:
        del vars(attention)["compute_bias"]
