"""The last step of `ask`: from the answers for the pool to answers and evidence for every text."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tellwhy.asking.classifiers import TextClassifier, classify_documents
from tellwhy.asking.codebook import CodebookQuestion
from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.llm.answering import answer_with_llm
from tellwhy.asking.llm.config import LLMConfig
from tellwhy.asking.model_storage import dump_lexical_model
from tellwhy.asking.question import Tag
from tellwhy.asking.run import QuestionRun
from tellwhy.core.labels import MISSING
from tellwhy.modeling.predictions import has_scores


def complete_answers(
    dataset: TextDataset,
    states: Mapping[Tag, QuestionRun],
    classifiers: Mapping[Tag, TextClassifier | None],
    llm_config: LLMConfig,
    seed: int,
    guidance: Mapping[Tag, CodebookQuestion],
) -> tuple[Mapping[Tag, QuestionRun], Mapping[Tag, TextClassifier | None]]:
    """The final states and classifiers. A question without a classifier stays unanswered."""
    fitted = {tag: classifier for tag, classifier in classifiers.items() if classifier}
    if llm_config.llm:
        return answer_with_llm(dataset, states, fitted, llm_config, seed, guidance)
    fitted = {tag: classifier.distil_lexical_model(dataset) for tag, classifier in fitted.items()}
    remaining = slice(dataset.pool_size, dataset.answerable_count)
    outputs = classify_documents(list(fitted.values()), dataset.documents[remaining])
    completed = dict(states)
    for (tag, classifier), output in zip(fitted.items(), outputs, strict=True):
        state = states[tag]
        state.model_probabilities[remaining] = output
        # A text of the pool that no teacher scored gets the answer that `predict` would give it.
        lexical = classifier.classify_lexically(dataset.visible_texts[: dataset.pool_size])
        indices = np.flatnonzero(has_scores(lexical) & ~state.teacher_scored[: len(lexical)])
        state.model_probabilities[indices] = lexical[indices]
        answers = np.where(state.answered_mask, state.final_answers, MISSING)
        answers[list(map(bool, state.highlights))] = MISSING  # the teachers' evidence stands
        added = classifier.find_highlights(dataset.documents, answers)
        highlights = [old or new for old, new in zip(state.highlights, added, strict=True)]
        parts = state.parts | dump_lexical_model(classifier)
        completed[tag] = replace(state, highlights=highlights, parts=parts)
    return completed, {**classifiers, **fitted}
