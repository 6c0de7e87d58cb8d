"""Which layer answers, chosen without the held-out rows."""

from dataclasses import dataclass

from tellwhy.core.errors import require
from tellwhy.core.settings import Settings


@dataclass(frozen=True, kw_only=True)
class LayerRule(Settings):
    """The layer of least cost: its loss as a share of a constant probe's, less a credit."""

    validation: float = 0.2
    """The share of the training rows that are kept back to measure each layer's loss."""
    anchor_credit: float = 0.5
    """The credit for separating the anchors in full."""

    def __post_init__(self) -> None:
        require(0 <= self.validation < 1, "validation must be from 0 to under 1.")

    def cost(self, loss: float, anchors: float | None) -> float:
        """`anchors` is how well the layer separates them, from -1 to 1."""
        return loss - self.anchor_credit * abs(anchors or 0)
