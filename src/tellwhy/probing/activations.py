"""Hidden states, with the model's own answers and a record of where they came from."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.files import jsonable, write_atomically
from tellwhy.io.runs import FORMAT


@dataclass(frozen=True, eq=False, repr=False)
class Activations:
    """`activations[rows]` selects rows and copies nothing, so the states may exceed memory."""

    stored: Tensor | tuple[Tensor, ...]
    """[row, template, answer, layer, width], or one [row, template, layer, width] an answer.
    Single statements have one entry on the answer axis."""
    layers: tuple[int, ...]
    """The number in `hidden_states` of each entry of the layer axis."""
    log_probs: Tensor | None = None
    """[row, template, answer]: the model's mean log-probability of the answer's tokens."""
    anchors: Activations | None = None
    """The states of rows with obvious answers: the first answer, the second, and so on, again."""
    shortened: int = 0
    """How many rows had their passage shortened to fit the model's window."""
    origin: dict[str, Any] = field(default_factory=dict)
    """The model, prompt and settings, as JSON. It is empty for the user's own arrays."""
    rows: Tensor | None = None
    """The selected rows of `stored`, or None for all."""
    claims: Activations | None = None
    """The same rows' claims alone, each read at its own last token."""
    device: torch.device | None = None
    """Where the model ran. By default the states' own device."""

    @classmethod
    def from_data(cls, data: Any) -> Activations:
        """Also takes one array an answer, or one array of single statements.

        Each is [row, width] or [row, layer, width].
        """
        if isinstance(data, Activations):
            return data
        usage = "Give activations, x or (x0, x1), each [row, width] or [row, layer, width]."
        single = isinstance(data, np.ndarray | Tensor)
        require(single or (isinstance(data, tuple | list) and len(data) > 1), usage)
        try:
            sides = [torch.as_tensor(side).detach() for side in ([data] if single else data)]
        except (TypeError, ValueError, RuntimeError) as error:
            raise TellwhyError(f"{usage} These are not arrays of numbers.") from error
        shapes = [tuple(side.shape) for side in sides]
        require(len(set(shapes)) == 1 and len(shapes[0]) in (2, 3), f"{usage} These are {shapes}.")
        require(sides[0].numel(), f"{usage} These are empty.")
        sides = [side[:, None, None] if side.dim() == 2 else side[:, None] for side in sides]
        return cls(tuple(sides), tuple(range(sides[0].shape[2])))

    @property
    def states(self) -> Tensor:
        """[row, template, answer, layer, width]"""
        stacked = self.stored if isinstance(self.stored, Tensor) else torch.stack(self.stored, 2)
        return stacked if self.rows is None else stacked[self.rows]

    @property
    def shape(self) -> tuple[int, int, int, int, int]:
        sides = self.sides
        rows, templates, layers, width = sides[0].shape
        return rows if self.rows is None else len(self.rows), templates, len(sides), layers, width

    @property
    def answers(self) -> list[Any]:
        """The prompt's answers, or else their numbers."""
        return list((self.origin.get("prompt") or {}).get("answers") or range(self._answer_count))

    @property
    def is_single(self) -> bool:
        """Whether these are single statements, with no answer to contrast."""
        return self.shape[2] == 1

    @property
    def alone(self) -> Activations:
        """The claims if there are any, with the model's own answers to the whole prompt."""
        return self if self.claims is None else replace(self.claims, log_probs=self.log_probs)

    @property
    def _answer_count(self) -> int:
        return max(2, self.shape[2])

    @property
    def sides(self) -> tuple[Tensor, ...]:
        return self.stored.unbind(2) if isinstance(self.stored, Tensor) else self.stored

    @property
    def fit_device(self) -> torch.device:
        """A CUDA device if the states came from one. MPS lacks the float64 that fitting needs."""
        device = self.device or self.stored[0].device
        return device if device.type == "cuda" else torch.device("cpu")

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        names = ("rows", "templates", "answers", "layers", "width")
        return f"Activations({', '.join(map('{}={}'.format, names, self.shape, strict=True))})"

    def __getitem__(self, rows: Any) -> Activations:
        chosen = torch.from_numpy(np.atleast_1d(np.arange(len(self))[rows]).copy())
        return replace(
            self,
            rows=chosen if self.rows is None else self.rows[chosen],
            log_probs=None if self.log_probs is None else self.log_probs[chosen],
            claims=None if self.claims is None else self.claims[chosen.numpy()],
        )

    def read(self, layer: int, device: torch.device | str = "cpu") -> Tensor:
        """A float32 copy of one layer, as [template, answer, row, width].

        A single statement `x` becomes the pair `(-x/2, x/2)`, so that every probe can read it.
        """
        index = self.layers.index(resolve_layer(layer, self.layers))
        rows, templates, _, _, width = self.shape
        shape = templates, self._answer_count, rows, width
        copy = torch.empty(shape, dtype=torch.float32, device=device)
        for answer, side in enumerate(self.sides):
            states = side[:, :, index]
            copy[:, answer] = (states if self.rows is None else states[self.rows]).transpose(0, 1)
        if self.is_single:
            copy[:, 1] = copy[:, 0] / 2
            copy[:, 0] = -copy[:, 1]
        require(copy.sum().isfinite(), "The states hold NaN or infinity. Extract them in float32.")
        return copy

    def own_logits(self) -> Tensor:
        """[row, answer]: the model's own answer over all templates, and 0 where it gave none."""
        require(self.log_probs is not None, "These activations hold no output probabilities.")
        logits = torch.as_tensor(self.log_probs).double().mean(1)
        return torch.where(logits.isfinite().all(1, keepdim=True), logits, 0.0)

    def get_tensors(self) -> dict[str, Tensor]:
        tensors = {"states": self.states.contiguous()}
        return tensors | ({} if self.log_probs is None else {"log_probs": self.log_probs.clone()})

    def save(self, path: str | Path) -> None:
        """Writes one safetensors file, which `tellwhy.load` opens."""
        claims = self.claims
        parts = {"anchor_": self.anchors, "claim_": claims}
        tensors = self.get_tensors() | {
            prefix + name: tensor.clone()
            for prefix, part in (parts | {"claim_anchor_": claims and claims.anchors}).items()
            for name, tensor in (part.get_tensors() if part else {}).items()
        }
        metadata = {"format": FORMAT, "layers": self.layers, "shortened": self.shortened}
        metadata |= {"origin": self.origin, "claim_origin": claims and claims.origin}
        with write_atomically(Path(path)) as scratch:
            save_file(tensors, scratch, {"tellwhy": json.dumps(jsonable(metadata))})

    @staticmethod
    def load(path: str | Path) -> Activations:
        try:
            with safe_open(path, "pt") as file:
                metadata = json.loads(file.metadata()["tellwhy"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise TellwhyError(f"{path} is damaged, or does not hold activations.") from error
        require(
            metadata["format"] <= FORMAT, f"{path} is from a newer tellwhy. Upgrade to open it."
        )

        def load_part(prefix: str, cls: Any = Activations, **fields: Any) -> Any:
            if f"{prefix}states" not in tensors:
                return None
            states, log_probs = tensors[f"{prefix}states"], tensors.get(f"{prefix}log_probs")
            origin, anchors = metadata.get(f"{prefix}origin", {}), load_part(f"{prefix}anchor_")
            layers = tuple(metadata["layers"])
            return cls(states, layers, log_probs, anchors, origin=origin, **fields)

        if "token_offsets" in tensors:
            from tellwhy.probing.token_activations import TokenActivations

            offsets = tensors["token_offsets"].numpy()
            return load_part("", TokenActivations, shortened=metadata["shortened"], offsets=offsets)
        return load_part("", shortened=metadata["shortened"], claims=load_part("claim_"))


def resolve_layer(layer: int, layers: tuple[int, ...]) -> int:
    """The number of one of `layers`. A negative one counts back from the last."""
    resolved = layers[layer] if -len(layers) <= layer < 0 else layer
    require(resolved in layers, f"There is no layer {layer} among {list(layers)}.")
    return resolved
