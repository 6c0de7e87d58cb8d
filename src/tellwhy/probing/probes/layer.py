"""What a probe has learned about one layer."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from tellwhy.core.errors import require
from tellwhy.probing import normalizers

_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Readout:
    """One or more restarts of a linear map, or of a ReLU network. The first gives the answers."""

    weight: Tensor
    """[restart, width], or [restart, unit] after a hidden layer."""
    bias: Tensor
    """[restart, 1], or [restart, answer] for a supervised threshold."""
    hidden_weight: Tensor | None = None
    hidden_bias: Tensor | None = None

    @classmethod
    def along(cls, direction: Tensor) -> Readout:
        return cls(
            direction.view(-1, direction.shape[-1]), torch.zeros(direction[..., 0].numel(), 1)
        )

    def __call__(self, x: Tensor) -> Tensor:
        """[template, answer, row, width] to logits [restart, template, answer, row]."""
        flat = x.reshape(-1, x.shape[-1])
        if self.hidden_weight is None or self.hidden_bias is None:
            logits = (flat @ self.weight.T).T.contiguous()  # twice as fast as weight @ flat.T
        else:
            units = (self.hidden_weight @ flat.T + self.hidden_bias[..., None]).relu()
            logits = (self.weight[:, None] @ units)[:, 0]
        return logits.unflatten(1, x.shape[:-1]) + self.bias[:, None, :, None]

    def tensors(self) -> dict[str, Tensor]:
        named = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: value for name, value in named if value is not None}

    def to(self, device: torch.device | str) -> Readout:
        return Readout(**{name: value.to(device) for name, value in self.tensors().items()})

    def restarts(self, order: Tensor | slice) -> Readout:
        return Readout(**{name: value.detach()[order] for name, value in self.tensors().items()})


@dataclass(frozen=True)
class LayerFit:
    statistics: normalizers.Statistics
    readout: Readout
    gain: Tensor
    """Its sign is the probe's sign."""
    offset: Tensor
    """[answer], or one 0 for a threshold at the mean."""

    @classmethod
    def create(cls, statistics: normalizers.Statistics, readout: Readout, gain: float) -> LayerFit:
        """On the CPU, with its threshold at the mean."""
        statistics = {name: value.cpu() for name, value in statistics.items()}
        return cls(statistics, readout.to("cpu"), torch.tensor(gain), torch.zeros(1))

    def raw(self, states: Tensor) -> Tensor:
        """Logits [restart, template, answer, row], before the sign and the threshold."""
        readout, chunks = self.readout.to(states.device), states.split(_CHUNK_ROWS, 2)
        statistics = {name: value.to(states.device) for name, value in self.statistics.items()}
        return torch.cat([readout(normalizers.apply(x, statistics)) for x in chunks], -1).cpu()

    def scores(self, states: Tensor) -> Tensor:
        """Logits [answer, row], averaged over the templates."""
        return self.finish(self.raw(states)[0].mean(0))

    def finish(self, raw: Tensor) -> Tensor:
        return self.gain * raw + self.offset[:, None]

    def then(self, gain: float | Tensor, offset: Tensor) -> LayerFit:
        """The fit whose scores are these times `gain` plus `offset`."""
        return replace(self, gain=self.gain * gain, offset=self.offset * gain + offset)

    def slope(self) -> Tensor:
        """[width]: how a logit grows with the model's own state, averaged over the templates."""
        require(self.readout.hidden_weight is None, "An MLP probe has no one direction.")
        statistics = self.statistics
        weight = self.gain * self.readout.weight[0] * statistics["factor"]
        if "spans" in statistics:
            weight = (
                weight - weight @ statistics["spans"].mT[:, None] @ statistics["duals"][:, None]
            )
        return weight.mean((0, 1, 2))

    def tensors(self) -> dict[str, Tensor]:
        groups = {"statistics": self.statistics, "readout": self.readout.tensors()}
        named = {
            f"{g}.{name}": value for g, group in groups.items() for name, value in group.items()
        }
        return named | {"gain": self.gain, "offset": self.offset}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], prefix: str) -> LayerFit:
        def select(group: str) -> dict[str, Tensor]:
            start = f"{prefix}{group}."
            return {n.removeprefix(start): v for n, v in tensors.items() if n.startswith(start)}

        gain, offset = tensors[f"{prefix}gain"], tensors[f"{prefix}offset"]
        return cls(select("statistics"), Readout(**select("readout")), gain, offset)
