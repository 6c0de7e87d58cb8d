"""Methods whose predictor and generator take turns on each batch."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor

from tellwhy.core.errors import require
from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.losses import HighlightSupervision, Loss, Terms, compute_loss_terms
from tellwhy.highlighting.optimization import OptimizerGroup
from tellwhy.highlighting.word_level import WordLevel

Phase = Literal["shared", "predictor", "generator"]
_PHASES: tuple[Phase, ...] = ("shared", "predictor", "generator")


@dataclass(frozen=True, kw_only=True)
class Phased(WordLevel):
    """A subclass supplies `phase_class_logits` and `extra_logits`, and may stock the lists."""

    name: ClassVar[str] = "phased"

    shared_losses: tuple[Loss, ...] | None = None
    """Losses of both phases. By default sparsity and contiguity."""
    predictor_losses: tuple[Loss, ...] | None = None
    """Losses of the predictor phase. By default the method's own."""
    generator_losses: tuple[Loss, ...] | None = None
    """Losses of the generator phase. By default the method's own."""
    supervision_phase: Literal["shared", "predictor", "generator"] | None = None
    """The list of losses that supervision joins, in a phased method. shared is the usual one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        method = type(self).__name__
        require(
            not self.shared_encoder,
            f"{method} needs a predictor with its own encoder, or the generator phase would train "
            "the predictor too. Leave shared_encoder off, or use FR.",
        )
        require(
            not self.supervision or self.supervision_phase in _PHASES,
            f"{method} trains in phases, and supervision names none. Pass --supervision-phase "
            "shared, or put a HighlightSupervision in shared_losses.",
        )
        require(
            all(isinstance(loss, Loss) for loss in self._get_explicit_losses()),
            "Each loss must be an instance of a subclass of tellwhy.highlighting.Loss.",
        )

    def phase_class_logits(self, batch: Batch, highlight_mask: Tensor, selection: Tensor) -> Tensor:
        """What the predictor makes of the highlight.

        `highlight_mask` is the generator's own. `selection` is the copy that this phase hands on,
        which is detached in the predictor phase.
        """
        raise NotImplementedError

    def extra_logits(self, batch: Batch, selection: Tensor) -> dict[str, Tensor]:
        """Further passes, under the names that losses read."""
        raise NotImplementedError

    def stock_losses(self) -> dict[Phase, list[Loss]]:
        """The lists that the user left out."""
        return {"shared": self.penalties(), "predictor": [self.cross_entropy()], "generator": []}

    def losses(self, phase: Phase) -> list[Loss]:
        explicit = getattr(self, f"{phase}_losses")
        supervised = self.supervised() if phase == self.supervision_phase else []
        return [*(self.stock_losses()[phase] if explicit is None else explicit), *supervised]

    def criteria(self) -> list[Loss]:
        return [loss for phase in _PHASES for loss in self.losses(phase)]

    def requires_spans(self) -> bool:
        supervised = any(
            isinstance(loss, HighlightSupervision) for loss in self._get_explicit_losses()
        )
        return supervised or super().requires_spans()

    def values(
        self, batch: Batch, generator: str = "generator", detached: bool = False
    ) -> dict[str, Any]:
        values = self.select(batch, generator)
        mask = values["highlight_mask"]
        selection = mask.detach() if detached else mask
        class_logits = self.phase_class_logits(batch, mask, selection)
        return values | {"class_logits": class_logits} | self.extra_logits(batch, selection)

    def predictor_phase(self, batch: Batch) -> Terms:
        losses = [*self.losses("shared"), *self.losses("predictor")]
        return compute_loss_terms(losses, self.values(batch, detached=True))

    def generator_phase(self, batch: Batch) -> Terms:
        return compute_loss_terms(
            [*self.losses("shared"), *self.losses("generator")], self.values(batch)
        )

    def step(self, batch: Batch, optimizer_group: OptimizerGroup) -> Terms:
        first = optimizer_group.step(self.predictor_phase, batch, "generator", "predictor")
        second = optimizer_group.step(self.generator_phase, batch, "generator")
        terms = {name: first.get(name, 0) + second.get(name, 0) for name in first | second}
        return terms | {"kept": second["kept"]}  # type: ignore[return-value]

    def _get_explicit_losses(self) -> list[Loss]:
        return [loss for phase in _PHASES for loss in getattr(self, f"{phase}_losses") or ()]
