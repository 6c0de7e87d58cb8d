"""Statements as tokens: where the answer is, where to read, and what to drop if it is too long."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from tellwhy.core.errors import TellwhyError, require
from tellwhy.modeling.models import rope_switch
from tellwhy.probing.extraction.chat import wrap_in_chat
from tellwhy.probing.extraction.language_model import LoadedModel
from tellwhy.probing.extraction.options import Extraction
from tellwhy.probing.extraction.sequences import (
    Segment,
    Span,
    TokenSequence,
    drop_added_tokens,
    encode_texts,
    get_token_limit,
    map_to_passage,
)
from tellwhy.probing.prompts import Pairs, Row, Statement

_MAX_ANSWER_TOKENS = 64  # beyond this, two whole strings differ by more than an answer
_MAX_TOKEN_CHARACTERS = 50  # no token is so long, so this much text can be cut without tokenizing


@dataclass
class StatementTokenizer:
    loaded: LoadedModel
    pairs: Pairs
    options: Extraction

    def __post_init__(self) -> None:
        model, self.tokenizer, options = self.loaded.model, self.loaded.tokenizer, self.options
        self.answer_is_last = self.pairs.prompt.ends_with_answer
        self.version = options.tokenization_version
        require(
            options.side != "decoder" or self.answer_is_last,
            "--side decoder needs a template that ends with {answer}.",
        )
        require(
            not options.chat or self.tokenizer.chat_template,
            "This model has no chat template. Leave out --chat.",
        )
        self.in_decoder = (
            model.config.is_encoder_decoder and self.answer_is_last and options.side != "encoder"
        )
        self.limit = get_token_limit(self.loaded, options.max_tokens)
        self.rope_switch_length = rope_switch(model)

    def tokenize_rows(self, rows: Sequence[Row]) -> tuple[list[TokenSequence], list[bool]]:
        """The tokens of every statement, row by row, and whether each row was shortened."""
        max_characters = self.limit * _MAX_TOKEN_CHARACTERS
        cut_rows: list[Row] = [
            {name: _drop_middle(text, max_characters) for name, text in row.items()} for row in rows
        ]
        unshortened = self._tokenize(cut_rows, rows)
        count, sequences, is_shortened = len(unshortened) // len(rows), [], []
        for index, row in enumerate(cut_rows):
            row_sequences = unshortened[index * count : (index + 1) * count]
            while (excess := max(sequence.length for sequence in row_sequences) - self.limit) > 0:
                row = self._shorten(row, excess)
                row_sequences = self._tokenize([row], [rows[index]])
            self._require_contrast(row, row_sequences)
            sequences += row_sequences
            is_shortened.append(row != rows[index])
        return sequences, is_shortened

    @cached_property
    def has_uneven_lengths(self) -> bool:
        """Whether some answer takes more tokens than another, whatever the row."""
        if self.pairs.prompt.answer_columns and not self.pairs.verbatim:
            return False
        lengths = [len(sequence.answer) for sequence in self.tokenize_rows(self.pairs.rows[:1])[0]]
        count = self.pairs.prompt.completions
        return any(len(set(lengths[i : i + count])) > 1 for i in range(0, len(lengths), count))

    def _find_rendered_column(self, row: Row) -> str | None:
        """The column that starts every statement, if its cell is already in the model's format."""
        prompt = self.pairs.prompt
        column = prompt.leading_column
        if column is None or self.options.chat or self.version < 3:
            return None
        if prompt.contrast:
            return column if row[column].startswith(self.loaded.chat_openings) else None
        return column if self.loaded.is_rendered(row[column]) else None

    def _tokenize(self, rows: list[Row], original_rows: Sequence[Row]) -> list[TokenSequence]:
        tokenizer, statements = self._create_statements(rows)
        # A chat has its own special tokens.
        encode = partial(encode_texts, tokenizer, add_special_tokens=not self.options.chat)

        def encode_statements(statements: list[Statement]) -> list[Any]:
            texts = ["".join(statement) for statement in statements]
            encoded = encode(texts)
            names = ("input_ids", "offset_mapping", "special_tokens_mask")
            encodings: Any = zip(*(encoded[name] for name in names), strict=True)
            if self.version < 3:
                return list(encodings)
            openings = self.loaded.chat_openings
            return [
                drop_added_tokens(ids, offsets, is_added, text.startswith(openings))
                for (ids, offsets, is_added), text in zip(encodings, texts, strict=True)
            ]

        sources: list[Any] = [None] * len(statements)
        if self.in_decoder:
            questions = [Statement(statement.before.rstrip(), "", "") for statement in statements]
            distinct = list(dict.fromkeys(questions))
            encodings = dict(zip(distinct, encode_statements(distinct), strict=True))
            sources = [encodings[question][0] for question in questions]
            statements = [Statement("", statement.answer, "") for statement in statements]
        segments: list[Any] = [None] * len(statements)
        if self.options.read == "tokens":
            segments = list(map(_find_segments, statements, rows, original_rows, strict=True))
        arguments: Any = zip(
            statements, sources, segments, encode_statements(statements), strict=True
        )
        return [self._locate(*leading, *encoding) for *leading, encoding in arguments]

    def _create_statements(self, rows: list[Row]) -> tuple[Any, list[Statement]]:
        """The statements, and a tokenizer that reads the control tokens of their rows as text."""
        tokenizer, prompt, controls = self.tokenizer, self.pairs.prompt, self.loaded.controls
        rendered_columns = [self._find_rendered_column(row) for row in rows]
        texts = [
            text
            for row, rendered_column in zip(rows, rendered_columns, strict=True)
            for name, text in row.items()
            if name != rendered_column
        ]
        is_escaped = (
            not self.pairs.verbatim
            and self.version > 1
            and any(map(controls.found_in, [*prompt.prefixes, *texts]))
        )
        if is_escaped:
            # A prefix holds rows too, as examples, each with the template around it.
            allowed = controls.found_in(" ".join(prompt.templates))
            prefixes = [controls.escape(prefix, allowed) for prefix in prompt.prefixes]
            prompt = replace(prompt, prefixes=tuple(prefixes))
            rows = [
                {n: text if n == column else controls.escape(text) for n, text in row.items()}
                for row, column in zip(rows, rendered_columns, strict=True)
            ]
        statements = [
            statement
            for row, column in zip(rows, rendered_columns, strict=True)
            for statement in prompt.create_statements(row, is_rendered=column is not None)
        ]
        if self.options.chat:
            as_reply = self.version > 1 and not self.in_decoder
            statements = wrap_in_chat(tokenizer, statements, self.answer_is_last, as_reply)
        if not is_escaped:
            return tokenizer, statements
        return controls.tokenizer, [Statement(*map(controls.settle, s)) for s in statements]

    def _locate(
        self,
        statement: Statement,
        source: list[int] | None,
        segments: list[Segment] | None,
        ids: list[int],
        offsets: list[Span],
        is_added: list[int],
    ) -> TokenSequence:
        require(ids, "A statement is empty, so it has no token to read. Remove that row.")
        start, stop = len(statement.before), len(statement.before) + len(statement.answer)
        inside = [
            i for i, (a, b) in enumerate(offsets) if b > start and a < stop and not is_added[i]
        ]
        answer = range(inside[0], inside[-1] + 1) if inside else range(0)
        read, positions = self.options.read, [len(ids) - 1]
        if read == "eos" and not is_added[-1]:
            require(self.tokenizer.eos_token, "This model has no EOS token. Use --read last.")
            ids, positions = [*ids, self.tokenizer.eos_token_id], [len(ids)]
        elif read in ("mean", "max", "tokens"):
            positions = inside or [i for i, added in enumerate(is_added) if not added] or positions
        elif read != "eos" and (read == "answer" or self.answer_is_last) and answer:
            positions = [answer[-1]]
        if self.pairs.verbatim and len(answer) > _MAX_ANSWER_TOKENS:
            answer = range(0)
        spans = (
            () if segments is None else map_to_passage([offsets[i] for i in positions], segments)
        )
        if source is not None:
            ids, positions = [self.loaded.decoder_start_id, *ids], [i + 1 for i in positions]
            answer = range(answer.start + 1, answer.stop + 1)
        if source is not None or (self.loaded.is_causal and len(ids) <= self.rope_switch_length):
            ids = ids[: positions[-1] + 1]  # later tokens cannot change these states
        return TokenSequence(ids, positions, answer, source, spans)

    def _shorten(self, row: Row, excess: int) -> Row:
        """Drops tokens from the middle of the longest passage, whose ends are most informative."""
        names = list(row) if self.pairs.verbatim else self.pairs.prompt.passage_columns
        name = max(names, key=lambda name: len(row[name]), default=None)
        text = row[name] if name else ""
        offsets = encode_texts(self.tokenizer, [text], False)["offset_mapping"][0]
        if name is None or len(offsets) < 2:
            raise TellwhyError(
                f"The template and its answer alone do not fit in {self.limit} tokens. Shorten "
                "them, use fewer examples, or raise --max-tokens."
            )
        # At most half at a time, so that two long columns share the loss.
        kept_count = max(len(offsets) - excess, len(offsets) // 2)
        tail_count = kept_count // 2
        shorter = text[: offsets[kept_count - tail_count - 1][1]] + (
            text[offsets[-tail_count - 1][1] :] if tail_count else ""
        )
        return {**row, name: shorter if len(shorter) < len(text) else text[:-1]}

    def _require_contrast(self, row: Row, sequences: list[TokenSequence]) -> None:
        prompt, verbatim = self.pairs.prompt, self.pairs.verbatim
        if prompt.answer_columns and not verbatim:
            return  # one row with two equal choices is no reason to refuse a file
        count = prompt.completions
        for start in range(0, len(sequences), count):
            if len({tuple(sequence.ids) for sequence in sequences[start : start + count]}) < count:
                statements = prompt.create_statements(row)[start : start + count]
                answers = [s.before[-30:] * verbatim + s.answer for s in statements]
                raise TellwhyError(
                    f"The answers {answers} become the same tokens for this model, so there is "
                    "no contrast to read. Choose answers that differ in more than case."
                )


def _find_segments(statement: Statement, row: Row, original_row: Row) -> list[Segment]:
    """Where the row's cells are in the statement. A shortened cell has a head and a tail."""
    text, segments, cell_start = "".join(statement), [], 0
    for name, original in original_row.items():
        cell = row[name].rstrip()
        if (start := text.rfind(cell)) >= 0:
            head = len(os.path.commonprefix([cell, original]))
            tail_start = cell_start + len(original.rstrip()) - len(cell) + head
            segments.append(Segment(start, cell_start, head))
            segments.append(Segment(start + head, tail_start, len(cell) - head))
        cell_start += len(original) + 1
    return segments


def _drop_middle(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length // 2] + text[-max_length // 2 :]
