"""DAR: Liu et al., Enhancing the Rationale-Input Alignment for Self-explaining Rationalization."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.losses import Loss
from tellwhy.highlighting.methods.rnp import Helped
from tellwhy.highlighting.networks import Builder


@dataclass(frozen=True, kw_only=True)
class DAR(Helped):
    """RNP + CE(aligner(highlight)), where the aligner learned from whole texts and is frozen."""

    name: ClassVar[str] = "dar"
    helper: ClassVar[str] = "aligner"

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        return super().networks(build) | {"aligner": build.predictor()}

    def values(self, batch: Batch, generator: str = "generator") -> dict[str, Any]:
        values = super().values(batch, generator)
        aligned = self.networks_["aligner"](batch, values["highlight_mask"])
        return values | {"aligner_class_logits": aligned}

    def criteria(self) -> list[Loss]:
        return [*super().criteria(), self.cross_entropy("aligner_class_logits")]
