"""Transcripts as exactly the tokens of the model's chat template."""

from collections.abc import Sequence

import numpy as np

from tellwhy.core.errors import require
from tellwhy.probing.extraction.chat import count_common_suffix, find_content_span, render_chat
from tellwhy.probing.extraction.language_model import LoadedModel
from tellwhy.probing.extraction.options import Extraction
from tellwhy.probing.extraction.sequences import (
    Segment,
    TokenSequence,
    encode_texts,
    get_token_limit,
    map_to_passage,
)
from tellwhy.probing.prompts import Row
from tellwhy.probing.transcripts import ALL, Transcripts, format_messages, get_messages


class TranscriptTokenizer:
    in_decoder = has_uneven_lengths = False

    def __init__(self, loaded: LoadedModel, prompt: Transcripts, options: Extraction) -> None:
        self.tokenizer, self.prompt, self.read = loaded.tokenizer, prompt, options.read
        require(
            self.tokenizer.chat_template,
            "This model has no chat template, so it cannot read transcripts. Give a chat model "
            "with --model.",
        )
        require(
            self.read not in ("answer", "eos"),
            f"Transcripts have no --read {self.read}. Use last, mean, max or tokens.",
        )
        self.limit = get_token_limit(loaded, options.max_tokens)

    def tokenize_rows(self, rows: Sequence[Row]) -> tuple[list[TokenSequence], list[bool]]:
        """Each row's tokens, and whether it was shortened."""
        sequences, is_shortened = zip(*map(self._tokenize_row, rows), strict=True)
        return list(sequences), list(is_shortened)

    def _tokenize_row(self, row: Row) -> tuple[TokenSequence, bool]:
        messages, role = get_messages(row), self.prompt.role
        text = render_chat(self.tokenizer, messages)
        encoded = encode_texts(self.tokenizer, [text], add_special_tokens=False)
        ids, offsets = np.array(encoded["input_ids"][0]), np.array(encoded["offset_mapping"][0])
        is_selected, segments = np.full(len(ids), role == ALL), []
        needs_spans = role != ALL or self.read == "tokens"
        for index in self.prompt.select_messages(messages) if needs_spans else ():
            start, end = find_content_span(self.tokenizer, messages, index, text)
            is_selected |= (offsets[:, 1] > start) & (offsets[:, 0] < end) & (start < end)
            rendered = text[start:end].rstrip()
            passage = format_messages(messages[: index + 1]).rstrip()
            length = count_common_suffix(rendered, messages[index]["content"].rstrip())
            segments.append(Segment(start + len(rendered) - length, len(passage) - length, length))
        require(
            is_selected.any(),
            f"The chat template gives no token for --role {role} in the transcript "
            f"{format_messages(messages)[:60]!r}. Choose another role, or remove that row.",
        )
        kept = _select_tokens_to_keep(is_selected, self.limit)
        positions = np.flatnonzero(is_selected[kept])[-1 if self.read == "last" else 0 :]
        spans = []
        if self.read == "tokens":
            spans = map_to_passage(offsets[kept][positions].tolist(), segments)
        sequence = TokenSequence(ids[kept].tolist(), positions.tolist(), spans=spans)
        return sequence, len(kept) < len(ids)


def _select_tokens_to_keep(is_selected: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` indices: those nearest an end of the transcript or of a selected message."""
    indices = np.arange(len(is_selected))
    if len(indices) <= limit:
        return indices
    edges = np.flatnonzero(np.diff(is_selected, prepend=False, append=False)) - 0.5
    distances = np.abs(indices[:, None] - np.r_[-0.5, edges, len(indices) - 0.5]).min(1)
    return np.sort(np.lexsort((~is_selected, distances))[:limit])
