"""Losses. Each reads tensors by name, so it serves any method that provides those names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.settings import Settings

Values = Mapping[str, Any]
Terms = dict[str, Tensor]
Divergence = Literal["kl", "reverse-kl", "js"]


@dataclass(frozen=True, kw_only=True)
class Loss(Settings):
    """Subclass it, and give `__call__` a formula over `values`. These are always among them:

    `class_logits` and `targets`, [text, class]; `highlight_mask`, `highlight_logits` and `mask`
    (1 for a real word), [text, word].
    """

    weight: float = 1.0

    @property
    def name(self) -> str:
        """What its curve is called."""
        return type(self).__name__.lower()

    def __call__(self, values: Values) -> Tensor:
        raise TellwhyError(
            "This run was trained with a loss that is not defined here. Import its class before "
            "loading the run, to fit it again."
        )


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(Loss):
    logits: str = "class_logits"

    @property
    def name(self) -> str:
        return self.logits.removesuffix("_logits")

    def __call__(self, values: Values) -> Tensor:
        return F.cross_entropy(values[self.logits], values["targets"])


@dataclass(frozen=True, kw_only=True)
class Sparsity(Loss):
    """|kept words / real words - target|, over the batch."""

    target: float | None = None
    """By default the method's `keep`."""

    def __call__(self, values: Values) -> Tensor:
        return (share_kept(values) - (values["keep"] if self.target is None else self.target)).abs()


@dataclass(frozen=True, kw_only=True)
class Contiguity(Loss):
    """The mean of |h[t] - h[t-1]| over real neighbours."""

    def __call__(self, values: Values) -> Tensor:
        pairs = values["mask"][:, 1:]
        return (values["highlight_mask"].diff().abs() * pairs).sum() / pairs.sum().clamp_min(1)


@dataclass(frozen=True, kw_only=True)
class Discrepancy(Loss):
    """How far one prediction is from another. "kl" is KL(reference || logits)."""

    logits: str = "class_logits"
    reference: str = "full_class_logits"
    divergence: Divergence = "kl"

    def __call__(self, values: Values) -> Tensor:
        p, q = values[self.reference].log_softmax(1), values[self.logits].log_softmax(1)
        if self.divergence == "js":
            middle = torch.stack([p, q]).logsumexp(0).log_softmax(1)
            return (_kl(p, middle) + _kl(q, middle)) / 2
        return _kl(p, q) if self.divergence == "kl" else _kl(q, p)


@dataclass(frozen=True, kw_only=True)
class HighlightSupervision(Loss):
    """Binary cross-entropy between the generator's logits and marks, in the rows that have any."""

    marks: str = "gold"

    @property
    def name(self) -> str:
        return f"{self.marks}_supervision"

    def __call__(self, values: Values) -> Tensor:
        marks = values[self.marks]
        known = (marks >= 0) * values["mask"]
        logits = values["highlight_logits"]
        total = F.binary_cross_entropy_with_logits(
            logits, marks.clamp_min(0), known, reduction="sum"
        )
        return total / known.sum().clamp_min(1)


def share_kept(values: Values) -> Tensor:
    return values["highlight_mask"].sum() / values["mask"].sum()


def compute_loss_terms(losses: Iterable[Loss], values: Values) -> Terms:
    """Each weighted loss by name, their sum as `loss`, and the share of words `kept`."""
    terms: Terms = {}
    for loss in losses:
        try:
            term = loss.weight * loss(values)
        except KeyError as error:
            raise TellwhyError(
                f"The loss {loss.name} reads {error}, but there are only {', '.join(values)}. "
                "Correct the name, or provide it."
            ) from error
        require(term.ndim == 0, f"The loss {loss.name} must give one number. Take its mean.")
        terms[loss.name] = terms.get(loss.name, 0) + term
    total = sum(terms.values(), values["mask"].new_zeros(()))
    return {**terms, "loss": total, "kept": share_kept(values)}


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return F.kl_div(log_q, log_p, log_target=True, reduction="batchmean")
