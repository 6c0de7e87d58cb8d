"""A codebook's questions for the pipeline, and the ranking of each one's wordings on examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tellwhy.asking.annotations import Label, LabelSource
from tellwhy.asking.classifiers import TextClassifier, predict_documents
from tellwhy.asking.codebook import Codebook, CodebookQuestion
from tellwhy.asking.dataset import get_text_key
from tellwhy.asking.documents import Document
from tellwhy.asking.f1_intervals import MacroF1, compute_difference_interval, count_confusions
from tellwhy.asking.pipeline import PipelineResult
from tellwhy.asking.question import Question, Tag
from tellwhy.asking.results import WordingResult
from tellwhy.asking.text_matching import TextMatcher
from tellwhy.core.errors import require
from tellwhy.core.labels import MISSING

_MIN_EXAMPLES, _MAX_LISTED_ROWS = 10, 200


@dataclass(frozen=True)
class CodebookPlan:
    """Each wording is asked under a tag of its own, and only the best is kept."""

    codebook: Codebook

    @cached_property
    def entries(self) -> dict[Tag, CodebookQuestion]:
        """By the tags of the finished run."""
        questions = self.codebook.questions
        return {item.name if len(questions) > 1 else None: item for item in questions}

    @cached_property
    def variants(self) -> dict[Tag, CodebookQuestion]:
        """By the tags of the pipeline."""
        return {
            variant: replace(entry, text=text, wordings=())
            for tag, entry in self.entries.items()
            for variant, text in self.get_wordings(tag).items()
        }

    @cached_property
    def questions(self) -> dict[Tag, Question]:
        return {
            tag: Question.from_choices(
                entry.text, {item.name: item.definition for item in entry.answers}
            )
            for tag, entry in self.variants.items()
        }

    def get_wordings(self, tag: Tag) -> dict[Tag, str]:
        """Their texts by variant tag. The first has `tag` itself."""
        texts = dict.fromkeys((self.entries[tag].text, *self.entries[tag].wordings))
        return {
            tag if number == 1 else f"{tag or 'question'} (wording {number})": text
            for number, text in enumerate(texts, 1)
        }

    def list_examples(self) -> list[Label]:
        return [
            Label(tag, Document.from_cells([text]), index, LabelSource.IMPORTED)
            for tag, entry in self.entries.items()
            for index, answer in enumerate(entry.answers)
            for text in answer.examples
        ]

    def check_examples(self, examples: Sequence[Label]) -> None:
        for tag in (tag for tag in self.entries if len(self.get_wordings(tag)) > 1):
            answers = list(_get_answers_by_document(examples, tag).values())
            require(
                len(answers) >= _MIN_EXAMPLES and len(set(answers)) > 1,
                f"Ranking the wordings of {self.entries[tag].text!r} needs {_MIN_EXAMPLES} "
                f"examples or more, of at least two answers, and there are {len(answers)}. Add "
                "them to the codebook or give --examples, or remove 'wordings'.",
            )

    def select_wordings(self, result: PipelineResult, examples: Sequence[Label]) -> PipelineResult:
        states, classifiers = {}, {}
        for tag in self.entries:
            wordings, best = self.get_wordings(tag), tag
            states[tag] = result.states[tag]
            if len(wordings) > 1:
                ranking = _rank_wordings(result, wordings, _get_answers_by_document(examples, tag))
                state = result.states[best := next(iter(ranking))]
                results = replace(state.results, wordings=list(ranking.values()))
                states[tag] = replace(state, results=results)
            classifiers[tag] = result.classifiers[best]
        return result._replace(states=states, classifiers=classifiers)


def _get_answers_by_document(examples: Sequence[Label], tag: Tag) -> dict[Document, int]:
    pairs = [(x.text, x.answer) for x in examples if x.tag == tag and isinstance(x.text, Document)]
    return dict({get_text_key(document.source): (document, n) for document, n in pairs}.values())


def _rank_wordings(
    result: PipelineResult, wordings: Mapping[Tag, str], answers: Mapping[Document, int]
) -> dict[Tag, WordingResult]:
    """The best first. An example that is in the file is scored by the answer that it got there."""
    dataset, documents, labels = result.dataset, list(answers), np.array(list(answers.values()))
    matcher = TextMatcher(dataset)
    indices = np.array([matcher.find_by_text(document.source) for document in documents])
    classifiers: list[TextClassifier] = list(filter(None, map(result.classifiers.get, wordings)))
    external = np.flatnonzero(indices == MISSING)
    outputs = predict_documents(classifiers, [documents[n] for n in external], with_evidence=False)
    predictions = {}
    for tag, output in zip(wordings, outputs, strict=True):
        probabilities = result.states[tag].model_probabilities[indices]
        probabilities[external] = output.probabilities
        predictions[tag] = np.nan_to_num(probabilities).argmax(1)
    answer_count = len(classifiers[0].classes_)
    scores = {t: MacroF1(count_confusions(labels, p, answer_count)) for t, p in predictions.items()}
    best, *_ = order = sorted(wordings, key=lambda tag: -scores[tag].value)
    ranking = {}
    for tag in order:
        differs = result.states[tag].final_answers != result.states[best].final_answers
        rows = dataset.row_numbers[differs[dataset.text_indices]].tolist()
        low, high = scores[tag].compute_bounds().tolist()
        difference = compute_difference_interval(
            labels, predictions[tag], predictions[best], answer_count
        )
        ranking[tag] = WordingResult(
            text=wordings[tag],
            macro_f1=[low, scores[tag].value, high],
            difference=[0.0] * 3 if tag == best else difference,
            example_count=len(labels),
            differing_count=len(rows),
            differing_rows=rows[:_MAX_LISTED_ROWS],
        )
    return ranking
