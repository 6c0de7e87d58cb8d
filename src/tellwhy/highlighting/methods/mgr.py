"""MGR: Liu et al., Multi-generator Based Rationalization, 2023."""

from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.losses import Terms
from tellwhy.highlighting.methods.rnp import RNP
from tellwhy.highlighting.networks import Builder


@dataclass(frozen=True, kw_only=True)
class MGR(RNP):
    """RNP summed over n generators. The i-th learns at i times the rate, the predictor at 1/n."""

    name: ClassVar[str] = "mgr"

    generator_count: int = 3
    """How many generators train the one predictor. The first serves."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("generator_count")

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        others = {f"generator {i}": build.generator() for i in range(2, self.generator_count + 1)}
        return super().networks(build) | others

    def objective(self, batch: Batch) -> Terms:
        generator_terms = [
            self.loss_terms(batch, self.values(batch, name)) for name in self.generators()
        ]
        summed = {
            name: sum((terms[name] for terms in generator_terms[1:]), generator_terms[0][name])
            for name in generator_terms[0]
        }
        return summed | {"kept": generator_terms[0]["kept"]}

    def rates(self, terms: Terms) -> dict[str, float]:
        rising = {name: i * rate for i, (name, rate) in enumerate(super().rates(terms).items(), 1)}
        return rising | {"predictor": 1 / self.generator_count}
