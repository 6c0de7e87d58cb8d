"""RNP: Lei, Barzilay and Jaakkola, Rationalizing Neural Predictions, 2016."""

from dataclasses import dataclass
from typing import ClassVar

from tellwhy.highlighting.losses import HighlightSupervision, Loss
from tellwhy.highlighting.word_level import WordLevel


@dataclass(frozen=True, kw_only=True)
class RNP(WordLevel):
    """CE(predictor(highlight)) + sparsity + contiguity, for both networks at once."""

    name: ClassVar[str] = "rnp"

    extra_losses: tuple[Loss, ...] = ()
    """Losses added to the method's own."""

    def criteria(self) -> list[Loss]:
        return [*super().criteria(), *self.extra_losses]

    def requires_spans(self) -> bool:
        supervised = any(isinstance(loss, HighlightSupervision) for loss in self.extra_losses)
        return supervised or super().requires_spans()


@dataclass(frozen=True, kw_only=True)
class Helped(RNP):
    """RNP with a full-text classifier, the network named `helper`, trained first and frozen."""

    helper: ClassVar[str]

    helper_epochs: int = 3
    """Epochs in which the full-text classifier of dar or grat is trained beforehand."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("helper_epochs")

    def get_helper_epochs(self) -> dict[str, int]:
        return {self.helper: self.helper_epochs}
