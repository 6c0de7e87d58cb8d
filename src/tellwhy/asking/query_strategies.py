"""Which texts a person is asked to label."""

from collections.abc import Collection
from itertools import zip_longest

import numpy as np

from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.run import QuestionRun
from tellwhy.modeling.predictions import argsort_by_margin


def rank_for_review(dataset: TextDataset, states: Collection[QuestionRun]) -> np.ndarray:
    """The unlabelled texts from the lowest margin, with tags in turn. None has been audited."""
    unaudited = ~np.any([state.annotations.audited for state in states], 0)
    rankings = []
    for state in states:
        indices = np.flatnonzero(state.unlabelled_mask & unaudited)
        rankings.append(indices[argsort_by_margin(state.model_probabilities[indices])])
    merged = [index for turn in zip_longest(*rankings) for index in turn if index is not None]
    return dataset.drop_duplicates(np.array(merged, int))


def rank_for_audit(dataset: TextDataset, states: Collection[QuestionRun]) -> np.ndarray:
    """The unlabelled texts, in the random order of their rows."""
    unlabelled = np.any([state.unlabelled_mask for state in states], 0)
    indices = dataset.text_indices[dataset.audit_permutation]
    return dataset.drop_duplicates(indices[unlabelled[indices]])
