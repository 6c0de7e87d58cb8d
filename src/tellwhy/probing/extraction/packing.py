"""Token sequences as the rows of a batch. Sequences with a common prefix share it, as a tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import NamedTuple

from tellwhy.probing.extraction.sequences import TokenSequence

_MAX_TREE_TOKENS = 384  # attention is dense over a tree, so beyond this a new tree is cheaper
_MIN_FILL = 0.85


class Member(NamedTuple):
    sequence_index: int
    sequence: TokenSequence
    path: list[int]
    """The node of each of its tokens."""


@dataclass
class PrefixTree:
    """Tokens in depth-first order: tokens i to `ends[i] - 1` attend to token i."""

    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)

    def add(self, sequence_index: int, sequence: TokenSequence, shared_count: int = 0) -> None:
        path = self.members[-1].path[:shared_count] if shared_count else []
        end = len(self.ids) + len(sequence.ids) - shared_count
        for node in path:
            self.ends[node] = end
        path += range(len(self.ids), end)
        self.ends += [end] * (end - len(self.ids))
        self.ids += sequence.ids[shared_count:]
        self.positions += range(shared_count, len(sequence.ids))
        self.members.append(Member(sequence_index, sequence, path))

    @property
    def source(self) -> list[int] | None:
        return self.members[0].sequence.source


def build_trees(sequences: Sequence[TokenSequence], share: bool) -> list[PrefixTree]:
    trees: list[PrefixTree] = []
    # In sorted order, each sequence has most in common with the one before it.
    for index, sequence in sorted(
        enumerate(sequences), key=lambda s: (s[1].source or [], s[1].ids)
    ):
        shared_count = _count_shared_tokens(trees[-1], sequence) if share and trees else 0
        if not shared_count:
            trees.append(PrefixTree())
        trees[-1].add(index, sequence, shared_count)
    return trees


def create_batches(trees: list[PrefixTree], batch_tokens: int) -> Iterator[list[PrefixTree]]:
    """Trees of nearly one length, longest first. Those with one source stay together."""
    groups = [list(group) for _, group in groupby(trees, lambda tree: tree.source or id(tree))]

    def count_tokens(group: list[PrefixTree]) -> int:
        return len(group[0].source or ()) + len(group) * max(len(tree.ids) for tree in group)

    batch: list[list[PrefixTree]] = []
    for group in sorted(groups, key=count_tokens, reverse=True):
        if batch:
            width = count_tokens(batch[0])
            is_ragged = count_tokens(group) < _MIN_FILL * width
            if (len(batch) + 1) * width > (batch_tokens // 4 if is_ragged else batch_tokens):
                yield list(chain(*batch))
                batch = []
        batch.append(group)
    yield list(chain(*batch))


def _count_shared_tokens(tree: PrefixTree, sequence: TokenSequence) -> int:
    """How many of its first tokens a sequence takes from the tree, or 0 to start a new one."""
    if tree.source != sequence.source:
        return 0
    previous, ids = tree.members[-1].sequence.ids, sequence.ids
    differing = (i for i, (a, b) in enumerate(zip(previous, ids, strict=False)) if a != b)
    shared_count = next(differing, min(len(previous), len(ids)))
    new_count = len(ids) - shared_count
    is_worthwhile = 3 * (shared_count + len(sequence.source or ())) >= new_count
    fits = len(tree.ids) + new_count <= max(_MAX_TREE_TOKENS, 2 * shared_count)
    return shared_count if is_worthwhile and fits else 0
