"""MRD: Liu et al., Is the MMI Criterion Necessary for Interpretability?, 2024."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.losses import Discrepancy, Loss
from tellwhy.highlighting.methods.phased import Phase, Phased


@dataclass(frozen=True, kw_only=True)
class MRD(Phased):
    """Selects the words whose removal moves the prediction furthest from the whole text's."""

    name: ClassVar[str] = "mrd"

    def phase_class_logits(self, batch: Batch, highlight_mask: Tensor, selection: Tensor) -> Tensor:
        with torch.no_grad():  # nothing is trained on the highlight
            return self.predictor_(batch, highlight_mask)

    def extra_logits(self, batch: Batch, selection: Tensor) -> dict[str, Tensor]:
        return {
            "complement_class_logits": self.predictor_(batch, batch.mask - selection),
            "full_class_logits": self.predictor_(batch, batch.mask),
        }

    def stock_losses(self) -> dict[Phase, list[Loss]]:
        passes = "complement_class_logits", "full_class_logits"
        return {
            "shared": self.penalties(),
            "predictor": [self.cross_entropy(logits) for logits in passes],
            "generator": [Discrepancy(logits="complement_class_logits", weight=-1)],
        }
