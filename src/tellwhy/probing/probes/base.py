"""All that probes share. A method supplies `solve`: from normalised states to a readout."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import splits
from tellwhy.core.errors import require
from tellwhy.core.labels import MISSING
from tellwhy.core.progress import track, warn
from tellwhy.probing import consistency, normalizers
from tellwhy.probing.activations import Activations, resolve_layer
from tellwhy.probing.calibration import calibrate
from tellwhy.probing.detection import check_false_positive_rate
from tellwhy.probing.layer_choice import LayerRule
from tellwhy.probing.probes.layer import LayerFit, Readout
from tellwhy.probing.probes.prediction import FittedProbe, get_input_shape
from tellwhy.probing.probes.targets import Classes, Targets, infer_classes, select_labelled
from tellwhy.probing.sign import SignRule, anchor_evidence, contrast, output_evidence
from tellwhy.probing.threshold import ThresholdRule

FEWEST_ROWS = 4
_LOGIT_DEVIATION = 1.5  # of a direction that has no scale of its own


class Candidate(NamedTuple):
    """One layer's direction with its sign, before a threshold is set and a layer is chosen."""

    fit: LayerFit
    scores: Tensor
    """[answer, row] of the training rows. After cross-validation they are held-out scores."""
    record: dict[str, Any]
    """Its entry in `layers_`."""


@dataclass(frozen=True, kw_only=True)
class Probe(FittedProbe):
    """Learned: `layer_`, `layers_` (each layer's loss and evidence), `sign_` and `classes_`."""

    two_answers_only: ClassVar[bool] = False
    needs_contrast: ClassVar[bool] = False
    reads_tokens: ClassVar[bool] = False
    has_scale: ClassVar[bool] = False
    """Whether `solve` gives logits, and not just a direction."""

    normalize: Literal["side", "leace", "cluster"] = "side"
    """How the answer word is removed: each side's mean, LEACE, or means within clusters."""
    scale: bool = False
    """Also divide each coordinate by its standard deviation."""
    layer: int | None = None
    """Fit this layer alone; -1 is the last. By default all are fitted and one is chosen."""
    sign: Literal["auto", "outputs", "anchors"] = "auto"
    """What tells true from false: the model's own log-odds, obvious anchor rows, or both."""
    balanced: bool = False
    """Assume equally common answers, and leave the threshold at the mean."""
    false_positive_rate: float | None = None
    """With labels: set the threshold so that this share of benign rows (the first class) is
    flagged, by cross-validation. For transcripts the probe command uses 0.01."""
    seed: int = 0
    """Decides the splits and the restarts."""
    sign_rule: SignRule = field(default=SignRule(), repr=False)
    threshold_rule: ThresholdRule = field(default=ThresholdRule(), repr=False)
    layer_rule: LayerRule = field(default=LayerRule(), repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.seed >= 0, f"seed must be 0 or more, not {self.seed}.")
        if (rate := self.false_positive_rate) is not None:
            check_false_positive_rate(rate)
            require(self.supervised, f"false_positive_rate needs labels, and {self.name} has none.")

    def solve(self, x: Tensor, labels: Tensor) -> Readout:
        """`x` is [template, answer, row, width]. Only a supervised probe is given labels."""
        raise NotImplementedError

    def check_applicable(self, answer_count: int, has_labels: bool, is_single: bool) -> None:
        require(
            answer_count == 2 or not (self.two_answers_only or self.false_positive_rate),
            f"{self.name if self.two_answers_only else 'false_positive_rate'} is defined for two "
            f"answers, and there are {answer_count}. Use --method ccs.",
        )
        require(
            has_labels or not self.supervised,
            f"{self.name} needs labels. Give a label column, or use --method self-trained.",
        )
        require(
            not (is_single and self.needs_contrast),
            f"{self.name} contrasts answers, and single statements have none. Use --method "
            "self-trained or mass-mean, or --stock true-false.",
        )
        require(
            not is_single or self.normalize == "side",
            "Single statements have no answer word to remove. Leave out --normalize.",
        )

    @torch.inference_mode(False)
    def fit(
        self,
        activations: Any,
        labels: Iterable[Any] | None = None,
        groups: Iterable[Any] | None = None,
    ) -> Self:
        """`activations` come from `extract`, or are your own `(x0, x1)` or `x`.

        A probe that needs no labels ignores them, as scikit-learn's estimators do. Rows with equal
        `groups` stay on one side when a supervised probe validates its layer and threshold.
        """
        full = self._drop_unused_evidence(Activations.from_data(activations))
        self.check_applicable(len(full.answers), labels is not None, full.is_single)
        classes = full.answers
        targets = Targets(torch.full((len(full),), MISSING), np.arange(len(full)))
        if labels is not None and self.supervised:
            labels = list(labels) if isinstance(labels, Iterator) else labels
            classes = infer_classes(full, labels)
            full, targets = select_labelled(full, labels, classes, groups)
            has_two = len(targets.labels.unique()) > 1
            require(has_two, f"{self.name} needs labels of at least two answers.")
        require(len(full) >= FEWEST_ROWS, f"A probe needs at least {FEWEST_ROWS} rows to fit.")
        data = full.alone if self._reads_claims() else full
        layers = data.layers if self.layer is None else [resolve_layer(self.layer, data.layers)]
        model_answers, candidates = self._get_model_answers(full), []
        for fit, scores, record in self._fit_candidates(data, targets, layers):
            if not (self.supervised or self.balanced):
                offsets = self._compute_offsets(fit, scores, data, record["layer"], model_answers)
                fit = fit.then(1.0, offsets)
            candidates.append(Candidate(fit, scores, record))
        # A model's embeddings hold words, not beliefs.
        eligible = [c for c in candidates if c.record["layer"] or not data.origin] or candidates
        best = min(eligible, key=lambda candidate: self._get_cost(candidate.record, data))
        threshold = "labels" if self.supervised else "mean" if self.balanced else "scores"
        threshold = threshold if model_answers is None else "outputs"
        prompt = full.origin.get("prompt")
        self.set_fitted_attributes(
            fits_={record["layer"]: fit for fit, _, record in candidates},
            layers_=[candidate.record for candidate in candidates],
            layer_=best.record["layer"],
            classes_=Classes(classes),
            origin_=full.origin | ({"prompt": prompt | {"answers": classes}} if prompt else {}),
            shape_=get_input_shape(data),
            sign_=self._describe_sign(best.record, data) | {"threshold": threshold},
        )
        if self.false_positive_rate:
            benign = {c.record["layer"]: c.scores[:, targets.labels == 0] for c in candidates}
            self._move_thresholds(benign, self.false_positive_rate)
        if not self.sign_["source"]:
            warn(
                "Nothing here tells the probe's sign, so its answers may be swapped: see orient()."
            )
        return self

    def _reads_claims(self) -> bool:
        """Whether it is fitted on the rows' claims alone, where the activations hold them."""
        return False

    def _drop_unused_evidence(self, data: Activations) -> Activations:
        """Without the evidence that `sign` rules out."""
        return replace(
            data,
            log_probs=None if self.sign == "anchors" else data.log_probs,
            anchors=None if self.sign == "outputs" else data.anchors,
        )

    def _fit_candidates(
        self, data: Activations, targets: Targets, layers: Sequence[int]
    ) -> Iterator[Candidate]:
        labels, rows = targets.labels, np.arange(len(data))
        if self.false_positive_rate:  # its threshold needs a held-out score for every row
            train_rows = validation_rows = rows
            folds = targets.assign_folds(self.seed)
        else:
            share = self.layer_rule.validation if len(layers) > 1 and len(data) >= 20 else 0.0
            train_rows, held_out = splits.split(targets.group_ids, share, self.seed, labels.numpy())
            validation_rows, folds = held_out if len(held_out) else train_rows, rows[:0]
        for layer in track(layers, f"Fitting {self.name}"):
            states = data.read(layer, data.fit_device)
            fit, evidence = self._fit_layer(states, data, labels, train_rows, layer)
            scores = fit.scores(states)
            for fold in np.unique(folds):
                fold_fit = self._fit_layer(states, data, labels, rows[folds != fold], layer)[0]
                scores[:, folds == fold] = fold_fit.scores(states[:, :, folds == fold])
            loss = self._compute_loss(scores[:, validation_rows], labels[validation_rows])
            yield Candidate(fit, scores, {"layer": layer, "loss": loss, **evidence})

    def _fit_layer(
        self, states: Tensor, data: Activations, labels: Tensor, rows: np.ndarray, layer: int
    ) -> tuple[LayerFit, dict[str, float | None]]:
        """Fitted to `rows` of the layer's `states`, on their device."""
        states, labels = states if len(rows) == len(data) else states[:, :, rows], labels[rows]
        statistics, x = normalizers.fit(states, self.normalize, self.scale)
        # A user's own `solve` may create its tensors on the CPU.
        x = x if type(self).solve.__module__.startswith("tellwhy.") else x.cpu()
        with torch.enable_grad():
            readout = self.solve(x, labels.to(x.device))
        scores = readout.to(x.device)(x)[0].mean(0).cpu()
        fit = LayerFit.create(statistics, readout, 1.0)
        evidence: dict[str, float | None] = {"outputs": None, "anchors": None}
        if self.supervised:
            return fit if self.has_scale else fit.then(*calibrate(scores, labels)), evidence
        evidence["outputs"] = output_evidence(scores, data[rows])
        if data.anchors is not None:
            evidence["anchors"] = anchor_evidence(scores, fit.scores(data.anchors.read(layer)))
        sign = self.sign_rule.choose_sign(scores, **evidence)
        signed = {name: value and sign * value for name, value in evidence.items()}
        return LayerFit.create(statistics, readout, sign * self._compute_gain(scores)), signed

    def _compute_gain(self, scores: Tensor) -> float:
        return 1.0 if self.has_scale else _LOGIT_DEVIATION / (float(contrast(scores).std()) or 1.0)

    def _get_model_answers(self, data: Activations) -> Tensor | None:
        return None if self.supervised or self.balanced else self.threshold_rule.own_answers(data)

    def _compute_offsets(
        self, fit: LayerFit, scores: Tensor, data: Activations, layer: int, answers: Tensor | None
    ) -> Tensor:
        anchors = None
        if answers is not None and data.anchors is not None:
            anchors = fit.scores(data.anchors.read(layer))
        return self.threshold_rule.offsets(scores, anchors, answers)

    def _compute_loss(self, scores: Tensor, labels: Tensor) -> float:
        if self.supervised:  # the Brier score
            one_hot = torch.nn.functional.one_hot(labels, len(scores)).T
            return float((self.probabilities(scores) - one_hot).square().mean())
        return float(consistency.loss(scores.sigmoid() if self.has_scale else scores.softmax(0)))

    def _get_constant_loss(self, count: int) -> float:
        """The least loss of a probe that ignores its input, for `count` answers."""
        return (count - 1) / count**2 if self.supervised else consistency.constant_loss(count)

    def _get_cost(self, record: dict[str, Any], data: Activations) -> float:
        if self.supervised:
            return record["loss"]
        loss = record["loss"] / self._get_constant_loss(len(data.answers))
        return self.layer_rule.cost(loss, record["anchors"])

    def _describe_sign(self, record: dict[str, Any], data: Activations) -> dict[str, Any]:
        evidence = {name: record[name] for name in ("outputs", "anchors")}
        used = ["labels"] if self.supervised else [n for n, v in evidence.items() if v is not None]
        return {"source": used, **evidence}

    def transfer(self, activations: Any) -> Self:
        """A copy for another prompt: the same direction, centred on these unlabelled rows."""
        full = self._drop_unused_evidence(Activations.from_data(activations))
        data, fit, layer = self.view(full), self.fits_[self.layer_], self.layer_
        width = data.shape[4]
        require(
            width == self.shape_[2], f"The probe reads states {self.shape_[2]} wide, not {width}."
        )
        require(len(data) >= FEWEST_ROWS, f"Centring on a new prompt needs {FEWEST_ROWS} rows.")
        statistics, x = normalizers.fit(data.read(layer), self.normalize, self.scale)
        if self.reads_tokens:  # its scale is that of tokens, which pooled states do not show
            statistics["factor"] = fit.statistics["factor"]
            x = normalizers.apply(data.read(layer), statistics)
        readout = replace(fit.readout, bias=fit.readout.bias.mean(1, keepdim=True))
        centred = LayerFit.create(statistics, readout, float(fit.gain))
        if not self.balanced:  # also for a supervised probe, since these rows have no labels
            scores, answers = fit.gain * readout(x)[0].mean(0), self._get_model_answers(full)
            centred = centred.then(
                1.0, self._compute_offsets(centred, scores, data, layer, answers)
            )
        transferred = replace(self)
        transferred.set_fitted_attributes(
            fits_={layer: centred},
            layers_=[self.layer_record],
            layer_=layer,
            classes_=Classes(full.answers),
            origin_=full.origin,
            shape_=get_input_shape(data),
            sign_=self.sign_,
        )
        return transferred

    def summary(self) -> dict[str, Any]:
        return super().summary() | {
            "answers": self.classes_,
            "reads": "statements" if self.is_single else "answers",
            "layer": self.layer_,
            "layers": self.layers_,
            "sign": self.sign_,
            "constant_loss": self._get_constant_loss(len(self.classes_)),
        }
