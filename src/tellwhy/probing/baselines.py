"""What a probe has to beat: the model's own answer, random directions, and a bag of words."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tellwhy.probing.activations import Activations
from tellwhy.probing.detection import compute_threshold
from tellwhy.probing.normalizers import apply
from tellwhy.probing.probes import Probe
from tellwhy.probing.probes.targets import Targets
from tellwhy.probing.sign import anchor_evidence, output_evidence

_DIRECTIONS = 100
_FEATURE_SCALE = 30**0.5  # the same as a thirtieth of the default penalty
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|[^\w\s]"


def predict_bag_of_words(
    train_texts: Sequence[str],
    labels: np.ndarray,
    texts: Sequence[str],
    class_count: int,
    false_positive_rate: float | None,
    group_ids: np.ndarray,
) -> np.ndarray:
    """Probabilities [text, class] from logistic regression on TF-IDF of words and word pairs.

    With `false_positive_rate`, its threshold is set as a probe's is.
    """
    from scipy.special import expit
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    vectorizer = TfidfVectorizer(token_pattern=_WORD, ngram_range=(1, 2), sublinear_tf=True)
    train_features, features = (
        _FEATURE_SCALE * vectorizer.fit_transform(train_texts),
        _FEATURE_SCALE * vectorizer.transform(texts),
    )
    classifier = LogisticRegression(class_weight="balanced", max_iter=1000)
    classifier.fit(train_features, labels)
    if false_positive_rate:
        folds = PredefinedSplit(Targets(torch.from_numpy(labels), group_ids).assign_folds(0))
        held_out = cross_val_predict(
            classifier, train_features, labels, cv=folds, method="decision_function"
        )
        threshold = compute_threshold(held_out[labels == 0], false_positive_rate)
        return expit(np.outer(classifier.decision_function(features) - threshold, [-1, 1]))
    probabilities = np.zeros((len(texts), class_count))
    probabilities[:, classifier.classes_] = classifier.predict_proba(features)
    return probabilities


def zero_shot(data: Activations, calibrated_on: Activations | None = None) -> np.ndarray:
    """Probabilities [row, answer]. Calibration moves the threshold to the median of other rows."""
    logits = data.own_logits()
    if calibrated_on is not None:
        logits[:, 1] -= calibrated_on.own_logits().diff().quantile(0.5)
    return logits.softmax(1).numpy()


def random_scores(probe: Probe, data: Activations) -> Tensor:
    """[direction, answer, row] at the probe's layer, with their signs chosen by its rule."""
    data, statistics = probe.view(data), probe.fits_[probe.layer_].statistics
    generator = torch.Generator().manual_seed(probe.seed)
    directions = torch.randn(_DIRECTIONS, data.shape[-1], generator=generator)

    def project(part: Activations) -> Tensor:
        return (apply(part.read(probe.layer_), statistics).mean(0) @ directions.T).permute(2, 0, 1)

    scores = project(data)
    anchors = None if data.anchors is None else project(data.anchors)
    for index, direction_scores in enumerate(scores):
        anchored = None if anchors is None else anchor_evidence(direction_scores, anchors[index])
        outputs = output_evidence(direction_scores, data)
        direction_scores *= probe.sign_rule.choose_sign(direction_scores, outputs, anchored)
    return scores
