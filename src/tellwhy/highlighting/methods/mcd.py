"""MCD: Liu et al., D-Separation for Causal Self-Explanation, 2023."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.losses import Discrepancy, Divergence, Loss
from tellwhy.highlighting.methods.phased import Phase, Phased


@dataclass(frozen=True, kw_only=True)
class MCD(Phased):
    """Selects the words from which the predictor says what it says of the whole text."""

    name: ClassVar[str] = "mcd"

    divergence: Divergence = "kl"
    """The discrepancy of mcd. kl takes the whole text's prediction as the reference."""

    def phase_class_logits(self, batch: Batch, highlight_mask: Tensor, selection: Tensor) -> Tensor:
        return self.predictor_(batch, selection)

    def extra_logits(self, batch: Batch, selection: Tensor) -> dict[str, Tensor]:
        return {"full_class_logits": self.predictor_(batch, batch.mask)}

    def stock_losses(self) -> dict[Phase, list[Loss]]:
        return {
            "shared": self.penalties(),
            "predictor": [self.cross_entropy(), self.cross_entropy("full_class_logits")],
            "generator": [Discrepancy(divergence=self.divergence)],
        }
