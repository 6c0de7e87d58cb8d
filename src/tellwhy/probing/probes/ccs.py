"""Contrast-consistent search (Burns et al., 2022)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tellwhy.core.errors import require
from tellwhy.probing import consistency
from tellwhy.probing.algebra import AdamW, root_mean_square
from tellwhy.probing.probes.base import Probe
from tellwhy.probing.probes.layer import Readout


@dataclass(frozen=True, kw_only=True)
class CCS(Probe):
    """The probe whose probabilities for a question's answers are consistent and confident."""

    name = "ccs"
    has_scale = needs_contrast = True

    hidden: int = 0
    """Units in a hidden ReLU layer (the paper's MLP has 100). 0 is a linear probe."""
    epochs: int = 40
    """Passes over the rows."""
    restarts: int = 10
    """Random starts, trained side by side. The lowest loss on all training rows wins."""
    learning_rate: float | None = None
    """AdamW's rate on the states as they are. By default the rate and a small start are scaled to
    each layer's states, so that a few steps suffice for any model."""
    batch_size: int | None = None
    """Rows in a step. By default all."""
    weight_decay: float = 0.01
    """AdamW's weight decay."""
    template_variance: float = 0.2
    """The weight of the variance of the probability across templates."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("epochs", "restarts", "learning_rate", "batch_size")
        require(
            min(self.hidden, self.weight_decay) >= 0, "hidden and weight_decay cannot be negative."
        )

    @classmethod
    def notebook(cls, **changes: Any) -> CCS:
        """The recipe of the authors' notebook, without its faults."""
        recipe: dict[str, Any] = {
            "epochs": 1000,
            "learning_rate": 1e-3,
            "layer": -1,
            "balanced": True,
        }
        return cls(**(recipe | changes))

    def probabilities(self, scores: Tensor) -> Tensor:
        p = scores.sigmoid()
        if scores.shape[-2] == 2:
            return (p + 1 - p.flip(-2)) / 2
        return torch.nn.functional.logsigmoid(scores).softmax(-2)

    def loss(self, logits: Tensor) -> Tensor:
        """Of logits [restart, template, answer, row], for each restart."""
        total = consistency.loss(logits.mean(1).sigmoid())
        if logits.shape[1] > 1:
            total = total + self.template_variance * logits.sigmoid().var(1, correction=0).mean(
                (1, 2)
            )
        return total

    def start(self, width: int, generator: torch.Generator) -> Readout:
        """Every restart as `nn.Linear` would initialise it."""

        def uniform(inputs: int, *shape: int) -> Tensor:
            return (2 * torch.rand(self.restarts, *shape, generator=generator) - 1) / inputs**0.5

        last = self.hidden or width
        first = [uniform(width, last, width), uniform(width, last)] if self.hidden else []
        return Readout(uniform(last, last), uniform(last, 1), *first)

    def solve(self, x: Tensor, labels: Tensor) -> Readout:
        _, answers, rows, width = x.shape
        generator = torch.Generator().manual_seed(self.seed)
        readout, rate, size = self.start(width, generator).to(x.device), self.learning_rate, 1.0
        input_weight = readout.weight if readout.hidden_weight is None else readout.hidden_weight
        if rate is None:
            rate, size = 0.06 / width**0.5, root_mean_square(x.mean(0))
            x = x / size
            readout.weight.mul_(0.1)
            readout.bias.fill_(-math.log(answers - 1))
        optimizer = AdamW(list(readout.tensors().values()), rate, self.weight_decay)
        for _ in range(self.epochs):
            batches = [x]
            if self.batch_size is not None:
                order = torch.randperm(rows, generator=generator)
                batches = [x[:, :, batch] for batch in order.split(self.batch_size)]
            for batch in batches:
                optimizer.step(self.loss(readout(batch)).sum())
        with torch.no_grad():
            ranking = self.loss(readout(x)).argsort(stable=True)
            input_weight.div_(size)
        return readout.restarts(ranking)
