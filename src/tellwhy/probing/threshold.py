"""A probe's threshold without labels, where the answers are not equally common.

Centring puts it at the mean, which would split any file in half. Scores are [answer, row].
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from tellwhy.core.labels import parse_boolean_label
from tellwhy.core.settings import Settings
from tellwhy.probing.activations import Activations
from tellwhy.probing.anchors import anchor_answers
from tellwhy.probing.calibration import calibrate
from tellwhy.probing.mixture import Mixture

_MIN_ANCHOR_ACCURACY, _MIN_CONFIDENCE = 0.75, 0.8


@dataclass(frozen=True, kw_only=True)
class ThresholdRule(Settings):
    """Follows the model's own answers where they show that an answer is rare or absent.

    Otherwise the threshold lies midway between the groups that the scores fall into.
    """

    rare: float = 0.25
    """An answer is rare under this part of an even share. With 0 the outputs are not followed."""
    separation: float = 2.5
    """Scores form groups if their centres are this many standard deviations apart."""

    def own_answers(self, data: Activations) -> Tensor | None:
        """The model's answer to each row, if the threshold is to follow them."""
        # Log-probabilities of answers of different lengths rank the rows, but favour one answer.
        if data.log_probs is None or data.origin.get("uneven_lengths"):
            return None
        model_answers = (
            data.own_logits().argmax(1)
            if self._answers_no_to_all(data)
            else trusted_zero_shot(data)
        )
        if model_answers is None:
            return None
        count = len(data.answers)
        return (
            model_answers
            if model_answers.bincount(minlength=count).min()
            < self.rare * len(model_answers) / count
            else None
        )

    def offsets(
        self, scores: Tensor, anchors: Tensor | None, model_answers: Tensor | None
    ) -> Tensor:
        """What to add to each answer's score. `model_answers` is from `own_answers`."""
        if model_answers is None:
            groups = Mixture.fit(scores)
            clear = groups.separation >= self.separation
            return -groups.centres.mean(0) if clear else torch.zeros(len(scores))
        if anchors is not None:
            model_answers = torch.cat(
                [model_answers, anchor_answers(len(scores), anchors.shape[1])]
            )
            scores = torch.cat([scores, anchors], 1)
        gain, offset = calibrate(scores, model_answers)
        if gain > 0 and len(model_answers.unique()) > 1:
            return (offset - offset.mean()) / gain
        return _compute_offsets_for_one_answer(scores, int(model_answers.mode().values))

    def _answers_no_to_all(self, data: Activations) -> bool:
        """Whether a yes-or-no question has no yes among these rows.

        If the model's log-odds fall into two groups, it only favours the word no.
        """
        meanings = [parse_boolean_label(answer) for answer in data.answers]
        if data.anchors is not None or meanings not in ([False, True], [True, False]):
            return False
        logits = data.own_logits()
        return bool((logits.argmax(1) == meanings.index(False)).all()) and (
            Mixture.fit(logits.T).separation < 2 * self.separation
        )


def trusted_zero_shot(data: Activations) -> Tensor | None:
    """The model's own answer to each row, unless it may just favour one word, as small ones do.

    It must get the anchors right or, where there are none, be sure of each answer somewhere.
    """
    if data.log_probs is None:
        return None
    p, anchors = data.own_logits().softmax(1), data.anchors
    if anchors is None or anchors.log_probs is None:
        trusted = (p.amax(0) > _MIN_CONFIDENCE).sum() > 1
    else:
        is_correct = anchors.own_logits().argmax(1) == anchor_answers(p.shape[1], len(anchors))
        trusted = is_correct.float().mean() >= _MIN_ANCHOR_ACCURACY
    return p.argmax(1) if trusted else None


def _compute_offsets_for_one_answer(scores: Tensor, answer: int) -> Tensor:
    """The offsets that give all these rows one answer, with room for more like them."""
    leads = scores - scores[answer]
    offsets = -(leads.amax(1) + leads.std(1))
    return offsets - offsets.mean()
