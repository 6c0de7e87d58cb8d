"""Seeded samples and splits that keep related rows together."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tellwhy.core.errors import require
from tellwhy.core.labels import normalize_label


def normalize_text(text: str) -> str:
    """Texts that differ only in case, spacing or how accents are stored count as one."""
    return " ".join(unicodedata.normalize("NFC", text).split()).casefold()


def sample(rows: int, limit: int | None, seed: int = 0) -> np.ndarray:
    """At most `limit` row numbers, in order. They are drawn, because files come sorted."""
    require(limit is None or limit > 0, f"--limit must be at least 1, not {limit}.")
    return np.sort(np.random.default_rng(seed).permutation(rows)[:limit])


def compute_group_ids(texts: Sequence[str], groups: Iterable[Any] | None = None) -> np.ndarray:
    """A number for each row, shared by the rows that a text or a group connects."""
    parent = list(range(len(texts)))

    def find_root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    links: list[list[str | None]] = [[normalize_text(text) for text in texts]]
    if groups is not None:
        links.append([normalize_label(group) or None for group in groups])
        require(len(links[1]) == len(texts), "There must be one group for each text.")
    for names in links:
        first: dict[str, int] = {}
        for row, name in enumerate(names):
            if name is not None:
                parent[find_root(row)] = find_root(first.setdefault(name, row))
    return np.unique([find_root(row) for row in range(len(texts))], return_inverse=True)[1]


def split(
    group_ids: np.ndarray, held_out: float, seed: int = 0, strata: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers to train on and to hold out. Each stratum keeps a row to train on.

    Where groups are too large for the share, the smallest is held out all the same.
    """
    require(0 <= held_out < 1, f"The share held out must be from 0 to under 1, not {held_out}.")
    _, first, group_ids, sizes = np.unique(
        group_ids, return_index=True, return_inverse=True, return_counts=True
    )
    strata = np.zeros(len(group_ids), int) if strata is None else np.asarray(strata)
    stratum = strata[first]
    order = np.random.default_rng(seed).permutation(len(sizes))
    is_held_out = np.zeros(len(sizes), bool)
    for value in np.unique(stratum):
        members = order[stratum[order] == value]
        remaining_count = round(held_out * sizes[members].sum())
        for member in members:
            if sizes[member] <= remaining_count:
                is_held_out[member] = True
                remaining_count -= sizes[member]
        if is_held_out[members].all():
            is_held_out[members[-1]] = False
    if sizes[is_held_out].sum() < held_out * len(group_ids) / 2:
        for member in order[np.argsort(sizes[order], kind="stable")]:
            is_training = ~is_held_out[group_ids] & (group_ids != member)
            if (
                not is_held_out[member]
                and np.isin(strata[group_ids == member], strata[is_training]).all()
            ):
                is_held_out[member] = not is_held_out.any() or sizes[member] <= is_training.sum()
                break
    return np.flatnonzero(~is_held_out[group_ids]), np.flatnonzero(is_held_out[group_ids])
