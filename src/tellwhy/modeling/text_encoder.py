"""Texts of any length through a model, as padded batches of overlapping token windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from tokenizers import Tokenizer

from tellwhy.io.tables.cells import encodable
from tellwhy.modeling.tokens import lost_words, mostly_lost

type Batch = dict[str, np.ndarray]
_FIELDS = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}


@dataclass(frozen=True)
class WindowTokenizer:
    tokenizer: Tokenizer
    """A private copy, because its truncation is configured here."""
    max_length: int
    padding: dict[str, int]
    """The padding value of each input of the model."""
    unknown_token_id: int | None
    prefix: str = ""
    """A prompt that the model expects before each text."""

    def __post_init__(self) -> None:
        stride = self.max_length // 8
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(self.max_length, stride=stride, strategy="only_first")
        self.tokenizer.encode_special_tokens = True

    def create_batches(
        self, texts: Sequence[str], max_batch_tokens: int, text_pairs: Sequence[str] | None = None
    ) -> tuple[Iterator[Batch], np.ndarray, np.ndarray]:
        """The batches, the window index of each of their rows, and each text's first window.

        Each of `text_pairs` is appended whole to every window of its text.
        """
        inputs = [self.prefix + encodable(text) for text in texts]
        encodings = self.tokenizer.encode_batch_fast(
            list(zip(inputs, text_pairs, strict=True)) if text_pairs else inputs
        )
        by_text = [[first, *first.overflowing] for first in encodings]
        windows = [window for text_windows in by_text for window in text_windows]
        counts, lengths = (np.array(list(map(len, items))) for items in (by_text, windows))
        order = np.argsort(-lengths, kind="stable")

        def generate_batches() -> Iterator[Batch]:
            start = 0
            while start < len(order):
                length = max(1, lengths[order[start]])
                rows = order[start : start + max(1, max_batch_tokens // length)]
                mask, batch = np.arange(length) < lengths[rows, None], {}
                for name, padding in self.padding.items():
                    batch[name] = np.full(mask.shape, padding, np.int64)
                    values = [getattr(windows[row], _FIELDS[name]) for row in rows]
                    batch[name][mask] = np.concatenate(values)
                start += len(rows)
                yield batch

        return generate_batches(), order, counts.cumsum() - counts

    def tokenize_words(self, words: Sequence[str]) -> list[list[int]]:
        """Each one's token ids. In a script without spaces, a word may fill several windows."""
        inputs = list(map(encodable, words))
        encodings = self.tokenizer.encode_batch_fast(inputs, add_special_tokens=False)
        return [sum((window.ids for window in item.overflowing), item.ids) for item in encodings]

    def find_out_of_vocabulary(self, texts: Sequence[str]) -> np.ndarray:
        """A mask of the texts of which more than half of the words have no known token."""

        def find_unknown_words(words: list[str]) -> set[str]:
            return lost_words(words, self.tokenize_words(words), self.unknown_token_id)

        return mostly_lost(find_unknown_words, texts)


class TextEncoder(Protocol):
    """A back end subclasses this, and defines the three attributes and `forward`."""

    name: str
    tokenizer: WindowTokenizer
    max_batch_tokens: int

    def forward(self, batch: Batch) -> np.ndarray:
        """One output for each row of the batch."""

    def encode(
        self, texts: Sequence[str], text_pairs: Sequence[str] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The output for each window, and the index of each text's first window."""
        batches, order, starts = self.tokenizer.create_batches(
            texts, self.max_batch_tokens, text_pairs
        )
        return np.concatenate(list(map(self.forward, batches)))[order.argsort()], starts
