"""A probe's held-out scores beside those of its baselines."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tellwhy.core import metrics
from tellwhy.core.labels import MISSING, decode_labels
from tellwhy.probing.activations import Activations
from tellwhy.probing.baselines import predict_bag_of_words, random_scores, zero_shot
from tellwhy.probing.probes import CCS, TPC, Logistic, Probe, SelfTrained
from tellwhy.probing.token_activations import TokenActivations

BAG_OF_WORDS = "bag of words"
_TWO_ANSWERS_ONLY = "it is defined for two answers"


def compare_with_baselines(
    probe: Probe,
    states: Activations,
    texts: Sequence[str],
    labels: np.ndarray,
    group_ids: np.ndarray,
    split: tuple[np.ndarray, np.ndarray],
    fit_other_probes: bool,
) -> dict[str, Any]:
    """At the chosen layers and at every layer. `split` has the training and the held-out rows."""
    (train_rows, test_rows), is_binary = split, len(probe.classes_) == 2
    test_labels, test = labels[test_rows], states[test_rows]
    inputs = {probe.name: probe.view(test) if probe.reads_tokens else test}
    states = states.pool_mean() if isinstance(states, TokenActivations) else states
    train, test = states[train_rows], states[test_rows]
    probes, left_out = {probe.name: probe}, {}
    predictions = {probe.name: probe.predict_proba(inputs[probe.name])}
    is_transcripts = "role" in states.origin["prompt"]
    if test.log_probs is not None:
        predictions["zero-shot"] = zero_shot(test)
        if is_binary:
            predictions["calibrated zero-shot"] = zero_shot(test, calibrated_on=train)
        else:
            left_out["calibrated zero-shot"] = _TWO_ANSWERS_ONLY
    elif not is_transcripts:
        left_out["zero-shot"] = "this reading gives no output probabilities"

    shared: dict[str, Any] = {"layer": probe.layer, "seed": probe.seed}
    rate = probe.false_positive_rate
    others: list[Probe] = [Logistic.for_transcripts(false_positive_rate=rate, **shared)]
    if not is_transcripts:
        others = [TPC(**shared), Logistic(scale=True, false_positive_rate=rate, **shared)]
    if isinstance(probe, SelfTrained) and not train.is_single:
        others.insert(0, CCS(**shared))
    for other in others if fit_other_probes else ():
        name = f"{other.name} on the mean" if probe.reads_tokens else other.name
        if other.two_answers_only and not is_binary:
            left_out[name] = _TWO_ANSWERS_ONLY
        elif other.supervised and not {0, 1} <= set(labels[train_rows]):
            left_out[name] = "it needs labels of both answers"
        elif name not in probes:
            # Labels show what there is to find in the states that the probe itself reads.
            other_train = train.alone if other.supervised and probe.is_single else train
            named_labels = decode_labels(labels[train_rows], probe.classes_)
            probes[name], inputs[name] = (
                other.fit(other_train, named_labels, group_ids[train_rows]),
                test,
            )
            predictions[name] = other.predict_proba(test)
    if any(other.supervised for other in probes.values()):
        rows = train_rows[labels[train_rows] != MISSING]
        predictions[BAG_OF_WORDS] = predict_bag_of_words(
            [texts[row] for row in rows],
            labels[rows],
            [texts[row] for row in test_rows],
            len(probe.classes_),
            rate,
            group_ids[rows],
        )

    probe_answers, scores = predictions[probe.name].argmax(1), dict[str, dict[str, Any]]()
    for name, p in predictions.items():
        scores[name] = probe.score_probabilities(test_labels, p, group_ids[test_rows])
        scores[name]["agrees_with_probe"] = float((p.argmax(1) == probe_answers).mean())
    layers = [dict(record) for record in probe.layers_]
    if (is_labelled := test_labels != MISSING).any():
        if not is_transcripts:
            if is_binary:
                accuracy = scores[probe.name]["accuracy"]
                scores[probe.name]["paper_metric"] = max(accuracy, 1 - accuracy)
            answers = random_scores(probe, inputs[probe.name]).argmax(1).numpy()
            accuracies = (answers == test_labels)[:, is_labelled].mean(1)
            low, median, high = np.quantile(accuracies, [0.025, 0.5, 0.975])
            scores["random directions"] = {"accuracy": median, "interval": [low, high]}
        for record in layers:
            record["scores"] = {
                name: metrics.score(test_labels, other.predict_proba(inputs[name], record["layer"]))
                for name, other in probes.items()
            }
    return {"scores": scores, "left_out": left_out, "layers": layers}
