"""A direction from rows with known answers, refined on the user's unlabelled rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tellwhy.core.errors import require
from tellwhy.core.progress import track
from tellwhy.probing import normalizers
from tellwhy.probing.activations import Activations
from tellwhy.probing.algebra import GroupedRidge, contrast_basis
from tellwhy.probing.anchors import anchor_answers
from tellwhy.probing.probes.base import Candidate, Probe
from tellwhy.probing.probes.layer import LayerFit, Readout
from tellwhy.probing.probes.targets import Targets
from tellwhy.probing.sign import correlation, output_evidence

_FOLDS = 8  # the anchors come relation by relation, so a fold leaves whole relations out
_LAYER_FIT_SHARE = 0.9


@dataclass(frozen=True)
class _Start:
    """The first guess at the rows' answers."""

    scores: Tensor
    """[row, contrast]. Those of the anchors have a standard deviation of 1."""
    anchors: dict[int, float]
    """How well each layer predicts anchors that it was not fitted on, as a correlation."""
    wording: GroupedRidge | None = None
    """A regression on a layer that is too early to know the answers."""

    def remove_wording(self, scores: Tensor) -> Tensor:
        """What an early layer predicts is a matter of words or form, and would be amplified."""
        return scores if self.wording is None else scores - self.wording.predict_held_out(scores)


class _Round(NamedTuple):
    """One fit to the rows' present answers. Tensors are [row, contrast]."""

    targets: Tensor
    held_out: Tensor
    """Each row as the others alone score it. With itself, it would only confirm its target."""
    consistency: float
    """The correlation of those scores with the targets."""
    agreement: float
    """Their correlation with the start, which falls if the fit drifts to another feature."""

    @property
    def score(self) -> float:
        return self.consistency + self.agreement


@dataclass(frozen=True, kw_only=True)
class SelfTrained(Probe):
    """Ridge regression on the anchors, and then on its own answers to the training rows.

    Without anchors it starts from the model's own log-odds. If the activations hold the rows'
    claims alone, it reads those. `sign_["start"]` records which.
    """

    name = "self-trained"

    ridge: float = 1.0
    """The ridge penalty, as a multiple of the mean squared length of the standardised states."""
    rounds: int = 10
    """The most times that it is fitted to its own answers. It stops when they get no better."""
    discount_wording: bool = True
    """For single statements, take out of those answers what an early layer predicts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("ridge", "rounds")

    def _reads_claims(self) -> bool:
        return self.normalize == "side" and self.sign != "outputs"

    def _fit_candidates(
        self, data: Activations, targets: Targets, layers: Sequence[int]
    ) -> Iterator[Candidate]:
        require(
            data.anchors is not None or data.log_probs is not None,
            f"{self.name} starts from anchors or from the model's own answers, and these states "
            "have neither. Use --method ccs, or a method with labels for single statements.",
        )
        basis = contrast_basis(len(data.answers))
        start = (
            self._start_from_outputs(data)
            if data.anchors is None
            else self._start_from_anchors(data)
        )
        first = start.remove_wording(start.scores)
        for layer in track(layers, f"Fitting {self.name}"):
            statistics, x = normalizers.fit(
                data.read(layer, data.fit_device), self.normalize, self.scale
            )
            x, spread = _standardize(x)
            regression = GroupedRidge(x, self.ridge)
            rounds = self._refine(regression, start, first)
            readout = Readout.along(regression.fit_weights(rounds[-1].targets) / spread)
            scores = (rounds[-1].held_out @ basis).T
            gain = self._compute_gain(scores)
            record = {
                "layer": layer,
                "loss": 1 - rounds[0].consistency,
                "anchors": start.anchors.get(layer),
                "outputs": output_evidence(scores, data),
                "rounds": len(rounds),
                "start_spread": float(first.std()) if start.anchors else None,
                "start_agreement": rounds[-1].agreement,
            }
            yield Candidate(LayerFit.create(statistics, readout, gain), gain * scores, record)

    def _refine(self, regression: GroupedRidge, start: _Start, first: Tensor) -> list[_Round]:
        """The rounds, for as long as their score rises."""
        rounds: list[_Round] = []
        guess = first
        for _ in range(self.rounds):
            targets = _compute_soft_targets(guess)
            held_out = regression.predict_held_out(targets)
            guess = start.remove_wording(held_out)
            latest = _Round(
                targets, held_out, _correlation(guess, targets), _correlation(guess, first)
            )
            if rounds and latest.score <= rounds[-1].score:
                break
            rounds.append(latest)
        return rounds

    def _get_constant_loss(self, count: int) -> float:
        return 1.0

    def _describe_sign(self, record: dict[str, Any], data: Activations) -> dict[str, Any]:
        start = "outputs" if data.anchors is None else "anchors"
        details = {"source": [start], "start": start, "anchor_rows": len(data.anchors or ())}
        return super()._describe_sign(record, data) | details

    def _start_from_outputs(self, data: Activations) -> _Start:
        logits = data.own_logits().float()
        return _Start((logits - logits.mean(0)) @ contrast_basis(logits.shape[1]).T, {})

    def _start_from_anchors(self, data: Activations) -> _Start:
        """The mean scores of the layers that predict held-out anchors best."""
        anchors, answers = data.anchors, len(data.answers)
        assert anchors is not None
        basis = contrast_basis(answers)
        answer_targets = basis.T[anchor_answers(answers, len(anchors))]
        folds = _FOLDS if len(anchors) % (_FOLDS * answers) == 0 else len(anchors) // answers
        scores, anchor_fit = {}, {}
        for layer in track(data.layers, "Fitting the anchors"):
            anchor_states, spread = _standardize(anchors.read(layer, data.fit_device))
            regression = GroupedRidge(anchor_states.view(folds, -1, len(spread)), self.ridge)
            held_out = regression.predict_held_out(answer_targets.reshape(folds, -1)).view(
                folds, -1, answers - 1
            )
            # Each relation has an offset of its own, as the user's file will.
            centred = (held_out - held_out.mean(1, keepdim=True)).flatten(0, 1)
            anchor_fit[layer] = _correlation(centred, answer_targets)
            weights = (
                regression.fit_weights(answer_targets) / spread / (float(centred.std()) or 1.0)
            )
            scores[layer] = (_compute_contrasts(data.read(layer, data.fit_device)) @ weights).cpu()
        best = max(anchor_fit.values())
        chosen = [n for n in anchor_fit if anchor_fit[n] >= min(best, _LAYER_FIT_SHARE * best)]
        # Half as deep as the first layer that predicts the anchors half as well as the best.
        early = min(n for n in anchor_fit if anchor_fit[n] >= min(best, best / 2)) // 2
        # Only for claims: in a question about a text, its words are evidence.
        wording = None
        if self.discount_wording and data.is_single and early and early in data.layers:
            wording = GroupedRidge(_standardize(data.read(early, data.fit_device))[0], self.ridge)
        return _Start(torch.stack([scores[n] for n in chosen]).mean(0), anchor_fit, wording)


def _compute_contrasts(x: Tensor) -> Tensor:
    """[template, answer, row, width] as centred [row, contrast, width]. Two answers have one."""
    x = torch.einsum("ca,arw->rcw", contrast_basis(x.shape[1]).to(x), x.mean(0))
    return (x - x.mean(0)).contiguous()


def _standardize(states: Tensor) -> tuple[Tensor, Tensor]:
    """Those contrasts divided by each coordinate's spread, and the spread."""
    x = _compute_contrasts(states)
    spread = x.square().mean((0, 1)).sqrt()
    spread = torch.where(
        normalizers.varies(spread, states.mean(2).abs().amax((0, 1))), spread, torch.inf
    )
    return x / spread, spread


def _correlation(first: Tensor, second: Tensor) -> float:
    """The correlation of two sets of scores [row, contrast]."""
    basis = contrast_basis(first.shape[1] + 1)
    return float(correlation((first @ basis).T, (second @ basis).T))


def _compute_soft_targets(scores: Tensor) -> Tensor:
    """Rows far from the mean count alike. For two answers this is tanh of the standard score."""
    basis, scores = contrast_basis(scores.shape[1] + 1), scores - scores.mean(0)
    standard = scores / (float(scores.square().mean().sqrt()) or 1.0)
    targets = (2**0.5 * standard @ basis).softmax(1) @ basis.T
    return targets - targets.mean(0)
