"""`monitor`: a probe's score for each token, during the user's own call of `generate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tellwhy.core.errors import require
from tellwhy.probing.interventions import hook_probe_layer, reads_decoder
from tellwhy.probing.probes import Attention, Probe
from tellwhy.probing.transcripts import ALL

_MAX_EXPONENT = 600.0  # float64 holds sums of exp(600)
_BUFFERED_STEPS = 64  # without a threshold, states are scored this many steps at a time
_ASSISTED_DECODING = ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit")


@dataclass
class MonitorScores:
    """Of the last call of `generate`. Arrays are [sequence, position], as the ids that it returns.

    Padding is NaN, and so is each sequence's final token, for which the model computes no state.
    """

    token_probabilities: np.ndarray = field(default_factory=lambda: np.empty((0, 1)))
    """The probe's probability for each token's state alone."""
    probabilities: np.ndarray = field(default_factory=lambda: np.empty((0, 1)))
    """Its probability for the reply so far, pooled as it was in fitting."""
    stopped: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    """[sequence]: whether the threshold stopped it."""
    prompt_length: int = 0

    @property
    def final_probabilities(self) -> np.ndarray:
        """[sequence]: the last of `probabilities` that is not NaN."""
        is_scored = ~np.isnan(self.probabilities)
        last_positions = (is_scored * np.arange(is_scored.shape[1])).max(1)
        return self.probabilities[np.arange(len(is_scored)), last_positions]


@contextmanager
def monitor(
    model: nn.Module,
    probe: Probe,
    threshold: float | None = None,
    *,
    min_tokens: int = 1,
    layer: int | None = None,
) -> Iterator[MonitorScores]:
    """While it is open, `model.generate` fills the scores that it yields.

    With `threshold`, a sequence stops once its probability reaches that value, but not before
    `min_tokens` generated tokens have been scored. `layer` is as in `steering`.
    """
    require(
        threshold is None or 0 < threshold < 1, f"threshold must be in (0, 1), not {threshold}."
    )
    require(hasattr(model, "generate"), "monitor takes a loaded model that has generate.")
    network: Any = model
    require(
        not network.config.is_encoder_decoder or reads_decoder(model, probe),
        "This probe reads the model's encoder, which generates nothing.",
    )
    scores, generate, override = MonitorScores(), network.generate, vars(model).get("generate")
    affine_map = probe.get_affine_map()
    tracker: _Tracker | None = None

    def capture(states: Tensor) -> Tensor:
        if tracker is not None:
            tracker.captured.append(states.detach().clone())
        return states

    def generate_with_scores(*args: Any, **kwargs: Any) -> Any:
        nonlocal tracker
        from transformers import StoppingCriteriaList

        scorer = _RunningScorer(probe, *affine_map)
        tracker = _Tracker(scorer, threshold, min_tokens, network, kwargs)
        criteria = StoppingCriteriaList([*(kwargs.get("stopping_criteria") or ()), tracker])
        try:
            output = generate(*args, **kwargs | {"stopping_criteria": criteria})
            length = getattr(output, "sequences", output).shape[1]
            vars(scores).update(vars(tracker.get_scores(length)))
        finally:
            tracker = None
        return output

    with hook_probe_layer(model, probe, capture, layer):
        vars(model)["generate"] = generate_with_scores
        try:
            yield scores
        finally:
            del vars(model)["generate"]
            vars(model).update({"generate": override} if override else {})


class _RunningScorer:
    """Logits of each token, and of the tokens so far under the probe's pooling."""

    def __init__(self, probe: Probe, slope: Tensor, intercept: float) -> None:
        self.pooling = probe.origin_.get("extraction", {}).get("read")
        role = (probe.origin_.get("prompt") or {}).get("role")
        self.pools_prompt = role == ALL or self.pooling not in ("mean", "max", "tokens")
        query = probe.queries_[probe.layer_] if isinstance(probe, Attention) else 0 * slope
        self.weights, self.intercept = torch.stack([slope, query], 1), intercept
        self.maximum: Any = None
        self.shift: Any = None
        self.sums: Any = 0.0

    def update(self, states: Tensor, is_pooled: np.ndarray) -> np.ndarray:
        """[2, sequence, token] for new `states`, of which those in `is_pooled` join the pool."""
        states, self.weights = states.float(), self.weights.to(states.device)
        values, exponents = self._project(states)
        pooled = values
        if self.pooling == "max":
            is_left_out = torch.from_numpy(~is_pooled).to(states.device)[..., None]
            maxima = states.masked_fill(is_left_out, -torch.inf).cummax(1).values
            maxima = maxima if self.maximum is None else maxima.maximum(self.maximum)
            self.maximum, pooled = maxima[:, -1:], self._project(maxima)[0]
        elif self.pooling in ("mean", "tokens"):  # the mean is attention with a query of 0
            self.shift = exponents[:, -1:] if self.shift is None else self.shift
            weights = np.exp((exponents - self.shift).clip(-_MAX_EXPONENT, _MAX_EXPONENT))
            sums = self.sums + np.where(is_pooled, [weights * values, weights], 0.0).cumsum(2)
            self.sums, pooled = sums[..., -1:], sums[0] / np.where(sums[1] > 0, sums[1], np.nan)
        return np.stack([values, np.where(is_pooled, pooled, np.nan)]) + self.intercept

    def _project(self, states: Tensor) -> np.ndarray:
        with torch.autocast(states.device.type, enabled=False):
            return (states @ self.weights).cpu().double().permute(2, 0, 1).numpy()


class _Tracker:
    """A stopping criterion, which `generate` calls with the ids so far after each forward pass."""

    def __init__(
        self,
        scorer: _RunningScorer,
        threshold: float | None,
        min_tokens: int,
        model: Any,
        arguments: dict[str, Any],
    ) -> None:
        def get_setting(name: str) -> Any:
            configs = arguments.get("generation_config"), model.generation_config
            values = [arguments.get(name), *(getattr(config, name, None) for config in configs)]
            return next((value for value in values if value is not None), None)

        require(
            (get_setting("num_beams") or 1) == 1
            and (get_setting("guidance_scale") or 1) == 1
            and all(get_setting(name) is None for name in _ASSISTED_DECODING),
            "monitor follows greedy decoding and sampling. Leave out num_beams, guidance_scale "
            "and assisted decoding.",
        )
        self.scorer, self.threshold, self.min_tokens = scorer, threshold, min_tokens
        end_ids = (get_setting(name) for name in ("eos_token_id", "pad_token_id"))
        self.end_ids = [
            token_id
            for ids in end_ids
            if ids is not None
            for token_id in torch.as_tensor(ids).flatten().tolist()
        ]
        if self.end_ids:
            self.eos_token_id = self.end_ids  # generate pads after a criterion that has this
        self.mask = None if model.config.is_encoder_decoder else arguments.get("attention_mask")
        self.captured: list[Tensor] = []
        self.buffered: list[Tensor] = []
        self.probabilities: list[np.ndarray] = []
        self.scored_length = 0

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        self.ids = input_ids
        if self.probabilities:
            self.buffered.append(self.captured[-1][:, -1:].contiguous())
        else:
            self._score_prompt(torch.cat(self.captured, 1))
        self.captured.clear()
        if self.buffered and (self.threshold or len(self.buffered) == _BUFFERED_STEPS):
            self._score_buffered()
        if self.threshold and self.scored_length - self.prompt_length >= self.min_tokens:
            is_over = self.probabilities[-1][1, :, -1] >= self.threshold
            if is_over.any():
                self.stopped |= is_over
                self.is_active &= ~is_over
                self.should_stop = torch.tensor(self.stopped, device=input_ids.device)
        return self.should_stop

    def _score_prompt(self, states: Tensor) -> None:
        """With a cache that the user passed in, only the end of the prompt has states."""
        count, length = len(self.ids), self.ids.shape[1] - 1
        self.prompt_length = length
        self.is_active, self.stopped = np.ones(count, bool), np.zeros(count, bool)
        self.should_stop = torch.zeros(count, dtype=torch.bool, device=self.ids.device)
        is_token = np.ones(states.shape[:2], bool)
        if self.mask is not None:  # num_return_sequences repeats each prompt
            is_token = self.mask.bool().cpu().numpy().repeat(count // len(self.mask), 0)
        self._score(states, is_token[:, -states.shape[1] :], self.scorer.pools_prompt)
        padded = np.pad(
            self.probabilities[0], [(0, 0), (0, 0), (length, 0)], constant_values=np.nan
        )
        self.probabilities[0], self.scored_length = padded[..., states.shape[1] :], length

    def _score_buffered(self) -> None:
        ids = self.ids[:, self.scored_length : -1].cpu().numpy()
        is_token = self.is_active[:, None] & (np.isin(ids, self.end_ids).cumsum(1) == 0)
        self._score(torch.cat(self.buffered, 1), is_token, True)
        self.is_active = is_token[:, -1].copy()
        self.buffered.clear()

    def _score(self, states: Tensor, is_token: np.ndarray, is_pooled: bool) -> None:
        logits = self.scorer.update(states, is_token & is_pooled)
        self.probabilities.append(np.where(is_token, (1 + np.tanh(logits / 2)) / 2, np.nan))
        self.scored_length += states.shape[1]

    def get_scores(self, length: int) -> MonitorScores:
        require(self.probabilities, "This way of calling generate ignores stopping criteria.")
        if self.buffered:
            self._score_buffered()
        final = np.full((2, len(self.ids), 1), np.nan)
        tokens, pooled = np.concatenate([*self.probabilities, final], 2)[..., :length]
        return MonitorScores(tokens, pooled, self.stopped, self.prompt_length)
