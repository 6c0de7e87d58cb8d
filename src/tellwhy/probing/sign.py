"""A probe's sign, without labels. Scores are [answer, row]."""

from dataclasses import dataclass

from torch import Tensor

from tellwhy.core.settings import Settings
from tellwhy.probing.activations import Activations


@dataclass(frozen=True, kw_only=True)
class SignRule(Settings):
    """Adds two kinds of evidence, each squared with its sign, so that a weak one counts little."""

    outputs_weight: float = 1.25
    """The weight of the model's log-odds against the anchors, which only guess at the question."""

    def choose_sign(self, scores: Tensor, outputs: float | None, anchors: float | None) -> int:
        """1 or -1."""
        outputs, anchors = outputs or 0.0, anchors or 0.0
        total = self.outputs_weight * outputs * abs(outputs) + anchors * abs(anchors)
        # Without evidence, more than two answers still show a sign: just one of them is true.
        total = total or (len(scores) > 2 and float(contrast(scores).pow(3).sum()))
        return -1 if total < 0 else 1


def contrast(scores: Tensor) -> Tensor:
    """What tells answers and rows apart, without what is common to an answer or to a row."""
    scores = scores - scores.mean(-2, keepdim=True)
    return scores - scores.mean(-1, keepdim=True)


def correlation(first: Tensor, second: Tensor) -> Tensor:
    first, second = contrast(first).flatten(-2), contrast(second).flatten(-2)
    return ((first * second).sum(-1) / (first.norm(dim=-1) * second.norm(dim=-1))).nan_to_num()


def output_evidence(scores: Tensor, data: Activations) -> float | None:
    """From -1 to 1: the correlation with the model's own log-probabilities, if there are any."""
    if data.log_probs is None:
        return None
    log_probs = data.log_probs.mean(1).T
    known = log_probs.isfinite().all(0)
    return float(correlation(scores[:, known], log_probs[:, known])) if known.any() else 0.0


def anchor_margins(scores: Tensor, anchors: Tensor) -> Tensor:
    """For each set of anchors, how far it separates in the right order.

    1 is the distance between the answers in data that falls into clean, even groups. A probe of
    some other feature moves little between anchors, which differ in their answer alone.
    """
    answers = len(scores)
    sets = contrast(anchors.view(answers, -1, answers).transpose(0, 1))
    separations = sets.diagonal(dim1=1, dim2=2).mean(1)
    return (separations / (contrast(scores).square().mean() * (answers - 1)).sqrt()).nan_to_num(
        0, 0, 0
    )


def anchor_evidence(scores: Tensor, anchors: Tensor) -> float:
    """From -1 to 1."""
    return float(anchor_margins(scores, anchors).clamp(-1, 1).mean())
