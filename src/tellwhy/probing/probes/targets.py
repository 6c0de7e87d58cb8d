"""Labels as the class indices that a probe is fitted to, and folds for cross-validation."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.labels import MISSING, as_array, as_labels, encode, match, normalize_label
from tellwhy.probing.activations import Activations

FOLD_COUNT = 4


class Classes(list[Any]):
    """A list that also does what scikit-learn's scorers ask of the array `classes_`."""

    def __eq__(self, other: object) -> Any:
        return super().__eq__(other) if isinstance(other, list) else as_array(self) == other

    def tolist(self) -> list[Any]:
        return list(self)


class Targets(NamedTuple):
    labels: Tensor
    group_ids: np.ndarray

    def assign_folds(self, seed: int) -> np.ndarray:
        """Each row's fold. A group stays in one fold, and each class is spread over all."""
        _, first_rows, groups = np.unique(self.group_ids, return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(seed).permutation(len(first_rows))
        positive_shares = np.bincount(groups, self.labels.numpy()) / np.bincount(groups)
        order = shuffled[np.argsort(positive_shares[shuffled], kind="stable")]
        folds = (np.argsort(order) % FOLD_COUNT)[groups]
        require(
            all(len(set(folds[self.labels.numpy() == label])) > 1 for label in (0, 1)),
            "Cross-validation needs each class in several groups of rows. Label more rows.",
        )
        return folds


def infer_classes(activations: Activations, labels: Any) -> list[Any]:
    """The answers, or else the sorted labels where the states do not depend on the answers."""
    answers, has_prompt = activations.answers, bool(activations.origin.get("prompt"))
    if labels is None or (has_prompt and not activations.is_single):
        return answers
    try:
        match(labels, answers, by_index=True)
    except TellwhyError:
        classes = encode(labels)[0]
        require(
            len(classes) == len(answers),
            f"These states take labels of {len(answers)} classes, not {classes[:10]}.",
        )
        return classes
    return answers


def encode_labels(labels: Iterable[Any], classes: list[Any], row_count: int) -> Tensor:
    indices = match(labels, classes, by_index=True)
    require(len(indices) == row_count, f"There are {len(indices)} labels for {row_count} rows.")
    return torch.from_numpy(indices)


def encode_groups(groups: Iterable[Any] | None, row_count: int) -> np.ndarray:
    """A row without a group is a group of its own."""
    names = [""] * row_count if groups is None else list(map(normalize_label, as_labels(groups)))
    require(len(names) == row_count, f"There are {len(names)} groups for {row_count} rows.")
    first_rows: dict[str, int] = {}
    return np.array([first_rows.setdefault(n, row) if n else row for row, n in enumerate(names)])


def select_labelled(
    activations: Activations,
    labels: Iterable[Any],
    classes: list[Any],
    groups: Iterable[Any] | None = None,
) -> tuple[Activations, Targets]:
    indices = encode_labels(labels, classes, len(activations))
    is_labelled, group_ids = indices.numpy() != MISSING, encode_groups(groups, len(activations))
    return activations[is_labelled], Targets(indices[is_labelled], group_ids[is_labelled])
