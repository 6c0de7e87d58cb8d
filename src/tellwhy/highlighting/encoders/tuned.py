"""A Hugging Face model that is fine-tuned, with a copy of it in each network."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.encoders.base import (
    FeatureExtractor,
    KeptAttention,
    Role,
    Runtime,
    WordNetwork,
)
from tellwhy.highlighting.encoders.pretrained import (
    Backbone,
    PretrainedEncoder,
    PretrainedExtractor,
    sum_by_text,
)
from tellwhy.highlighting.words import Corpus, ranges
from tellwhy.modeling.models import ModelRef


@dataclass(frozen=True, kw_only=True)
class TunedEncoder(PretrainedEncoder):
    def fit_extractor(self, corpus: Corpus, rows: np.ndarray, runtime: Runtime) -> FeatureExtractor:
        backbone = Backbone(ModelRef.locate(self.model), self, runtime)
        backbone.require_trained()  # not when it is reopened: by then it has weights of its own
        return TunedExtractor(backbone)

    def restore(
        self, learned: dict[str, Any], tensors: dict[str, Tensor], runtime: Runtime
    ) -> FeatureExtractor:
        return TunedExtractor(Backbone.restore(learned, self, runtime))


class TunedExtractor(PretrainedExtractor):
    max_batch_words = 1 << 12

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone

    def extract_features(self, corpus: Corpus, training: bool) -> dict[str, Any]:
        tokens = self.backbone.tokenize(corpus.spellings)
        return {"tokens": tokens, "sizes": sum_by_text(tokens.counts[corpus.words], corpus.lengths)}

    def create_network(self, role: Role) -> WordNetwork:
        return TunedNetwork(self.backbone)

    def state_dict(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return self.backbone.state_dict(), {}


class TunedNetwork(WordNetwork):
    """A dropped word is one mask token, however many tokens it had.

    An attention mask would not do: transformers casts it to bool, which stops the gradient.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, self.width = backbone, backbone.width
        self.model = copy.deepcopy(backbone.model).requires_grad_(True)
        self.attention = KeptAttention(self.width)

    def train(self, mode: bool = True) -> TunedNetwork:
        # The model's own dropout would make a step depend on how its batch was divided.
        super().train(mode)
        self.model.eval()
        return self

    def forward(self, batch: Batch, selection: Tensor | None) -> Tensor:
        tokens, real, device = batch.features["tokens"], batch.mask.bool(), batch.mask.device
        words = batch.words[real.cpu()].numpy()
        kept = (batch.mask if selection is None else selection)[real]
        counts = np.where(kept.detach().cpu().numpy() > 0, tokens.counts[words], 1)
        stream = tokens.ids[ranges(tokens.starts[words], counts)]
        sizes = sum_by_text(counts, real.sum(1).cpu().numpy())
        owner = torch.from_numpy(np.repeat(np.arange(len(words)), counts)).to(device)

        embed = self.model.get_input_embeddings()
        sums = torch.zeros(len(words), self.width, device=device)
        for window_batch in self.backbone.create_windows(stream, sizes, 1 << 14):
            token_words = owner[window_batch.token_indices]
            # One look-up, because each costs a gradient as large as the whole table.
            vectors = embed(
                torch.cat(
                    [window_batch.ids.flatten(), window_batch.ids.new_tensor([self.backbone.blank])]
                )
            )
            blank, vectors = vectors[-1], vectors[:-1].unflatten(0, window_batch.ids.shape)
            gate = torch.ones(window_batch.ids.shape, device=device).masked_scatter(
                window_batch.inside, kept[token_words]
            )
            vectors = gate[..., None] * vectors + (1 - gate[..., None]) * blank
            states = self.model(inputs_embeds=vectors, attention_mask=window_batch.attended)[0]
            sums = sums.index_add(0, token_words, states[window_batch.inside].float())
        means = sums / torch.from_numpy(counts).to(device)[:, None]
        return means.new_zeros(*real.shape, self.width).index_put((real,), means)

    def pool(self, states: Tensor, batch: Batch, selection: Tensor) -> Tensor:
        return self.attention.pool(states, selection)

    def pretrained(self) -> list[nn.Parameter]:
        return list(self.model.parameters())
