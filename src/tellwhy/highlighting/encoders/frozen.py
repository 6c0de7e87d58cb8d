"""A small network over the states of a frozen model, which are computed once.

Those states carry the whole text, so only a generator reads them. A predictor reads the model's
input vectors, which know nothing of any other word. Frequent words also get a small learned
vector, since the mean of a word's token vectors hardly tells one unfamiliar word from another.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tellwhy.core import progress
from tellwhy.core.splits import sample
from tellwhy.highlighting.batches import Batch, get_local_rows
from tellwhy.highlighting.encoders.base import (
    FeatureExtractor,
    KeptAttention,
    Role,
    Runtime,
    WordNetwork,
    shared,
)
from tellwhy.highlighting.encoders.pretrained import (
    Backbone,
    PretrainedEncoder,
    PretrainedExtractor,
    WordTokens,
    sum_by_text,
)
from tellwhy.highlighting.encoders.vocabulary import Vocabulary, count_words
from tellwhy.highlighting.words import Corpus
from tellwhy.io import cache
from tellwhy.modeling.models import ModelRef

_WORDS_FOR_STATISTICS = 3_000
_ENCODING_CHUNK_WORDS = 50_000
_BYTES_IN_MEMORY = 2 << 30
_MIN_WORD_COUNT, _MAX_VOCABULARY_SIZE = 5, 20_000
_LEARNED_WIDTH = 8
# A factor on the learned vectors, which acts as a learning rate. A rare word has a gradient in few
# of the steps, and must be learned before a frequent one saturates the generator.
_LEARNED_SCALE = 100.0


@dataclass(frozen=True, kw_only=True)
class FrozenEncoder(PretrainedEncoder):
    dropout: float = 0.5
    """The share of a word's features that is dropped in training."""
    layer: int | None = None
    """The layer to read. By default the middle one, where a state is still mostly its word's."""
    units: int = 128
    """The width of the network that is trained."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("layer", "units")

    def fit_extractor(self, corpus: Corpus, rows: np.ndarray, runtime: Runtime) -> FeatureExtractor:
        def fit() -> FrozenExtractor:
            backbone = Backbone(ModelRef.locate(self.model), self, runtime)
            counts = count_words(corpus, np.arange(len(corpus.lengths)))
            frequent = counts.most_common(_MAX_VOCABULARY_SIZE)
            words = [word for word, count in frequent if count >= _MIN_WORD_COUNT]
            return FrozenExtractor(self, backbone, words).fit_standardization(corpus)

        return shared(lambda: (self, runtime, corpus.digest), fit)

    def restore(
        self, learned: dict[str, Any], tensors: dict[str, Tensor], runtime: Runtime
    ) -> FeatureExtractor:
        frozen = FrozenExtractor(
            self, Backbone.restore(learned, self, runtime), learned.get("words")
        )
        frozen.centre, frozen.spread = tensors["centre"], tensors["spread"]
        return frozen


class FrozenExtractor(PretrainedExtractor):
    def __init__(self, encoder: FrozenEncoder, backbone: Backbone, words: list[str] | None) -> None:
        """`words` is None for a model that was saved before words had learned vectors."""
        self.encoder, self.backbone, self.words = encoder, backbone, words
        self.backbone.keep_layers(encoder.layer)
        self.backbone.move_to_device()
        self.table = self.backbone.model.get_input_embeddings().weight.cpu()
        self.centre, self.spread = torch.zeros(self.backbone.width), torch.ones(self.backbone.width)

    def fit_standardization(self, corpus: Corpus) -> FrozenExtractor:
        """States share a large common part, which would drown what differs between words."""
        rows = sample(len(corpus.lengths), 200)
        shortened = np.minimum(corpus.lengths[rows], _WORDS_FOR_STATISTICS // len(rows))
        heads = [
            corpus.words[a : a + n] for a, n in zip(corpus.starts[rows], shortened, strict=True)
        ]
        heads_corpus = replace(corpus, words=np.concatenate(heads), lengths=shortened)
        tokens = self.backbone.tokenize(corpus.spellings)
        states = self._encode(self.backbone.model, tokens, heads_corpus, np.arange(len(rows)))
        self.centre, self.spread = states.mean(0), states.std(0, correction=0) + 1e-4
        return self

    def extract_features(self, corpus: Corpus, training: bool) -> dict[str, Any]:
        def compute() -> dict[str, Any]:
            numbers = Vocabulary(self.words or ()).encode(corpus.spellings)
            return self._read(corpus, training) | {"numbers": numbers}

        return shared(lambda: (self, corpus.digest, training), compute)

    def create_network(self, role: Role) -> WordNetwork:
        state_width = None if role == "predictor" else self.backbone.width
        words = None if role == "classifier" else self.words
        return FrozenNetwork(self.table.shape[1], state_width, self.encoder.units, words)

    def state_dict(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return self.backbone.state_dict() | {"words": self.words}, {
            "centre": self.centre,
            "spread": self.spread,
        }

    def _read(self, corpus: Corpus, training: bool) -> dict[str, Any]:
        tokens = self.backbone.tokenize(corpus.spellings)
        ids, starts = torch.from_numpy(tokens.ids), torch.from_numpy(tokens.starts)
        vectors = F.layer_norm(F.embedding_bag(ids, self.table, starts), self.table.shape[1:])
        model = self.backbone.model
        if not training:
            rows = np.arange(len(corpus.lengths))
            return {"vectors": vectors, "states": self._encode(model, tokens, corpus, rows)}

        dtype = torch.bfloat16 if self.backbone.runtime.mixed else torch.float32
        model = copy.deepcopy(model).to(dtype) if self.backbone.runtime.mixed else model
        states = allocate(len(corpus.words), self.backbone.width, dtype)
        rows = get_local_rows(len(corpus.lengths))
        block = corpus.lengths[rows].cumsum() // _ENCODING_CHUNK_WORDS
        with progress.bar("Encoding words", corpus.lengths[rows].sum()) as advance:
            for block_rows in np.split(rows, np.flatnonzero(np.diff(block)) + 1):
                states[corpus.get_word_indices(block_rows)] = self._encode(
                    model, tokens, corpus, block_rows
                ).to(dtype)
                advance(corpus.lengths[block_rows].sum())
        return {"vectors": vectors.to(dtype), "states": states}

    def _encode(
        self, model: Callable[..., Any], tokens: WordTokens, corpus: Corpus, rows: np.ndarray
    ) -> Tensor:
        """The mean state of each word's tokens, standardised."""
        words = corpus.words[corpus.get_word_indices(rows)]
        counts, lengths = tokens.counts[words], corpus.lengths[rows]
        sizes = sum_by_text(counts, lengths)
        owner = torch.from_numpy(np.repeat(np.arange(len(words)), counts))

        def sum_states(max_tokens: int) -> Tensor:
            sums = torch.zeros(len(words), self.backbone.width)
            for batch in self.backbone.create_windows(tokens.get_ids(words), sizes, max_tokens):
                states = model(input_ids=batch.ids, attention_mask=batch.attended)[0]
                sums.index_add_(
                    0, owner[batch.token_indices.cpu()], states[batch.inside].float().cpu()
                )
            return sums

        sums = self.backbone.run_frozen(sum_states)
        return sums.div_(torch.from_numpy(counts)[:, None]).sub_(self.centre).div_(self.spread)


class FrozenNetwork(WordNetwork):
    def __init__(
        self, vector_width: int, state_width: int | None, units: int, words: list[str] | None
    ) -> None:
        super().__init__()
        self.width = units
        self.word = nn.Linear(vector_width, units)
        self.context = None if state_width is None else nn.Linear(state_width, units, bias=False)
        self.neighbours = nn.Linear(2 * units, units, bias=False)
        self.attention = KeptAttention(units)
        self.learned, self.norm = None, nn.Sequential()
        if words is not None:
            table = nn.Embedding(len(words) + 1, _LEARNED_WIDTH, padding_idx=0)
            nn.init.zeros_(table.weight)
            self.learned = nn.Sequential(table, nn.Linear(_LEARNED_WIDTH, units, bias=False))
            # Unbounded states saturate the generator's logits, which then get no gradient.
            self.norm.append(nn.LayerNorm(units, elementwise_affine=False))

    def forward(self, batch: Batch, selection: Tensor | None) -> Tensor:
        spellings, index = batch.words.unique(return_inverse=True)
        once = self.word(self._fetch(batch, "vectors", spellings)).float()
        if self.learned is not None:
            numbers = batch.features["numbers"][spellings].to(once.device)
            once = once + _LEARNED_SCALE * self.learned(numbers)
        word_states = F.embedding(index.to(once.device), once)
        if selection is None:
            assert self.context is not None
            context = self.context(self._fetch(batch, "states", batch.word_indices))
            return self.norm(F.gelu(word_states + context))
        kept = F.pad(word_states * selection[..., None], (0, 0, 1, 1))
        return F.gelu(word_states + self.neighbours(torch.cat([kept[:, :-2], kept[:, 2:]], -1)))

    def pool(self, states: Tensor, batch: Batch, selection: Tensor) -> Tensor:
        return self.attention.pool(states, selection)

    @staticmethod
    def _fetch(batch: Batch, table: str, index: Tensor) -> Tensor:
        rows = F.embedding(index, batch.features[table]).to(batch.mask.device)
        return rows if torch.is_autocast_enabled(rows.device.type) else rows.float()


def allocate(words: int, width: int, dtype: torch.dtype) -> Tensor:
    size = words * width * dtype.itemsize
    if size <= _BYTES_IN_MEMORY:
        return torch.empty(words, width, dtype=dtype)
    with cache.scratch_file() as file:
        for _ in range(0, size, 1 << 24):  # a full disk fails here, and not in a later page fault
            file.write(bytes(1 << 24))
        file.flush()
        mapped = np.memmap(file, np.uint8, "r+", shape=size)
    return torch.from_numpy(mapped).view(dtype).view(words, width)
