"""Sentence embeddings, the features of the student."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from tellwhy.core import processes
from tellwhy.core.files import digest
from tellwhy.highlighting.words import is_wording
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.modeling.text_encoder import TextEncoder

if TYPE_CHECKING:
    from tellwhy.modeling.models import ModelRef

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TONE = "intfloat/e5-small-v2"
"""For a question about sentiment, which `ENGLISH` hardly encodes."""
STATIC_MODELS = dict.fromkeys([ENGLISH, TONE], "minishlab/potion-base-8M")
"""For an embedding model, better static embeddings of its vocabulary than its own first layer."""
_MAX_CACHED_WORDS = 100_000


@dataclass(frozen=True)
class Embedder:
    encoder: TextEncoder
    """`SentenceEncoder` describes its output."""
    ref: ModelRef | None = None
    """None in an exported model."""
    use_declared_modules: bool = True
    """False for a run that was fitted on the plain mean, as all of format 2 were."""

    @classmethod
    def load(
        cls, ref: ModelRef, runtime: RuntimeConfig, use_declared_modules: bool = True
    ) -> Embedder:
        from tellwhy.modeling.sentence_encoder import SentenceEncoder

        return cls(SentenceEncoder(ref, runtime, use_declared_modules), ref, use_declared_modules)

    @property
    def is_static(self) -> bool:
        return getattr(self.encoder, "is_static", False)

    @cached_property
    def topic_embedder(self) -> Embedder:
        """For comparing passages by subject. `TONE` gives a high cosine to any two."""
        is_tone = self.encoder.name == TONE and self.use_declared_modules
        return self._load_embedder(ENGLISH) if is_tone else self

    @cached_property
    def static_embedder(self) -> Embedder:
        name = STATIC_MODELS.get(self.encoder.name)
        return self._load_embedder(name) if name else self

    @cached_property
    def token_vectors(self) -> np.ndarray:
        """[token id, width]: a static embedding for each token that `tokenize` can give."""
        static: Any = self.static_embedder.encoder
        vectors = static.get_token_vectors()
        if static is self.encoder:
            return vectors
        vocabulary, indices = (e.tokenizer.tokenizer.get_vocab() for e in (self.encoder, static))
        tokens = sorted(vocabulary, key=vocabulary.__getitem__)
        padded = np.r_[vectors, np.zeros_like(vectors[:1])]
        return padded[[indices.get(token, -1) for token in tokens]]

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """The token ids of the words that `embed` reads."""
        words = [text.split() for text in texts]
        # One snapshot of the cache, which other threads may be adding to.
        cached = {word: self._token_ids.get(word) for word in set(chain.from_iterable(words))}
        new = [word for word, ids in cached.items() if ids is None and is_wording(word)]
        token_ids = {word: ids or [] for word, ids in cached.items()}
        token_ids.update(zip(new, self.encoder.tokenizer.tokenize_words(new), strict=True))
        if len(self._token_ids) < _MAX_CACHED_WORDS:
            self._token_ids.update(token_ids)
        return [list(chain.from_iterable(map(token_ids.__getitem__, item))) for item in words]

    def find_out_of_vocabulary(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoder.tokenizer.find_out_of_vocabulary(texts)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors [text, layer, width]: two lower layers, if any, and the sentence embedding.

        The last holds the topic. The lower ones keep the tone and the wording. Handles, links
        and bare punctuation are removed, so that adding one changes no answer.
        """
        texts = [" ".join(filter(is_wording, text.split())) for text in texts]
        return normalize_vectors(np.add.reduceat(*self.encoder.encode(texts)))

    def embed_sharded(self, texts: Sequence[str]) -> np.ndarray:
        """`embed`, divided among the processes. Every process must call it."""
        return np.concatenate(processes.map_shards(lambda shard: self.embed(texts[shard]), texts))

    def embed_cached(self, texts: Sequence[str], first_layer: int = 0) -> np.ndarray:
        """`embed_sharded` through the disk cache, for what the next question would embed again."""
        if not self.ref or not self._runtime.cache:
            return self.embed_sharded(texts)[:, first_layer:]
        shards = processes.map_shards(lambda s: self._load_or_embed(texts[s], first_layer), texts)
        return np.concatenate(shards)

    def _load_or_embed(self, texts: Sequence[str], first_layer: int) -> np.ndarray:
        from tellwhy.modeling.devices import pick_device
        from tellwhy.probing.extraction import store

        assert self.ref
        device = pick_device(self._runtime.device).type  # it decides the precision
        settings = self.use_declared_modules, version("transformers"), device, first_layer
        key = digest(self.ref.revision, settings, texts)
        with store.opened(key, [np.arange(len(texts))]) as cache:
            if not cache.whole_shards():
                vectors = np.ascontiguousarray(self.embed(texts)[:, first_layer:])
                metadata = {"model": self.encoder.name, "rows": len(texts), "template": "{text}"}
                metadata["shape"] = list(vectors.shape)
                cache.put(0, vectors.reshape(len(texts), -1), metadata)
            return cache.get(0).reshape(cache.metadata["shape"])

    @property
    def _runtime(self) -> RuntimeConfig:
        return getattr(self.encoder, "runtime", RuntimeConfig())

    @cached_property
    def _token_ids(self) -> dict[str, list[int]]:
        return {}

    def _load_embedder(self, name: str) -> Embedder:
        from tellwhy.modeling.models import ModelRef

        return Embedder.load(ModelRef.locate(name), self._runtime)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
