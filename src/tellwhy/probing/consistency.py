"""The CCS loss, which also judges every other probe on held-out rows."""

from torch import Tensor


def loss(p: Tensor) -> Tensor:
    """Of probabilities [..., answer, row]: they should sum to one, and one should be near one."""
    doubt = p.amin(-2) if p.shape[-2] == 2 else 1 - p.amax(-2)
    return ((p.sum(-2) - 1).square() + doubt.square()).mean(-1)


def constant_loss(answers: int) -> float:
    """The least loss of a probe that ignores its input."""
    return (answers - 1) ** 2 / (answers**2 + 1)
