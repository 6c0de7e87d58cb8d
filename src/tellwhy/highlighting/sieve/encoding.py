"""A training corpus through the frozen model, once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from tellwhy.core import progress
from tellwhy.core.errors import require
from tellwhy.highlighting.encoders.frozen import allocate
from tellwhy.highlighting.encoders.pretrained import Backbone
from tellwhy.highlighting.sieve.highlighter import Forward
from tellwhy.highlighting.sieve.network import Network, WordStates
from tellwhy.highlighting.sieve.passages import Passages
from tellwhy.highlighting.sieve.phases import find_multi_passage_texts
from tellwhy.highlighting.sieve.vocabulary import Vocabulary
from tellwhy.modeling.ridge import Ridge

_DEEP_WORDS = 70_000
_PASSAGE_BATCH_SIZE = 4096
_LENS_PENALTY = 0.02


class PassageEncoder:
    """A backbone that reads passages. It has all its layers until `keep_layers` is called."""

    def __init__(self, backbone: Backbone, layer: int | None) -> None:
        name = backbone.ref.name
        require(backbone.controls, f"{name} has no fast tokenizer. Use it with --method mcd.")
        assert backbone.controls
        self.backbone, self.layer, self.device = backbone, layer, backbone.runtime.device
        tokenizer = Tokenizer.from_str(backbone.controls.tokenizer.backend_tokenizer.to_str())
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.vocabulary = Vocabulary(
            tokenizer,
            backbone.before,
            backbone.after,
            backbone.tokenizer.unk_token_id,
            backbone.max_length + len(backbone.before) + len(backbone.after),
        )
        self.states = WordStates(backbone.model, backbone.last_layer(layer))

    def wrap_for_arrays(self, network: Network) -> Forward:
        def forward(ids: np.ndarray, roles: np.ndarray) -> list[np.ndarray]:
            def encode_in_batches(max_tokens: int) -> list[tuple[Tensor, ...]]:
                rows = max(1, max_tokens // ids.shape[1])
                parts = (array.split(rows) for array in self.tensors(ids, roles))
                return [network(*part) for part in zip(*parts, strict=True)]

            outputs = zip(*self.backbone.run_frozen(encode_in_batches), strict=True)
            return [torch.cat(array).cpu().numpy() for array in outputs]

        return forward

    def tensors(self, *arrays: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in arrays]


@dataclass(frozen=True)
class Encoded:
    """Everything is in the order of the distinct passages, and on the CPU."""

    words: Tensor
    queries: Tensor
    meanings: Tensor
    """The model's last layer, standardised. There, unlike at the words' layer, topic stands out."""

    @classmethod
    def from_passages(cls, passages: Passages, model: PassageEncoder) -> Encoded:
        """Drops the model's upper layers.

        Only a sample goes through every layer. The meaning of the other passages is estimated
        from their words, by a regression that the sample teaches.
        """
        count, width = len(passages.distinct), model.states.width
        words = allocate(int(passages.lengths.sum()), width, torch.bfloat16)
        queries = torch.zeros(count, width * any(passage.query for passage in passages.distinct))
        means, tops = torch.zeros(2, count, model.backbone.width)
        rivals = np.unique(passages.content[find_multi_passage_texts(passages)[passages.text]])
        rivals = np.random.default_rng(0).permutation(rivals)
        deep = rivals[passages.lengths[rivals].cumsum() <= _DEEP_WORDS]

        def encode(indices: np.ndarray, max_tokens: int) -> None:
            chosen: Sequence = [passages.distinct[number] for number in indices]
            for batch in model.vocabulary.batches(chosen, max_tokens):
                states, top = model.states(*model.tensors(batch.ids, batch.roles))
                contents, states = indices[batch.passages], states.cpu()
                lengths = torch.from_numpy(passages.lengths[contents, None])
                real = torch.arange(batch.ids.shape[1]) < lengths
                words[passages.get_word_indices(contents)] = states[:, 1:][real].bfloat16()
                queries[contents], tops[contents] = states[:, 0, : queries.shape[1]], top.cpu()
                means[contents] = states[:, 1:, : means.shape[1]].sum(1) / lengths

        model.backbone.move_to_device()
        with progress.bar("Encoding words", len(words)) as advance:
            for part in deep, np.setdiff1d(np.arange(count), deep):
                if part is not deep:
                    model.backbone.keep_layers(model.layer)
                for start in range(0, len(part), _PASSAGE_BATCH_SIZE):
                    indices = part[start : start + _PASSAGE_BATCH_SIZE]
                    model.backbone.run_frozen(lambda max_tokens: encode(indices, max_tokens))  # noqa: B023
                    advance(passages.lengths[indices].sum())
        return cls(words, queries, _meanings(means, tops, torch.from_numpy(deep)))


def _meanings(means: Tensor, tops: Tensor, deep: Tensor) -> Tensor:
    if not len(deep):
        return tops.zero_()
    for values in means, tops:
        known = values[deep]
        values.sub_(known.mean(0)).div_(known.std(0, correction=0) + 1e-4)
    weights = Ridge(means[deep], _LENS_PENALTY * len(deep)).fit_weights(tops[deep])
    return (means @ weights).index_copy_(0, deep, tops[deep])
