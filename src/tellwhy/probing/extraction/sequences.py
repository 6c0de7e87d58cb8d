"""The token sequence that a model reads, and what both ways to tokenize a row share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tellwhy.modeling.models import window
from tellwhy.probing.extraction.language_model import LoadedModel

type Span = tuple[int, int]

_DEFAULT_MAX_TOKENS = 8192


class TokenSequence(NamedTuple):
    ids: list[int]
    positions: Sequence[int]
    """The tokens whose states are read."""
    answer: range = range(0)
    source: list[int] | None = None
    """What the encoder reads, when `ids` are for the decoder of an encoder-decoder."""
    spans: Sequence[Span] = ()
    """For read="tokens": each position's characters in the row's passage, or (0, 0)."""

    @property
    def length(self) -> int:
        return max(len(self.ids), len(self.source or ()))


class Segment(NamedTuple):
    """A run of characters that the model's input and the row's passage have in common."""

    input_start: int
    passage_start: int
    length: int


def get_token_limit(loaded: LoadedModel, max_tokens: int | None) -> int:
    return min(max_tokens or _DEFAULT_MAX_TOKENS, window(loaded.model, loaded.tokenizer) or 1 << 30)


def encode_texts(tokenizer: Any, texts: list[str], add_special_tokens: bool) -> Any:
    return tokenizer(
        [text.encode(errors="replace").decode() for text in texts],  # lone surrogates
        add_special_tokens=add_special_tokens,
        return_offsets_mapping=True,
        return_special_tokens_mask=True,
        return_attention_mask=False,
        verbose=False,
    )


def drop_added_tokens(
    ids: list[int], offsets: list[Span], is_added: list[int], is_chat: bool
) -> tuple[list[int], list[Span], list[int]]:
    """Drops the special tokens that the tokenizer added to a text which has its own.

    A rendered chat has all that it needs. Any other text may start with BOS or end with EOS.
    """
    if is_chat:
        dropped = {index for index, added in enumerate(is_added) if added}
    else:
        ends = [(0, 1), (len(ids) - 1, len(ids) - 2)] if len(ids) > 1 else []
        dropped = {i for i, j in ends if is_added[i] and not is_added[j] and ids[i] == ids[j]}
    if not dropped:
        return ids, offsets, is_added
    kept = [index for index in range(len(ids)) if index not in dropped]
    return [ids[i] for i in kept], [offsets[i] for i in kept], [is_added[i] for i in kept]


def map_to_passage(offsets: Sequence[Span], segments: Sequence[Segment]) -> list[Span]:
    def map_span(start: int, end: int) -> Span:
        for input_start, passage_start, length in segments:
            low, high = max(start - input_start, 0), min(end - input_start, length)
            if low < high:
                return passage_start + low, passage_start + high
        return 0, 0

    return [map_span(*span) for span in offsets]
