"""The last step of `ask` with --llm: the cascade's answers replace those of the local models."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tellwhy.asking import model_storage
from tellwhy.asking.classifiers import CHUNK_SIZE, StudentClassifier, TextClassifier
from tellwhy.asking.codebook import CodebookAnswer, CodebookQuestion
from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.documents import Document
from tellwhy.asking.head import RidgeHead
from tellwhy.asking.llm.cascade import Cascade, CascadeResult
from tellwhy.asking.llm.config import LLMConfig
from tellwhy.asking.llm.guarantee import Constraints
from tellwhy.asking.llm.quotes import find_quote_spans
from tellwhy.asking.llm.summary import add_llm_results
from tellwhy.asking.llm.teacher import LLMTeacher
from tellwhy.asking.question import Question, Tag
from tellwhy.asking.results import LLMResult
from tellwhy.asking.run import QuestionRun
from tellwhy.asking.task import Task
from tellwhy.core import processes
from tellwhy.core.labels import MISSING
from tellwhy.io import ask_schema as schema
from tellwhy.modeling.predictions import Span

_MAX_TRAINING_TEXTS = 5000


def answer_with_llm(
    dataset: TextDataset,
    states: Mapping[Tag, QuestionRun],
    classifiers: Mapping[Tag, TextClassifier],
    config: LLMConfig,
    seed: int,
    guidance: Mapping[Tag, CodebookQuestion],
) -> tuple[dict[Tag, QuestionRun], dict[Tag, TextClassifier]]:
    """`states` hold the local answers for the pool. Returns them for all texts, with students."""
    count = dataset.answerable_count
    is_unlabelled = np.any([s.annotations.labels[:count] == MISSING for s in states.values()], 0)
    indices = np.flatnonzero(is_unlabelled) if is_unlabelled.any() else np.arange(count)
    questions = [
        replace(
            guidance.get(tag) or _to_codebook_question(classifier.task.question),
            name=tag or "question",
        )
        for tag, classifier in classifiers.items()
    ]
    texts = [_format_document(dataset.documents[index]) for index in indices]
    with LLMTeacher(config, questions, texts) as teacher:
        processes.run_on_main_process(teacher.check_connection)
        embeddings, local_probabilities = _classify_locally(dataset, states, classifiers)

        def run_cascade() -> tuple[CascadeResult, LLMResult, list[list[str]]]:
            cascade = Cascade(
                embeddings if len(indices) == count else embeddings[indices],
                [probabilities[indices] for probabilities in local_probabilities],
                dataset.row_counts[indices],
                Constraints(config.llm_agreement, config.llm_recall, config.llm_precision),
                config.llm_confidence,
                config.llm_budget,
                seed,
            )
            return cascade.run(teacher.submit), teacher.summarize(), teacher.get_quotes()

        result, summary, quotes = processes.run_on_main_process(run_cascade)

    llm_answered = np.zeros(len(dataset), bool)
    llm_answered[indices] = result.is_answered
    new_states, students = {}, {}
    for number, (tag, state) in enumerate(states.items()):
        probabilities = dataset.pad(local_probabilities[number], np.nan)
        probabilities[indices] = result.probabilities[number]
        state = replace(
            state,
            model_probabilities=probabilities,
            teacher_scored=np.zeros(len(dataset), bool),
            llm_answered=llm_answered,
        )
        student = students[tag] = _fit_student(classifiers[tag].task, dataset, state, embeddings)
        # `learn` corrects the student, so it starts from the student's answer to every text.
        initial_probabilities = probabilities.copy()
        initial_probabilities[llm_answered] = student.head.predict_proba(
            embeddings[llm_answered[:count]]
        )
        state = replace(state, initial_probabilities=initial_probabilities)
        text_quotes = dict(zip(indices.tolist(), quotes[number], strict=True))
        highlights, missing_count = _find_highlights(student, dataset, state, text_quotes)
        question_summary = replace(summary, missing_quote_count=missing_count)
        results = add_llm_results(state.results, question_summary, config, result, number)
        parts = {role: p for role, p in state.parts.items() if role != schema.INITIAL_HEAD_ROLE}
        parts |= model_storage.dump_classifier(student)
        new_states[tag] = replace(state, highlights=highlights, results=results, parts=parts)
    return new_states, dict(students)


def _to_codebook_question(question: Question) -> CodebookQuestion:
    answers = tuple(map(CodebookAnswer, question.names, question.descriptions, strict=True))
    return CodebookQuestion(question.text, answers)


def _format_document(document: Document) -> str:
    """With several --text columns, each is preceded by its name."""
    if len(document.fields) < 2:
        return document.text
    return "\n\n".join(
        f"{f.name}: {document.text[f.start : f.end].strip()}" for f in document.fields
    )


def _classify_locally(
    dataset: TextDataset,
    states: Mapping[Tag, QuestionRun],
    classifiers: Mapping[Tag, TextClassifier],
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The embeddings of all answerable texts, and each question's local probabilities."""
    count, embedder = dataset.answerable_count, next(iter(classifiers.values())).task.embedder
    embeddings = np.empty((count, *dataset.embeddings.shape[1:]), np.float32)
    embeddings[: dataset.pool_size] = dataset.embeddings
    outputs = [state.model_probabilities[:count].copy() for state in states.values()]
    for start in range(dataset.pool_size, count, CHUNK_SIZE):
        chunk = slice(start, min(start + CHUNK_SIZE, count))
        embeddings[chunk] = embedder.embed_sharded(dataset.visible_texts[chunk])
        for probabilities, classifier in zip(outputs, classifiers.values(), strict=True):
            probabilities[chunk] = classifier.classify(dataset.documents[chunk], embeddings[chunk])
    return embeddings, [np.nan_to_num(p, nan=1 / p.shape[1]) for p in outputs]


def _fit_student(
    task: Task, dataset: TextDataset, state: QuestionRun, embeddings: np.ndarray
) -> StudentClassifier:
    """For `predict` and `learn`: a head fitted on the pool's answers and the LLM's other ones."""
    is_training = state.llm_answered | (np.arange(len(dataset)) < dataset.pool_size)
    indices = np.flatnonzero(is_training)[: max(_MAX_TRAINING_TEXTS, dataset.pool_size)]
    targets = state.final_probabilities[indices]
    head, _ = RidgeHead.fit(embeddings[indices], targets, indices, task.answer_embeddings)
    return StudentClassifier(task, head).distil_lexical_model(dataset)


def _find_highlights(
    student: StudentClassifier, dataset: TextDataset, state: QuestionRun, quotes: Mapping[int, str]
) -> tuple[list[list[Span]], int]:
    """The LLM's quote, or else the student's passage. Also counts the quotes that are not found.

    Such a text gets no evidence, because the LLM's reason for its answer is not in it.
    """
    answers, spans = state.final_answers, {}
    is_quotable = answers == state.model_probabilities.argmax(1)
    is_quotable &= ~np.isin(answers, student.task.question.absences)
    for index, quote in quotes.items():
        if quote.strip() and is_quotable[index]:
            document = dataset.documents[index]
            spans[index] = document.map_spans(find_quote_spans(document.text, quote))
            answers[index] = MISSING
    passages = student.find_highlights(dataset.documents, answers)
    highlights = [spans.get(index, passage) for index, passage in enumerate(passages)]
    return highlights, sum(not found_spans for found_spans in spans.values())
