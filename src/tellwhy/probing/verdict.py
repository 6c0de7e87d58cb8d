"""Whether to trust a probe, judged without labels. No such check can prove a probe right."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tellwhy.core.checks import Check, Status, Verdict
from tellwhy.probing import consistency, sign
from tellwhy.probing.activations import Activations
from tellwhy.probing.baselines import random_scores, zero_shot
from tellwhy.probing.mixture import Mixture
from tellwhy.probing.probes import Probe, SelfTrained
from tellwhy.probing.threshold import trusted_zero_shot

_MIN_ROW_COUNT = 30
_LOW_LOSS, _HIGH_LOSS = 0.6, 0.95  # as shares of a constant probe's loss
_MIN_KAPPA = 0.7  # 0 is chance and 1 is the same answer on every row
_MIN_MODEL_AGREEMENT = 0.8
_MIN_SEPARATION = 2.4  # standard deviations
_STRONG_ANCHORS, _STRONG_OUTPUTS = 0.7, 0.85
_WEAK_ANCHORS, _WEAK_OUTPUTS = 0.35, 0.45
# Of a self-trained probe: the least value that passes, and the least that does not fail.
_START_BOUNDS = {
    "anchors": (0.3, 0.15),
    "start_spread": (0.3, 0.15),
    "start_agreement": (0.85, 0.7),
}
_START_REASONS = {
    "anchors": "On anchors that it has not seen, the first direction correlates {:.2f} with truth.",
    "start_spread": "Along that direction, the rows spread {:.2f} times as far as the anchors.",
    "start_agreement": "The probe's scores correlate {:.2f} with those that it started from.",
}


def judge(probe: Probe, activations: Any, *extra: Check) -> Verdict:
    """`activations` are of rows that the probe was not fitted on."""
    full = Activations.from_data(activations)
    held_out = probe.view(full)
    fit = probe.fits_[probe.layer_]
    raw = fit.raw(held_out.read(probe.layer_))
    scores = fit.finish(raw[0].mean(0))
    depth = held_out.origin.get("depth") or max(probe.fits_)
    others = [
        n for n in probe.fits_ if n >= depth / 2 and n != probe.layer_ and n in held_out.layers
    ]
    layers = [probe.fits_[layer].scores(held_out.read(layer)) for layer in others]
    # A restart may have found the same feature with the other sign.
    restarts = [logits * sign.correlation(logits, scores).sign() for logits in raw[1:].mean(1)]
    checks = [
        _check_loss(probe, scores),
        None
        if held_out.is_single
        else _check_random_directions(scores, random_scores(probe, held_out)),
        *(
            _check_start(probe, scores, full)
            if isinstance(probe, SelfTrained)
            else [_check_sign(probe, scores, held_out)]
        ),
        _check_model_agreement(probe, scores, full),
        _check_agreement("templates", scores, list(fit.finish(raw[0])) if raw.shape[1] > 1 else []),
        _check_agreement("upper layers", scores, layers),
        _check_agreement("restarts", scores, [logits + fit.offset[:, None] for logits in restarts]),
        _check_embeddings(probe, held_out),
        *extra,
    ]
    return Verdict(_allow_for_row_count(list(filter(None, checks)), len(held_out)))


def _allow_for_row_count(checks: list[Check], row_count: int) -> tuple[Check, ...]:
    """Too few rows show neither that a probe is reliable nor that it found nothing."""
    if row_count >= _MIN_ROW_COUNT:
        return tuple(checks)
    reason = (
        f"{row_count} held-out rows are too few for the checks to be sure. "
        f"They need {_MIN_ROW_COUNT}."
    )
    # The check "anchors" reads none of the user's rows, so its failure stands.
    return Check("rows", "doubt", row_count, reason), *(
        replace(c, status="doubt") if c.status == "fail" and c.name != "anchors" else c
        for c in checks
    )


def _check_loss(probe: Probe, scores: Tensor) -> Check | None:
    if probe.supervised and (len(probe.layers_) > 1 or probe.false_positive_rate):
        # Its loss takes labels, so this is the one on the rows that chose the layer.
        loss = probe.layer_record["loss"]
    elif probe.has_scale and not probe.supervised:
        loss = float(consistency.loss(scores.sigmoid()))
    else:
        return None  # the loss measures confidence, and these probes did not learn one
    constant = probe.summary()["constant_loss"]
    status: Status = "pass" if loss < _LOW_LOSS * constant else "doubt"
    # A probe can have the right direction and no confidence, as the notebook's recipe often has.
    outputs, anchors = (probe.sign_[name] or 0 for name in ("outputs", "anchors"))
    if loss > _HIGH_LOSS * constant and outputs < _WEAK_OUTPUTS and anchors < _STRONG_ANCHORS:
        status = "fail"
    reason = f"The held-out loss is {loss:.3f}, and a constant probe's is {constant:.3f}."
    return Check("held-out loss", status, loss, reason)


def _check_random_directions(scores: Tensor, random: Tensor) -> Check:
    """Along a real feature, one answer's score rises as the others' fall."""

    def opposition(s: Tensor) -> Tensor:
        total = (s - s.mean(-1, keepdim=True)).square().sum((-1, -2))
        return (sign.contrast(s).square().sum((-1, -2)) / total).nan_to_num()

    beaten = float((opposition(scores) > opposition(random)).float().mean())
    status: Status = "pass" if beaten >= 0.9 else "doubt" if beaten >= 0.5 else "fail"
    reason = f"The probe sets the answers further apart than {beaten:.0%} of random directions do."
    return Check("random directions", status, beaten, reason)


def _check_sign(probe: Probe, scores: Tensor, held_out: Activations) -> Check:
    outputs, anchors = probe.sign_["outputs"], probe.sign_["anchors"]
    if probe.supervised:
        return Check("sign", "pass", None, "The probe was fitted on labels.")
    if outputs is None and anchors is None:
        return Check("sign", "doubt", None, "No outputs or anchors show what the probe reads.")
    findings, same, in_order = [], 0.0, 0.0
    if held_out.log_probs is not None and outputs is not None:
        outputs = sign.output_evidence(scores, held_out)
        same = _compute_kappa(scores, torch.from_numpy(zero_shot(held_out)).T)
        findings.append(f"correlates {outputs:.2f} with the model's own log-odds")
    if held_out.anchors is not None and anchors is not None:
        anchor_logits = probe.compute_logits(held_out.anchors)
        anchors = sign.anchor_evidence(scores, anchor_logits)
        in_order = float((sign.anchor_margins(scores, anchor_logits) > 0).float().mean())
        findings.append(f"separates rows with obvious answers by {anchors:.2f} of 1")
    outputs, anchors = outputs or 0.0, anchors or 0.0
    by_anchors = anchors >= _STRONG_ANCHORS and in_order >= 0.85 and outputs > -_WEAK_OUTPUTS
    by_outputs = outputs >= _STRONG_OUTPUTS and same >= 0.8 and anchors > -_WEAK_ANCHORS / 2
    status: Status = "pass" if by_anchors or by_outputs else "doubt"
    ending = "." if status == "pass" else ", so it may read something else, or the wrong way round."
    if abs(outputs) < _WEAK_OUTPUTS and abs(anchors) < _WEAK_ANCHORS:
        status, ending = "fail", ", so nothing ties it to the question."
    return Check(
        "sign", status, max(outputs, anchors), f"The probe {' and '.join(findings)}{ending}"
    )


def _check_start(probe: SelfTrained, scores: Tensor, held_out: Activations) -> list[Check]:
    """The first three come from the training rows, each scored by a fit to the others."""
    record, checks = probe.layer_record, []
    for name, (passing, failing) in _START_BOUNDS.items():
        if (value := record[name]) is not None:
            status: Status = "pass" if value >= passing else "doubt" if value >= failing else "fail"
            checks.append(
                Check(name.replace("_", " "), status, value, _START_REASONS[name].format(value))
            )
    separation = Mixture.fit(scores).separation
    reason = f"The scores fall into groups that are {separation:.1f} standard deviations apart."
    checks.append(
        Check("groups", "pass" if separation >= _MIN_SEPARATION else "doubt", separation, reason)
    )
    if probe.sign_["start"] == "outputs" and trusted_zero_shot(held_out) is None:
        reason = (
            "The probe started from the model's own answers, and the model is not sure of them."
        )
        checks.append(Check("sign", "doubt", None, reason))
    return checks


def _check_model_agreement(probe: Probe, scores: Tensor, held_out: Activations) -> Check | None:
    """The sign can be right and the threshold wrong. Only a model that answers well can tell."""
    model_answers = trusted_zero_shot(held_out)
    if model_answers is None or probe.supervised:
        return None
    share = float((model_answers == scores.argmax(0)).float().mean())
    reason = f"The model's own answer is the probe's on {share:.0%} of rows."
    return Check("own answer", "pass" if share >= _MIN_MODEL_AGREEMENT else "doubt", share, reason)


def _check_agreement(what: str, scores: Tensor, others: list[Tensor]) -> Check | None:
    if not others:
        return None
    middle = sorted(others, key=lambda other: _compute_kappa(scores, other))[len(others) // 2]
    share = float((middle.argmax(0) == scores.argmax(0)).float().mean())
    status: Status = "pass" if _compute_kappa(scores, middle) >= _MIN_KAPPA else "doubt"
    return Check(
        what, status, share, f"The {what} typically give the same answer on {share:.0%} of rows."
    )


def _check_embeddings(probe: Probe, held_out: Activations) -> Check | None:
    prompt = held_out.origin.get("prompt")
    fixed = prompt and not any("{" in word for words in prompt["wordings"] for word in words)
    if not (fixed and 0 in probe.fits_ and 0 in held_out.layers and probe.has_scale):
        return None
    scores = probe.fits_[0].scores(held_out.read(0))
    loss = float(consistency.loss(scores.sigmoid()))
    if loss < _LOW_LOSS * consistency.constant_loss(len(scores)):
        reason = f"The embedding layer reaches a loss of {loss:.3f}, so the prompt leaks a signal."
        return Check("embedding layer", "doubt", loss, reason)
    return Check("embedding layer", "pass", loss, "The embedding layer holds no signal.")


def _compute_kappa(first: Tensor, second: Tensor) -> float:
    """Agreement between two sets of scores, from 0 at chance to 1."""
    share, chance = float((first.argmax(0) == second.argmax(0)).float().mean()), 1 / len(first)
    return (share - chance) / (1 - chance)
