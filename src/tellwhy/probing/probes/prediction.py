"""What a fitted probe does: predict, take a few labels, and save itself."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import metrics
from tellwhy.core.errors import require
from tellwhy.core.labels import as_array
from tellwhy.modeling.estimator import Estimator
from tellwhy.probing.activations import Activations, resolve_layer
from tellwhy.probing.calibration import calibrate
from tellwhy.probing.detection import (
    DEFAULT_FALSE_POSITIVE_RATE,
    check_false_positive_rate,
    compute_threshold,
    score_detector,
)
from tellwhy.probing.probes.layer import LayerFit
from tellwhy.probing.probes.targets import Classes, encode_groups, encode_labels, select_labelled

_STORED_ATTRIBUTES = ("layer_", "layers_", "classes_", "sign_", "origin_", "shape_")


@dataclass(frozen=True, kw_only=True)
class FittedProbe(Estimator):
    role = kind = "probe"
    supervised: ClassVar[bool] = False

    def probabilities(self, scores: Tensor) -> Tensor:
        """Logits [answer, row] as probabilities [answer, row]."""
        return scores.softmax(-2)

    @property
    def is_single(self) -> bool:
        """Whether it was fitted on single statements."""
        return self.shape_[1] == 1

    @property
    def layer_record(self) -> dict[str, Any]:
        """The chosen layer's entry in `layers_`."""
        return next(record for record in self.layers_ if record["layer"] == self.layer_)

    def view(self, activations: Any) -> Activations:
        """The states that it reads: the claims alone, if it was fitted on single statements."""
        data = Activations.from_data(activations)
        return data.alone if self.is_single else data

    def _resolve_layer(self, layer: int | None) -> int:
        return self.layer_ if layer is None else resolve_layer(layer, tuple(self.fits_))

    def compute_logits(self, activations: Any, layer: int | None = None) -> Tensor:
        """[answer, row], from the hidden states alone."""
        data, layer = self.view(activations), self._resolve_layer(layer)
        shape = get_input_shape(data)
        require(
            shape == self.shape_,
            f"The probe was fitted on [templates, answers, width] = {self.shape_}, not {shape}.",
        )
        return self.fits_[layer].scores(data.read(layer))

    def decision_function(self, activations: Any, layer: int | None = None) -> np.ndarray:
        """As in scikit-learn: the second class's log-odds [row], or logits [row, class]."""
        logits = self.compute_logits(activations, layer)
        if len(logits) > 2:
            return logits.T.numpy()
        return self.probabilities(logits.double()).clamp_min(1e-300).log().diff(dim=0)[0].numpy()

    def predict_proba(self, activations: Any, layer: int | None = None) -> np.ndarray:
        """[row, answer], in the order of `classes_`."""
        return self.probabilities(self.compute_logits(activations, layer).double()).T.numpy()

    def predict(self, activations: Any) -> np.ndarray:
        return as_array(self.classes_)[self.predict_proba(activations).argmax(1)]

    def evaluate(
        self, activations: Any, labels: Iterable[Any], groups: Iterable[Any] | None = None
    ) -> dict[str, Any]:
        """The intervals of AUROC and recall treat rows with equal `groups` as dependent."""
        p = self.predict_proba(activations)
        indices = encode_labels(labels, self.classes_, len(p)).numpy()
        return self.score_probabilities(indices, p, encode_groups(groups, len(p)))

    def score_probabilities(
        self, labels: np.ndarray, p: np.ndarray, group_ids: np.ndarray | None = None
    ) -> dict[str, Any]:
        """With the detection scores, if it learned from labels or has a false-positive rate."""
        rate = self.sign_.get("false_positive_rate")
        if self.supervised or rate:
            return score_detector(labels, p, rate, group_ids)
        return metrics.score(labels, p)

    def score_states(self, states: Tensor) -> Tensor:
        """For states [token, width]: the probability of the second class, or of a true answer."""
        template_count, answer_count, _ = self.shape_
        expanded = states[:, None, None, None].expand(-1, template_count, answer_count, 1, -1)
        logits = self.fits_[self.layer_].scores(Activations(expanded, (0,)).read(0))
        return (logits.diff(dim=0)[0] if self.is_single else logits.mean(0)).sigmoid()

    def get_affine_map(self) -> tuple[Tensor, float]:
        """The slope [width] and intercept of the logit of `score_states`."""
        fit = self.fits_[self.layer_]
        require("centres" not in fit.statistics, "With --normalize cluster a probe is not linear.")
        logits = fit.scores(torch.zeros(self.shape_[0], len(self.classes_), 1, self.shape_[2]))
        return fit.slope(), float(logits.diff(dim=0) if self.is_single else logits.mean())

    def direction(self, layer: int | None = None) -> Tensor:
        """The unit vector in the model's own state space along which a statement gets truer."""
        return torch.nn.functional.normalize(self.fits_[self._resolve_layer(layer)].slope(), dim=0)

    def orient(self, activations: Any, labels: Iterable[Any]) -> Self:
        """Sets the sign from a few labelled rows."""
        return self._use_labels(activations, labels, sign_only=True)

    def calibrate(self, activations: Any, labels: Iterable[Any]) -> Self:
        """Sets the sign, the threshold and the confidence from a few labelled rows."""
        return self._use_labels(activations, labels, sign_only=False)

    def set_threshold(
        self, benign_activations: Any, false_positive_rate: float = DEFAULT_FALSE_POSITIVE_RATE
    ) -> Self:
        """Sets the threshold from benign rows that the probe was not fitted on."""
        require(len(self.classes_) == 2, "A false-positive rate is defined for two classes.")
        logits = self.compute_logits(benign_activations)
        self._move_thresholds({self.layer_: logits}, false_positive_rate)
        return self

    def _move_thresholds(self, benign_logits: dict[int, Tensor], rate: float) -> None:
        """At each of these layers, so that a probability of 0.5 is the threshold."""
        check_false_positive_rate(rate, benign_logits[self.layer_].shape[1])
        for layer, logits in benign_logits.items():
            threshold = compute_threshold(logits.diff(dim=0)[0].numpy(), rate)
            self.fits_[layer] = self.fits_[layer].then(1.0, torch.tensor([0.5, -0.5]) * threshold)
        sign = self.sign_ | {"threshold": "benign rows", "false_positive_rate": rate}
        self.set_fitted_attributes(sign_=sign)

    def _use_labels(self, activations: Any, labels: Iterable[Any], sign_only: bool) -> Self:
        data, (indices, _) = select_labelled(self.view(activations), labels, self.classes_)
        require(len(indices), "None of these rows has a label.")
        for layer in set(self.fits_) & {*data.layers, self.layer_}:
            scores = self.compute_logits(data, layer)
            if sign_only:
                agreement = (scores - scores.mean(0)).gather(0, indices[None]).tanh().sum()
                change = torch.tensor(-1.0 if agreement < 0 else 1.0), torch.zeros(len(scores))
            else:
                change = calibrate(scores, indices, self.probabilities)
            self.fits_[layer] = self.fits_[layer].then(*change)
        threshold = {} if sign_only else {"threshold": "labels"}
        self.set_fitted_attributes(sign_=self.sign_ | {"source": ["labels"]} | threshold)
        return self

    def state_dict(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors = {
            f"{layer}.{name}": value
            for layer, fit in self.fits_.items()
            for name, value in fit.tensors().items()
        }
        if self.fits_[self.layer_].readout.hidden_weight is None:
            tensors["direction"] = self.direction()
        return {name: getattr(self, name) for name in _STORED_ATTRIBUTES}, tensors

    def load_state_dict(self, learned: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self.set_fitted_attributes(**{name: learned[name] for name in _STORED_ATTRIBUTES})
        layers = [record["layer"] for record in self.layers_]
        self.set_fitted_attributes(
            classes_=Classes(self.classes_),
            fits_={layer: LayerFit.from_tensors(tensors, f"{layer}.") for layer in layers},
        )


def get_input_shape(activations: Activations) -> list[int]:
    _, template_count, answer_count, _, width = activations.shape
    return [template_count, answer_count, width]
