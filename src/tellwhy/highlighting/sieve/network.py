"""The one network: it reads a passage alone, be that a clause of a text or of a highlight."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tellwhy.highlighting.sieve.vocabulary import PADDING, QUERY

_MASKED_LOGIT = -1e4


class WordStates(nn.Module):
    """A frozen model's state for each word: the mean of its tokens' at one layer, and at the input.

    Without the input, all words of a short passage look alike, and any of them may be highlighted.
    """

    def __init__(self, model: Any, layer: nn.Module | None) -> None:
        """Without a `layer`, the model's own output is read."""
        super().__init__()
        self.model, self._layers = model, [] if layer is None else [layer]
        self._input_width: int = model.get_input_embeddings().weight.shape[1]
        self.width: int = model.config.hidden_size + self._input_width

    def forward(self, ids: Tensor, roles: Tensor) -> tuple[Tensor, Tensor]:
        """[passage, 1 + token, width], with the query's first and then each word's, and the mean of
        the model's output over the passage.
        """
        seen: list[Any] = []
        hooks = [m.register_forward_hook(lambda _, __, out: seen.append(out)) for m in self._layers]
        try:
            top = self.model(input_ids=ids, attention_mask=(roles != PADDING).long())[0]
        finally:
            for hook in hooks:
                hook.remove()
        states = top if not seen else seen[0] if isinstance(seen[0], Tensor) else seen[0][0]
        inputs = self.model.get_input_embeddings()(ids)
        states = torch.cat([states, F.layer_norm(inputs, [self._input_width])], -1)
        numbers = torch.arange(QUERY, ids.shape[1], device=ids.device)
        members = roles[:, None] == numbers[:, None]
        return _means(members, states), _means(roles[:, None] >= QUERY, top)[:, 0]


class Head(nn.Module):
    """From the states of a passage's words to its relevance and its class logits."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int, units: int, classes: int, queried: bool) -> None:
        super().__init__()
        self.queried = queried
        # States share a large common part, which would drown what differs between words.
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        # Relevance has units of its own, since sharing them costs accuracy.
        self.hidden = nn.Linear(width * (3 if queried else 1), units // 2 + units)
        self.relevance = nn.Linear(units // 2, 2)
        self.classes = nn.Linear(units, 1 + classes)
        # Random class weights would send attention to arbitrary words first, and it stays there.
        nn.init.zeros_(self.classes.weight[1:])
        nn.init.zeros_(self.relevance.weight[1:])
        self.length = nn.Parameter(torch.zeros(()))

    def score_words(
        self, states: Tensor, query: Tensor, dropout_mask: Tensor | None = None
    ) -> Tensor:
        """For each word: attention and a value for the relevance, and the same for the classes."""
        features = (states - self.centre) / self.spread
        if self.queried:
            query = ((query - self.centre) / self.spread).expand_as(features)
            features = torch.cat([features, query, features * query], -1)
        hidden = F.gelu(self.hidden(features))
        left, right = (hidden if dropout_mask is None else hidden * dropout_mask).tensor_split(
            [self.relevance.in_features], -1
        )
        return torch.cat([self.relevance(left), self.classes(right)], -1)

    def score_passages(self, words: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """The relevance [passage] and the class logits [passage, class]."""
        weights = words[..., 0:3:2].masked_fill(~real[..., None], _MASKED_LOGIT).softmax(1)
        relevance = (weights[..., 0] * words[..., 1]).sum(1)
        logits = (weights[..., 1:] * words[..., 3:]).sum(1)
        return relevance + self.length * real.sum(1).float().log(), logits


class Network(nn.Module):
    def __init__(self, states: WordStates, head: Head) -> None:
        super().__init__()
        self.states, self.head = states, head

    def forward(self, ids: Tensor, roles: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The fields of a `Outputs`, with words along the axis of the tokens."""
        states, _ = self.states(ids, roles)
        words = self.head.score_words(states[:, 1:], states[:, :1])
        real = torch.arange(ids.shape[1], device=ids.device) <= roles.amax(1, keepdim=True)
        return *self.head.score_passages(words, real), words[..., 2], words[..., 3:]


def _means(members: Tensor, states: Tensor) -> Tensor:
    shares = members.to(states.dtype)
    return shares / shares.sum(-1, keepdim=True).clamp_min(1) @ states
