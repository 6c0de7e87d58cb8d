"""Reads shards of rows into a store. Tokenizing and writing overlap the model's forward pass."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched, compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import processes
from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.progress import bar
from tellwhy.modeling.tokens import find_unreadable_texts, format_unreadable_error
from tellwhy.probing.extraction.forward import Forward
from tellwhy.probing.extraction.language_model import LanguageModel
from tellwhy.probing.extraction.options import Extraction
from tellwhy.probing.extraction.routes import Runner, SequenceOutput, create_runner
from tellwhy.probing.extraction.sequences import TokenSequence
from tellwhy.probing.extraction.store import Store
from tellwhy.probing.extraction.tokenization import StatementTokenizer
from tellwhy.probing.extraction.transcript_tokenization import TranscriptTokenizer
from tellwhy.probing.prompts import Pairs
from tellwhy.probing.transcripts import Transcripts

_MIN_CHARACTERS_TO_PACK = 8_000  # on less, packing the weights costs more than it saves

type Tokenized = tuple[list[TokenSequence], list[bool]]
type Shard = tuple[np.ndarray, dict[str, Any]]


@dataclass
class ShardReader:
    """Turns rows into records. It loads the model on first use, which a cached run never makes."""

    source: LanguageModel
    pairs: Pairs
    options: Extraction
    is_generated: bool = False

    @cached_property
    def tokenizer(self) -> StatementTokenizer | TranscriptTokenizer:
        loaded = self.source.loaded
        require(loaded.tokenizer.is_fast, "This tokenizer gives no offsets. Use a fast one.")
        if isinstance(self.pairs.prompt, Transcripts):
            return TranscriptTokenizer(loaded, self.pairs.prompt, self.options)
        return StatementTokenizer(loaded, self.pairs, self.options)

    @cached_property
    def runner(self) -> Runner:
        size = sum(len(text) + 30 for row in self.pairs.rows for text in row.values())
        in_decoder, pack_weights = self.tokenizer.in_decoder, size > _MIN_CHARACTERS_TO_PACK
        forward = Forward(self.source.loaded, self.options, in_decoder, pack_weights)
        return create_runner(forward, self.source.route_states, self.options.batch_tokens)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return {
            "model": self.source.ref.name,
            "rows": len(self.pairs),
            "template": self.pairs.prompt.templates[0],
            "layers": self.runner.forward.layers,
            "depth": self.runner.forward.depth,
            "uneven_lengths": self.tokenizer.has_uneven_lengths,
        }

    def require_readable(self) -> None:
        """Text that becomes unknown tokens would get a confident answer that rests on nothing."""
        pairs, name = self.pairs, self.source.ref.name
        if not pairs.verbatim and self.options.tokenization_version > 1:
            texts = pairs.prompt.get_literal_texts()
            failed = list(compress(texts, find_unreadable_texts(self.source.tokenizer, texts)))
            require(
                not failed, format_unreadable_error(name, f"{failed[:3]} in the prompt", "--model")
            )
        if (rows := self.source.find_unreadable_texts(pairs)).any():
            raise TellwhyError(
                f"{self.source.format_unreadable_error(pairs, rows)} Or leave those rows out."
            )

    def tokenize(self, rows: np.ndarray) -> Tokenized:
        return self.tokenizer.tokenize_rows([self.pairs.rows[row] for row in rows])

    def read(self, tokenized: Tokenized, advance: Callable[[float], None]) -> Callable[[], Shard]:
        """Starts the model. The result waits for it, and returns the records."""
        sequences, is_shortened = tokenized
        rows_per_sequence = len(is_shortened) / len(sequences)
        get_outputs = self.runner.run(sequences, lambda count: advance(count * rows_per_sequence))

        def get_shard() -> Shard:
            if self.options.read == "tokens":
                records = _create_token_records(get_outputs(), sequences)
            else:
                records = _create_row_records(get_outputs(), is_shortened)
            return records.numpy(), self.metadata

        return get_shard


def _create_row_records(outputs: Sequence[SequenceOutput], is_shortened: list[bool]) -> Tensor:
    parts = []
    rows = batched(outputs, len(outputs) // len(is_shortened), strict=True)
    for row_outputs, flag in zip(rows, torch.tensor(is_shortened).float().split(1), strict=True):
        parts += [output.states.flatten() for output in row_outputs]
        parts += [*(output.log_prob for output in row_outputs), flag]
    return torch.cat(parts).view(len(is_shortened), -1)


def _create_token_records(
    outputs: Sequence[SequenceOutput], sequences: Sequence[TokenSequence]
) -> Tensor:
    parts = []
    for output, sequence in zip(outputs, sequences, strict=True):
        states = output.states.transpose(0, 1)
        spans = torch.tensor(sequence.spans, dtype=torch.float32).expand(len(states), -1, -1)
        parts.append(torch.cat([states, spans], 2).flatten(0, 1))
    return torch.cat(parts)


def fill_store(store: Store, shards: Sequence[np.ndarray], reader: ShardReader) -> None:
    """Reads the missing shards. Only the main process has the cache, so it sends the others."""
    complete = processes.run_on_main_process(store.whole_shards)
    process_count = processes.count()
    for index in complete if process_count > 1 else ():
        shard = processes.run_on_main_process(partial(_get_stored_shard, store, index))
        if not processes.is_main():
            store.put(index, *shard)
    missing = [index for index in range(len(shards)) if index not in complete]
    if not missing:
        return
    if not reader.is_generated:
        reader.require_readable()
    _ = reader.metadata  # loads the model and the tokenizer before a second thread uses them
    assigned = iter(missing[processes.rank() :: process_count])
    with (
        bar("Reading states", sum(len(shards[index]) for index in missing)) as advance,
        ThreadPoolExecutor(1) as tokenizing,
        ThreadPoolExecutor(1) as writing,
    ):

        def tokenize_next() -> Future[Tokenized] | None:
            index = next(assigned, None)
            return None if index is None else tokenizing.submit(reader.tokenize, shards[index])

        upcoming = tokenize_next()

        def read(_: int) -> Any:
            nonlocal upcoming
            assert upcoming is not None
            tokenized, upcoming = upcoming.result(), tokenize_next()
            get_shard = reader.read(tokenized, lambda count: advance(count * process_count))
            return get_shard() if process_count > 1 else get_shard  # processes exchange arrays

        def write(index: int, shard: Any) -> None:
            store.put(index, *(shard() if callable(shard) else shard))

        last_write: Future[Any] = writing.submit(bool)
        for index, shard in zip(missing, processes.map_round_robin(read, missing), strict=True):
            last_write.result()
            last_write = writing.submit(write, index, shard)
        last_write.result()


def _get_stored_shard(store: Store, index: int) -> Shard:
    return store.get(index), store.metadata
