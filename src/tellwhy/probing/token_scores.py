"""A probe's score for every token of some texts, and of the model's own continuations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from tellwhy.core.errors import require
from tellwhy.core.progress import bar
from tellwhy.modeling.devices import retry_smaller
from tellwhy.modeling.models import rope_switch, window
from tellwhy.probing.extraction import Extraction, LanguageModel
from tellwhy.probing.extraction.forward import Forward
from tellwhy.probing.extraction.layers import find_blocks, get_side
from tellwhy.probing.extraction.routes import create_runner
from tellwhy.probing.extraction.sequences import (
    Span,
    TokenSequence,
    drop_added_tokens,
    encode_texts,
)
from tellwhy.probing.interventions import get_model_layer, reads_decoder, require_width
from tellwhy.probing.probes import Probe

_DEFAULT_NEW_TOKENS = 20
_SHARD_TOKENS = 16_384
_MAX_BATCH_TEXTS = 64


class ScoredText(NamedTuple):
    pieces: list[str]
    probabilities: list[float | None]
    given_count: int
    """How many of the pieces were given. The model generated the rest."""


@dataclass
class TokenScorer:
    source: LanguageModel
    probe: Probe
    options: Extraction
    layer: int | None = None

    def __post_init__(self) -> None:
        self.loaded = loaded = self.source.loaded
        self.in_decoder = reads_decoder(loaded.model, self.probe)
        depth = len(find_blocks(get_side(loaded.model, self.in_decoder))[1])
        depth = depth or loaded.model.config.get_text_config().num_hidden_layers
        self.layer = get_model_layer(self.probe, depth, self.layer)
        precision = self.source.resolve_precision(self.options.precision)
        options = replace(
            self.options, layers=(self.layer,), read="tokens", log_probs=False, precision=precision
        )
        forward = Forward(loaded, options, self.in_decoder, pack_weights=False)
        self.runner = create_runner(forward, self.source.route_states, options.batch_tokens)

    def score_texts(
        self,
        texts: Sequence[str],
        new_token_count: int | None,
        steer: Callable[[], AbstractContextManager[Any]],
    ) -> list[ScoredText]:
        """The model generates greedily inside `steer()`, and the scores come from a plain pass."""
        loaded, in_decoder = self.loaded, self.in_decoder
        if new_token_count is None:
            new_token_count = _DEFAULT_NEW_TOKENS if in_decoder else 0
        require(all(map(str.strip, texts)), "A text is empty, so it has no token to score.")
        require(
            new_token_count or not in_decoder,
            "This probe reads what the model writes. Raise --generate.",
        )
        require(
            not new_token_count or (loaded.has_head and (loaded.is_causal or in_decoder)),
            "This probe reads an encoder, which writes nothing. Leave out --generate.",
        )
        prompts, offsets = zip(*map(self._encode, texts), strict=True)
        limit, longest = window(loaded.model, loaded.tokenizer), max(map(len, prompts))
        require(
            limit is None or longest + new_token_count <= limit,
            f"A text has {longest:,} tokens, and the model reads {limit}, with those that it "
            "generates. Shorten the text, or lower --generate.",
        )
        sequences, probabilities = {}, {}
        with bar("Scoring tokens", len(texts)) as advance:
            for shard in _split_by_length(prompts, new_token_count):
                with steer():
                    continuations = self._generate([prompts[i] for i in shard], new_token_count)
                for index, ids in zip(shard, continuations, strict=True):
                    ids = [loaded.decoder_start_id, *ids] if in_decoder else prompts[index] + ids
                    source = prompts[index] if in_decoder else None
                    sequences[index] = TokenSequence(ids, range(len(ids)), source=source)
                outputs = self.runner.run([sequences[i] for i in shard], advance)()
                for index, output in zip(shard, outputs, strict=True):
                    require_width(self.probe, output.states.shape[-1])
                    probabilities[index] = self.probe.score_states(output.states[:, 0]).tolist()
        return [
            self._create_result(text, offsets[i], sequences[i].ids, probabilities[i])
            for i, text in enumerate(texts)
        ]

    def _encode(self, text: str) -> tuple[list[int], list[Span]]:
        """A control token that the text spells is read as characters, unless it is a chat."""
        loaded = self.loaded
        is_escaped = loaded.controls.found_in(text) and not loaded.is_rendered(text)
        tokenizer = loaded.controls.tokenizer if is_escaped else loaded.tokenizer
        encoded = encode_texts(tokenizer, [text], add_special_tokens=True)
        names = ("input_ids", "offset_mapping", "special_tokens_mask")
        ids, offsets, is_added = (encoded[name][0] for name in names)
        return drop_added_tokens(ids, offsets, is_added, text.startswith(loaded.chat_openings))[:2]

    def _generate(self, prompts: list[list[int]], count: int) -> list[list[int]]:
        """Each prompt's continuation, up to and including its end-of-text token."""
        if not count:
            return [[] for _ in prompts]
        model, pad_id = self.loaded.model, self.loaded.tokenizer.pad_token_id or 0
        end_ids = np.ravel(model.generation_config.eos_token_id).tolist()
        side: Any = "right" if self.in_decoder else "left"

        def generate_batch(batch: list[list[int]]) -> Iterator[list[int]]:
            rows = [torch.tensor(ids) for ids in batch]
            ids, mask = (
                torch.nn.utils.rnn.pad_sequence(tensors, True, value, side).to(model.device)
                for tensors, value in ((rows, pad_id), ([*map(torch.ones_like, rows)], 0))
            )
            greedy = {"max_new_tokens": count, "do_sample": False, "num_beams": 1}
            output = model.generate(ids, attention_mask=mask, pad_token_id=pad_id, **greedy)
            for new_ids in output[:, 1 if self.in_decoder else ids.shape[1] :].tolist():
                ends = (index + 1 for index, token in enumerate(new_ids) if token in end_ids)
                yield new_ids[: next(ends, None)]

        def generate_all(size: int) -> list[list[int]]:
            batches = (prompts[start : start + size] for start in range(0, len(prompts), size))
            return [ids for batch in batches for ids in generate_batch(batch)]

        # Past its switch, LongRoPE would give a text other states beside a longer one.
        is_batched = max(map(len, prompts)) + count <= rope_switch(model)
        error_message = "One text alone does not fit in memory. Shorten it, or lower --generate."
        with self.runner.forward.prepare_model():
            return retry_smaller(
                generate_all, _MAX_BATCH_TEXTS if is_batched else 1, error_message
            )[0]

    def _create_result(
        self, text: str, offsets: list[Span], ids: list[int], probabilities: list[Any]
    ) -> ScoredText:
        tokenizer = self.loaded.tokenizer
        if self.in_decoder:  # after its start token
            pieces = [f"{text}\n", *_decode_pieces(tokenizer, ids, 1)]
            return ScoredText(pieces, [None, *probabilities[1:]], 1)
        cuts = np.maximum.accumulate([0, *(end for _, end in offsets)]).tolist()
        pieces = [text[start:end] for start, end in zip(cuts, [*cuts[1:-1], None], strict=False)]
        new_pieces = _decode_pieces(tokenizer, ids, len(pieces))
        return ScoredText(pieces + new_pieces, probabilities, len(pieces))


def _split_by_length(prompts: Sequence[list[int]], new_token_count: int) -> list[list[int]]:
    lengths = np.array([len(ids) + new_token_count for ids in prompts])
    order = np.argsort(-lengths, kind="stable")
    starts = np.flatnonzero(np.diff(lengths[order].cumsum() // _SHARD_TOKENS)) + 1
    return [shard.tolist() for shard in np.split(order, starts)]


def _decode_pieces(tokenizer: Any, ids: list[int], start: int) -> list[str]:
    """What each token from `start` on adds. A character of several tokens goes to its last."""

    def decode(count: int) -> str:
        return tokenizer.decode(
            ids[:count], skip_special_tokens=True, clean_up_tokenization_spaces=False
        ).rstrip("\ufffd")

    texts = [decode(count) for count in range(start, len(ids) + 1)]
    return [after[len(before) :] for before, after in pairwise(texts)]
