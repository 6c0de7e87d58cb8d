"""A PyTorch `forward` as an ONNX graph, which is checked against it."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from onnx.external_data_helper import set_external_data
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from tellwhy.core.errors import TellwhyError, first_line, require
from tellwhy.inference.onnx import Graph
from tellwhy.modeling.models import quiet_transformers
from tellwhy.modeling.text_encoder import Batch

WEIGHTS = "weights.data"
_OPSET, _PAGE, _TOLERANCE = 18, 4096, 1e-3
_FIX = "Fit the run with another base model, such as the default."


class Traced(nn.Module):
    """A function of named inputs, with the module whose weights it uses."""

    def __init__(
        self,
        owner: nn.Module,
        function: Callable[[dict[str, Tensor]], Sequence[Tensor]],
        inputs: Sequence[str],
        outputs: Sequence[str],
    ) -> None:
        super().__init__()
        self.owner, self.function = owner, function
        self.inputs, self.outputs = list(inputs), list(outputs)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(dict(zip(self.inputs, tensors, strict=True))))

    def get_inputs(self, batch: Batch) -> tuple[Tensor, ...]:
        return tuple(torch.from_numpy(batch[name]) for name in self.inputs)


@dataclass(frozen=True)
class GraphWriter:
    """Writes graphs whose weights are in one file, which holds those that they share once."""

    directory: Path
    _offsets: dict[bytes, int] = field(default_factory=dict)

    def add(self, role: str, model: str, traced: Traced, batches: Sequence[Batch]) -> None:
        """Traces the first batch, which must have padding. The others must be of other shapes.

        A trace follows one path through the code, so they show whether the shape chose that path.
        """
        path = self.directory / f"{role}.onnx"
        try:
            with torch.no_grad(), _silence_exporter():
                self._write(_trace(traced.eval(), batches[0]), path)
                graph = Graph(path)
                pairs = [(graph(**batch), traced(*traced.get_inputs(batch))) for batch in batches]
        except OSError, TellwhyError:
            raise
        except Exception as error:  # the exporter and the runtime raise many kinds
            reason = first_line(error.__cause__ or error)
            raise TellwhyError(f"{model} cannot be written as ONNX ({reason}). {_FIX}") from error
        require(
            all(_is_close(*outputs) for pair in pairs for outputs in zip(*pair, strict=True)),
            f"As ONNX, {model} gives other results than in PyTorch. {_FIX}",
        )

    def _write(self, model: Any, path: Path) -> None:
        with (self.directory / WEIGHTS).open("ab") as weights:
            for tensor in model.graph.initializer:
                if len(data := tensor.raw_data) >= _PAGE:
                    if (key := xxhash.xxh3_128_digest(data)) not in self._offsets:
                        self._offsets[key] = weights.tell()
                        weights.write(data + bytes(-len(data) % _PAGE))  # so that it can be mapped
                    set_external_data(tensor, WEIGHTS, self._offsets[key], len(data))
                    tensor.ClearField("raw_data")
        path.write_bytes(model.SerializeToString())


def _trace(traced: Traced, batch: Batch) -> Any:
    """Integer inputs are [row, token] of any size. The others are weights."""
    inputs, axes = traced.get_inputs(batch), dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    program = torch.onnx.export(
        traced,
        inputs,
        opset_version=_OPSET,
        input_names=traced.inputs,
        output_names=traced.outputs,
        dynamic_shapes=(tuple(None if tensor.is_floating_point() else axes for tensor in inputs),),
        verbose=False,
    )
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    return program.model_proto


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """It reports on its own internals, and `add` checks the result."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), quiet_transformers():
            yield
    finally:
        logging.disable(level)


def _is_close(actual: np.ndarray, expected: Tensor) -> bool:
    tolerance = _TOLERANCE * max(1.0, float(expected.abs().max()))
    return actual.shape == expected.shape and np.allclose(actual, expected.numpy(), 0, tolerance)
