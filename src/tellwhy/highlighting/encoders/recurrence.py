"""A bidirectional `nn.GRU` over padded rows, without the cost of packing on the CPU.

There, torch records a dozen small operations for each word and direction. Here both directions
advance together, the backward pass needs four operations a word, and a word that occurs often in
a batch is multiplied by the input weights once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

_WORDS_IN_CACHE = 1024  # all but the products is limited by memory, so it goes in such blocks


def run_gru(gru: nn.GRU, table: Tensor, index: Tensor, scale: Tensor, lengths: Tensor) -> Tensor:
    """States [text, word, 2 * units] of the inputs `table[index] * scale`.

    Those of padding are -1, which no other is under, and must get no gradient.
    """
    return (_run_both_ways if table.is_cpu else run_packed)(gru, table, index, scale, lengths)


def run_packed(gru: nn.GRU, table: Tensor, index: Tensor, scale: Tensor, lengths: Tensor) -> Tensor:
    # cuDNN has no backward pass in evaluation mode, and this GRU has no dropout to turn off.
    gru.train(torch.is_grad_enabled())
    inputs = table[index] * scale[..., None]
    packed = pack_padded_sequence(inputs, lengths.cpu(), batch_first=True, enforce_sorted=False)
    with _in_float32(table.device):
        states = gru(packed)[0]
    return pad_packed_sequence(states, True, -1, index.shape[1])[0]


@contextmanager
def _in_float32(device: torch.device) -> Iterator[None]:
    """cuDNN's GRU would take float16 under any autocast, with no loss scaling, and else TF32."""
    cudnn: Any = torch.backends.cudnn.rnn
    before, cudnn.fp32_precision = cudnn.fp32_precision, "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        cudnn.fp32_precision = before


@torch.autocast("cpu", enabled=False)  # bfloat16 is slower on such small products
def _run_both_ways(
    gru: nn.GRU, table: Tensor, index: Tensor, scale: Tensor, lengths: Tensor
) -> Tensor:
    texts, words = index.shape
    w_in, w_state, b_in, b_state = map(torch.stack, zip(*gru.all_weights, strict=True))
    # The sigmoid's kernel is three times as fast as tanh's, and tanh(x) = 2 sigmoid(2x) - 1. So the
    # loop runs on s = (h + 1) / 2, and the weights take up the difference.
    gain = table.new_tensor([1, 1, 2]).repeat_interleave(gru.hidden_size)
    b_in, b_state = gain * b_in, gain * (b_state - w_state.sum(2))
    w_in, w_state = gain[:, None] * w_in, 2 * gain[:, None] * w_state
    # Each row is reversed within its own length, so that padding comes last in both directions.
    time = torch.arange(words)[:, None].expand(words, texts)
    word = torch.stack([time, torch.where(time < lengths, lengths - 1 - time, time)])
    flat_index, way = torch.arange(texts) * words + word, torch.arange(2)[:, None, None]
    projected = (table @ w_in.flatten(0, 1).T).view(2 * len(table), -1)
    steps = 2 * index.take(flat_index) + way, 2 * flat_index + way
    scale = scale.take(flat_index)[..., None].to(table.dtype)
    states = _Recurrence.apply(projected, scale, w_state, b_in, b_state, *steps)
    states.data.index_fill_(0, steps[1][:, time >= lengths].flatten(), -1)
    return states.view(texts, words, -1)


class _Recurrence(torch.autograd.Function):
    """r, z = sigmoid(x_rz + s_rz); n = sigmoid(x_n + r * s_n); s = (1 - z) * n + z * s.

    The result is 2s - 1. `sources` and `targets`, [direction, time, text], are rows of `projected`
    and of the result.
    """

    @staticmethod
    def forward(
        ctx: Any,
        projected: Tensor,
        scale: Tensor,
        w_state: Tensor,
        b_in: Tensor,
        b_state: Tensor,
        sources: Tensor,
        targets: Tensor,
    ) -> Tensor:
        texts, units = sources.shape[2], w_state.shape[2]
        weight, bias = w_state.mT.contiguous(), b_in.clone()
        bias[:, : 2 * units] += b_state[:, : 2 * units]
        result = scale.new_empty(sources.numel(), units)
        state = scale.new_full((2, texts, units), 0.5)
        saved: list[Tensor] = []
        for times in _blocks(sources):
            # Time comes first here, so that a step's product can be added in place.
            gates = _rows(projected, sources[:, times].transpose(0, 1))
            torch.addcmul(bias[:, None], gates, scale[:, times].transpose(0, 1), out=gates)
            r, z, s_n = gates.split(units, -1)
            n, states = s_n.clone(), state.new_empty(2, len(gates) + 1, texts, units)
            s_n[:], states[:, 0] = b_state[:, None, 2 * units :], state
            parts = gates, gates[..., : 2 * units], r, z, s_n, n, states[:, 1:].transpose(0, 1)
            for all_t, rz_t, r_t, z_t, s_n_t, n_t, new in zip(*parts, strict=True):
                all_t.baddbmm_(state, weight)
                rz_t.sigmoid_()
                state = torch.lerp(n_t.addcmul_(r_t, s_n_t).sigmoid_(), state, z_t, out=new)
            shown = torch.add(state.new_tensor(-1), states[:, 1:], alpha=2)
            result.index_copy_(0, targets[:, times].flatten(), shown.flatten(0, 2))
            if any(ctx.needs_input_grad):
                saved += gates.transpose(0, 1), n.transpose(0, 1), states
        ctx.save_for_backward(projected, scale, w_state, sources, targets, *saved)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        projected, scale, w_state, sources, targets, *saved = ctx.saved_tensors
        wants_projected, wants_scale, learns = ctx.needs_input_grad[:3]
        d_projected = torch.zeros_like(projected) if wants_projected else None
        d_scale = torch.empty_like(scale) if wants_scale else None
        d_w_state = torch.zeros_like(w_state)
        d_b_in, d_b_state = w_state.new_zeros(2, *w_state.shape[:2])
        carried = grad.new_zeros(2, sources.shape[2], w_state.shape[2])
        for times in reversed(_blocks(sources)):
            states, n, gates = saved.pop(), saved.pop(), saved.pop()
            r, z, s_n = gates.chunk(3, -1)
            # Every gate's gradient is the state's times a factor that is known before the loop.
            d_gates = gates.new_empty(gates.shape)
            to_r, to_z, to_s_n = d_gates.chunk(3, -1)
            to_n = torch.addcmul(n, n, n, value=-1)
            to_n.addcmul_(to_n, z, value=-1)
            torch.sub(states[:, 1:], n, out=to_z).addcmul_(to_z, z, value=-1)
            torch.mul(to_n, r, out=to_s_n)
            torch.mul(to_s_n, s_n, out=to_r).addcmul_(to_r, r, value=-1)
            d_state = _rows(grad, targets[:, times]).mul_(2)
            parts = d_state, d_state[:, :, :, None], d_gates, d_gates.unflatten(3, (3, -1)), z
            steps = zip(*(part.unbind(1)[::-1] for part in parts), strict=True)
            for d_t, d_t_by_gate, all_t, by_gate, z_t in steps:
                d_t.add_(carried)
                by_gate.mul_(d_t_by_gate)
                torch.mul(d_t, z_t, out=carried).baddbmm_(all_t, w_state)

            if learns:
                d_w_state.baddbmm_(d_gates.flatten(1, 2).mT, states[:, :-1].flatten(1, 2))
                d_b_state += d_gates.sum((1, 2))
            torch.mul(to_n, d_state, out=to_s_n)  # the input's share of n passes no gate
            if learns:
                d_b_in += d_gates.sum((1, 2))
            if d_scale is not None:
                d_scale[:, times] = _rows(projected, sources[:, times]).mul_(d_gates).sum(3, True)
            if d_projected is not None:
                scaled = d_gates.mul_(scale[:, times]).flatten(0, 2)
                d_projected.index_add_(0, sources[:, times].flatten(), scaled)
        return d_projected, d_scale, d_w_state, d_b_in, d_b_state, None, None


def _blocks(sources: Tensor) -> list[slice]:
    _, words, texts = sources.shape
    size = max(1, _WORDS_IN_CACHE // texts)
    return [slice(start, start + size) for start in range(0, words, size)]


def _rows(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index.flatten()).view(*index.shape, -1)
