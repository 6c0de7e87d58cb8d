"""`extract`: shards of rows, shared among the processes, and skipped if the cache has them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import batched
from typing import Any

import numpy as np

from tellwhy.core import processes
from tellwhy.core.errors import require
from tellwhy.core.files import digest, jsonable
from tellwhy.core.progress import warn
from tellwhy.io.cache import load_or_compute
from tellwhy.io.schema import serialize_config
from tellwhy.probing.activations import Activations
from tellwhy.probing.anchors import anchor_rows
from tellwhy.probing.extraction import store
from tellwhy.probing.extraction.language_model import LanguageModel, Model
from tellwhy.probing.extraction.options import Extraction
from tellwhy.probing.extraction.shards import ShardReader, fill_store
from tellwhy.probing.prompts import Pairs
from tellwhy.probing.stock import stock_prompt
from tellwhy.probing.token_activations import TokenActivations
from tellwhy.probing.transcripts import Transcripts, is_transcript

_SHARD_ROWS = {"cpu": 128, "cuda": 256}
_SHARD_TOKEN_STATES = 16_384  # with read="tokens", the most state vectors in memory for a shard
_CACHE_LAYOUT = 3  # raise it whenever the same settings would give other states


def extract(
    model: Model,
    pairs: Pairs | Iterable[str] | Iterable[Sequence[Any]],
    options: Extraction | None = None,
    *,
    anchors: bool = True,
    role: str | None = None,
    **settings: Any,
) -> Activations:
    """The hidden states of `prompt.fill(rows)`, statements, tuples of strings, or transcripts.

    `model` is a Hugging Face name, a directory or a loaded `(model, tokenizer)`, and `settings`
    are the fields of `Extraction`. `anchors` adds generated rows with obvious answers, from which a
    probe can start. A causal model then also reads the prompt's claim alone, if it has one. `role`
    selects the messages of a transcript that are read.
    """
    options = replace(options or Extraction(), **settings).with_default_read("last")
    pairs = pairs if isinstance(pairs, Pairs) else _create_pairs(pairs)
    require(len(pairs), "There are no rows to read.")
    if isinstance(pairs.prompt, Transcripts):
        prompt = replace(pairs.prompt, role=role or pairs.prompt.role)
        pairs = replace(pairs, prompt=prompt.with_default_role(options.read))
    else:
        require(role is None, "role selects messages of a transcript, and these rows are texts.")
    source = LanguageModel.of(model, options)
    options = replace(options, precision=source.resolve_precision(options.precision))
    if not pairs.prompt.contrast:
        options = replace(options, log_probs=False)
    elif options.log_probs is None and options.layers is None:
        options = replace(options, log_probs=True)  # so that `probe` finds the same cache entry
    read = _read_tokens if options.read == "tokens" else _read_rows
    activations = read(ShardReader(source, pairs, options))
    if activations.shortened:
        warn(
            f"{activations.shortened:,} of {len(pairs):,} passages were shortened to fit the "
            "model's window."
        )
    if anchors and options.read != "tokens" and (rows := anchor_rows(pairs)):
        # In a cache entry of their own, which serves every file that is read with this prompt.
        reader = ShardReader(source, replace(pairs, rows=rows), options, is_generated=True)
        activations = replace(activations, anchors=replace(_read_rows(reader), origin={}))
    claim_prompt = pairs.prompt.claim_alone
    if anchors and claim_prompt and options.read == "last" and source.is_causal:
        claims = extract(source, replace(pairs, prompt=claim_prompt), options, chat=False)
        activations = replace(activations, claims=claims)
    return activations


def _create_pairs(values: Any) -> Pairs:
    items = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
    if items and all(isinstance(item, str) for item in items):
        return stock_prompt("statement").fill(items)
    if any(isinstance(item, Iterable) and is_transcript(item) for item in items):
        return Transcripts().fill_cells(items)
    return Pairs.from_strings(items)


def _read_rows(reader: ShardReader) -> Activations:
    """A row's record holds its states, its log-probabilities, and whether it was shortened."""
    rows, prompt = reader.pairs.rows, reader.pairs.prompt
    # Longest first: rows of one length need little padding, and too little memory shows at once.
    order = np.argsort([-sum(map(len, row.values())) for row in rows], kind="stable")
    size = _SHARD_ROWS.get(reader.source.device.type, _SHARD_ROWS["cpu"])
    shards = np.split(order, range(size, len(rows), size))
    with store.opened(_get_cache_key(reader, size), shards) as states_store:
        fill_store(states_store, shards, reader)
        records, metadata = states_store.map_records()[0], states_store.metadata
    grid, layers = (len(prompt.templates), prompt.completions), tuple(metadata["layers"])
    tail = grid[0] * grid[1] + 1
    log_probs = records[:, -tail:-1].unflatten(1, grid).clone()
    return Activations(
        records[:, :-tail].unflatten(1, (*grid, len(layers), -1)),
        layers,
        None if log_probs.isnan().all() else log_probs,
        shortened=int(records[:, -1].sum()),
        origin=_describe_origin(reader, metadata),
        device=reader.source.device,
    )


def _read_tokens(reader: ShardReader) -> TokenActivations:
    """A record is one token's state at one layer, and its span. They are stored layer by layer."""
    prompt = reader.pairs.prompt
    require(
        not prompt.contrast and len(prompt.templates) == 1,
        "--read tokens takes transcripts (--messages), or single statements with one template.",
    )

    def measure_rows() -> dict[str, Any]:
        counts, shortened_count = [], 0
        for rows in batched(reader.pairs.rows, _SHARD_ROWS["cpu"], strict=False):
            sequences, is_shortened = reader.tokenizer.tokenize_rows(rows)
            counts += [len(sequence.positions) for sequence in sequences]
            shortened_count += sum(is_shortened)
        layers = reader.runner.forward.layers
        return {"counts": counts, "shortened": shortened_count, "layers": layers}

    key = _get_cache_key(reader, _SHARD_TOKEN_STATES)
    layout = measure_rows() if key is None else load_or_compute(key, measure_rows)
    counts, layer_count = np.array(layout["counts"]), len(layout["layers"])
    offsets, order = np.r_[0, counts.cumsum()], np.argsort(-counts, kind="stable")
    shard_indices = counts[order].cumsum() * layer_count // _SHARD_TOKEN_STATES
    shards = np.split(order, np.flatnonzero(np.diff(shard_indices)) + 1)
    layer_starts = np.arange(layer_count)[:, None] * offsets[-1]
    record_indices = [
        np.concatenate([(layer_starts + np.arange(*offsets[r : r + 2])).ravel() for r in shard])
        for shard in shards
    ]
    with store.opened(key, record_indices) as states_store:
        fill_store(states_store, shards, reader)
        (records, release_pages), metadata = states_store.map_records(), states_store.metadata
    return TokenActivations(
        records.unflatten(0, (layer_count, -1)),
        tuple(layout["layers"]),
        shortened=layout["shortened"],
        origin=_describe_origin(reader, metadata),
        device=reader.source.device,
        offsets=offsets,
        release_pages=release_pages,
    )


def _get_cache_key(reader: ShardReader, shard_size: int) -> str | None:
    source, pairs, options = reader.source, reader.pairs, reader.options
    if not (options.cache and processes.is_main() and source.can_be_cached):
        return None
    versions = options.tokenization_version, version("transformers"), _CACHE_LAYOUT, shard_size
    settings = options.deciding(), versions
    return digest(source.identity, settings, pairs.prompt, pairs.verbatim, list(pairs.rows))


def _describe_origin(reader: ShardReader, metadata: dict[str, Any]) -> dict[str, Any]:
    source, pairs, options = reader.source, reader.pairs, reader.options
    origin = {
        "model": source.ref,
        "prompt": None if pairs.verbatim else serialize_config(pairs.prompt),
        "extraction": options.deciding(),
        "depth": metadata["depth"],
        "uneven_lengths": metadata["uneven_lengths"],
        "tokens": options.tokenization_version,
    }
    return jsonable(origin)
