"""The teachers' evidence: the shortest passage from which alone a teacher gives the answer."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tellwhy.asking.documents import Document
from tellwhy.asking.excerpts import get_columns
from tellwhy.asking.passages import count_words, split_clauses
from tellwhy.asking.task import Task
from tellwhy.asking.teachers.base import Reader, ScoringBatch
from tellwhy.modeling.predictions import Span

_SUFFICIENT_LOG_ODDS = 0.0
_MIN_WORDS = 4  # a shorter clause is seldom a quote, unless it is a whole sentence
_MAX_PAIR_WORDS = 40
_COSINE_WEIGHT, _WORD_PENALTY, _MINOR_COLUMN_PENALTY = 4.0, 0.03, 3.0  # in log-odds


def select_deciding_passages(
    task: Task, teacher: Reader, documents: Sequence[Document], answers: np.ndarray
) -> list[list[Span]]:
    """One span of each document's `text`, within the excerpt that the teachers read.

    Clauses are judged first. Where none suffices, sentences and pairs of sentences are added.
    """
    excerpts = task.select_excerpts(documents)
    # For each document and span: whether it suffices, and how good a quote it is.
    ratings: list[dict[Span, tuple[bool, float]]] = [{} for _ in documents]
    for list_candidates in (_list_clauses, _list_sentences):
        pending = []
        for index, (document, sentences) in enumerate(zip(documents, excerpts, strict=True)):
            if not any(suffices for suffices, _ in ratings[index].values()):
                spans = list_candidates(document, sentences)
                if not ratings[index] and len(spans) == 1 and spans == sentences:
                    ratings[index][spans[0]] = True, 0.0  # the text is one clause
                pending += [(index, span) for span in spans if span not in ratings[index]]
        if not pending:
            break
        passages = [documents[index].text[slice(*span)] for index, span in pending]
        support = _score_support(task, teacher, passages, answers[[index for index, _ in pending]])
        for (index, span), (log_odds, cosine) in zip(pending, support, strict=True):
            # A subject line or a prompt is seldom the evidence, if the longest column has any.
            _, start, end = max(get_columns(documents[index]), key=lambda c: c[2] - c[1])
            log_odds -= _MINOR_COLUMN_PENALTY * (not start <= span[0] < end)
            penalty = _WORD_PENALTY * count_words(documents[index].text, *span)
            utility = log_odds + _COSINE_WEIGHT * cosine - penalty
            suffices = log_odds > _SUFFICIENT_LOG_ODDS
            # A second sentence is quoted only if it is what makes the evidence suffice.
            if suffices or any(a <= span[0] and span[1] <= b for a, b in excerpts[index]):
                ratings[index][span] = suffices, utility
    return [[max(rated, key=rated.__getitem__)] if rated else [] for rated in ratings]


def _list_clauses(document: Document, sentences: list[Span]) -> list[Span]:
    return [
        clause
        for sentence in sentences
        for clause in split_clauses(document.text, sentence)
        if clause == sentence or count_words(document.text, *clause) >= _MIN_WORDS
    ]


def _list_sentences(document: Document, sentences: list[Span]) -> list[Span]:
    """Each sentence, and each short pair of adjacent ones on one line."""
    text = document.text
    pairs = [(a[0], b[1]) for a, b in pairwise(sentences) if not text[a[1] : b[0]].strip(" ")]
    return sentences + [pair for pair in pairs if count_words(text, *pair) <= _MAX_PAIR_WORDS]


def _score_support(
    task: Task, teacher: Reader, passages: list[str], answers: np.ndarray
) -> list[tuple[float, float]]:
    """Each passage's log-odds of its answer, and its cosine with that answer's statement."""
    embeddings, rows = task.embedder.embed_sharded(passages), np.arange(len(passages))
    cosines = (embeddings[:, -1] * task.answer_embeddings[0, answers, -1]).sum(1)
    is_answer = np.eye(len(task.question.answers), dtype=bool)[answers]
    if teacher.scores_answers_separately and not task.question.is_polar:
        batch = ScoringBatch(passages, embeddings, is_answer)
        log_odds = teacher.score_batch(task.question, batch)[rows, answers]
    else:
        batch = task.create_batch([Document(text, text) for text in passages], embeddings)
        scores = np.nan_to_num(teacher.score_batch(task.question, batch), nan=-1e4)
        log_odds = scores[rows, answers] - np.where(is_answer, -np.inf, scores).max(1)
    return list(zip(np.nan_to_num(log_odds, nan=-1e4).tolist(), cosines.tolist(), strict=True))
