"""G-RAT: Hu and Yu, Learning Robust Rationales for Model Explainability, 2024."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.losses import (
    Discrepancy,
    HighlightSupervision,
    Terms,
    Values,
    compute_loss_terms,
)
from tellwhy.highlighting.methods.rnp import Helped
from tellwhy.highlighting.networks import Builder


@dataclass(frozen=True, kw_only=True)
class GRAT(Helped):
    """RNP + g BCE(selection, guide's attention) + (1 - g) JS(prediction, guide's), as g falls."""

    name: ClassVar[str] = "grat"
    helper: ClassVar[str] = "guide"

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        return super().networks(build) | {"guide": build.attention_classifier()}

    def values(self, batch: Batch, generator: str = "generator") -> dict[str, Any]:
        class_logits, attention, _ = self.networks_["guide"].read(batch)
        words = batch.mask.sum(1, keepdim=True)
        # A word with twice the mean weight is a sure mark.
        scaled = (attention.softmax(1) / (1 / words + 1 / (words + 1))).clamp_max(1)
        return super().values(batch, generator) | {"guide": scaled, "guide_logits": class_logits}

    def loss_terms(self, batch: Batch, values: Values) -> Terms:
        g = 1 - batch.progress
        guidance = HighlightSupervision(marks="guide", weight=g)
        matching = Discrepancy(reference="guide_logits", divergence="js", weight=1 - g)
        return compute_loss_terms([*self.criteria(), guidance, matching], values)
