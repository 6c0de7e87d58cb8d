"""The local answers that a run with --llm starts from, unless --readers names local teachers."""

import numpy as np

from tellwhy.asking.annotations import Annotations
from tellwhy.asking.classifiers import StudentClassifier
from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.head import RidgeHead
from tellwhy.asking.results import AskResults
from tellwhy.asking.run import QuestionRun
from tellwhy.asking.task import Task
from tellwhy.core.checks import UNVERIFIED
from tellwhy.core.labels import MISSING

_LOGIT_DEVIATION = 2.0


def fit_similarity_head(embeddings: np.ndarray, answer_embeddings: np.ndarray) -> RidgeHead:
    """Its logits are a text's standardized cosines with the answers, at the top layer."""
    weight = np.zeros((*embeddings.shape[1:], answer_embeddings.shape[1]))
    weight[-1] = answer_embeddings[:, :, -1].mean(0).T
    cosines = embeddings[:, -1] @ weight[-1]
    scale = _LOGIT_DEVIATION / max((cosines - cosines.mean(0)).std(), 0.01)
    return RidgeHead(scale * weight.reshape(-1, weight.shape[-1]), -scale * cosines.mean(0))


def answer_by_similarity(
    task: Task, dataset: TextDataset, gold_labels: np.ndarray, run_id: str
) -> tuple[QuestionRun, StudentClassifier]:
    """Answers the pool. `answer_with_llm` fills in the results."""
    head = fit_similarity_head(dataset.embeddings, task.answer_embeddings)
    probabilities = dataset.pad(head.predict_proba(dataset.embeddings), np.nan)
    results = AskResults(
        question=task.question.text,
        answers=list(task.question.answers),
        run_id=run_id,
        verdict=UNVERIFIED,
        summary="",
        reasons=[],
        checks=[],
        rows=0,
        rows_read=0,
        counts=[],
        shares=[],
    )
    state = QuestionRun(
        results=results,
        initial_probabilities=probabilities,
        model_probabilities=probabilities,
        teacher_scored=np.zeros(len(dataset), bool),
        probe_predictions=np.full(len(dataset), MISSING),
        highlights=[[] for _ in dataset.texts],
        annotations=Annotations.create_empty(*probabilities.shape),
        gold_labels=gold_labels,
        parts={},
    )
    return state, StudentClassifier(task, head)
