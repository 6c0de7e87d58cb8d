"""The interface of a teacher: a score for each text and answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tellwhy.asking.documents import Document
from tellwhy.asking.embedder import Embedder
from tellwhy.asking.question import Question
from tellwhy.core.errors import require

if TYPE_CHECKING:
    from tellwhy.probing import Extraction, Model, Probe


@dataclass(frozen=True)
class ScoringBatch:
    texts: Sequence[str]
    embeddings: np.ndarray
    """Unit vectors [text, layer, width] from the run's embedding model."""
    candidate_mask: np.ndarray
    """[text, answer]: the answers to score. Of very many, only the nearest few are."""
    documents: Sequence[Document] = ()
    """For each text, its columns. They may be absent."""
    excerpts: Sequence[str] = ()
    """For each text, the part that bears on the question, with column names. May be absent."""

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: np.ndarray) -> ScoringBatch:
        def select[Item](values: Sequence[Item]) -> list[Item]:
            return [values[index] for index in indices] if values else []

        embeddings, candidate_mask = self.embeddings[indices], self.candidate_mask[indices]
        return ScoringBatch(
            select(self.texts),
            embeddings,
            candidate_mask,
            select(self.documents),
            select(self.excerpts),
        )


@dataclass(frozen=True)
class TeacherContext:
    """What the built-in teachers are created from. The questions of a run share it."""

    config: Any
    """The `TeacherConfig`."""
    embedder: Embedder
    model: Model
    probe_method: Probe | None
    """None for a file that is too small to fit a probe on."""
    extraction: Extraction
    _shared: dict[Any, Any] = field(default_factory=dict)

    def get_or_create[Value](self, key: Any, create: Callable[[], Value]) -> Value:
        if key not in self._shared:
            self._shared[key] = create()
        return self._shared[key]


class Reader:
    """A teacher. Subclass it, give it a `name`, and write `score`."""

    name: str = ""
    calibration: int = 1
    """How far the highest score can be taken as the answer: 0 not at all, 1 roughly, 2 well."""
    answers_any_question: ClassVar[bool] = False
    """Whether it may also be given the verdict's control question."""
    trust: float = 1.0
    """Multiplies the weight that its agreement with the others earns."""
    log_odds_scale: ClassVar[float] = 1.0
    """Multiplies its log-odds when they are averaged with the others' to find a threshold."""
    yes_bias: float = 0.0
    """How much too high its scaled log-odds of a yes tend to be."""
    is_expensive: ClassVar[bool] = False
    """Whether it skips the texts that the other teachers decide by a wide margin."""
    scores_answers_separately: ClassVar[bool] = False
    """Whether an answer's score is its log-odds, whichever other answers are candidates."""
    stored_type: ClassVar[str] = ""
    """Its key in a run directory. A teacher without one cannot be loaded from a run."""

    def score(self, question: Question, rows: ScoringBatch) -> Any:
        """[text, answer], as log-odds if possible. NaN means that it cannot score that text."""
        raise NotImplementedError

    @classmethod
    def create(cls, question: Question, context: TeacherContext) -> list[Reader]:
        """For a built-in teacher, its instances for `question`: none if it does not apply."""
        raise NotImplementedError

    @classmethod
    def load(cls, stored: dict[str, Any], question: Question, context: TeacherContext) -> Reader:
        """The inverse of `get_metadata`, for a teacher with a `stored_type`."""
        raise NotImplementedError

    def get_metadata(self) -> dict[str, Any]:
        return {}

    @property
    def source(self) -> str:
        """Teachers with one source err together, so their agreement proves nothing."""
        return self.name

    def find_out_of_vocabulary(self, texts: Sequence[str]) -> np.ndarray:
        """A mask of the texts that it must not be asked about."""
        return np.zeros(len(texts), bool)

    def supports(self, question: Question) -> bool:
        return not self.find_out_of_vocabulary([question.text, *question.meanings]).any()

    def score_batch(self, question: Question, batch: ScoringBatch) -> np.ndarray:
        """`score`, validated, with NaN for whatever is no candidate or could not be scored."""
        scores = np.full(batch.candidate_mask.shape, np.nan)
        if len(indices := np.flatnonzero(~self.find_out_of_vocabulary(batch.texts))):
            result = np.asarray(self.score(question, batch.take(indices)), float)
            require(
                result.shape == scores[indices].shape and not np.isinf(result).any(),
                f"The reader {self.name} must give a finite score for each row and answer, which "
                f"is the shape {scores[indices].shape}. It gave {result.shape}.",
            )
            scores[indices] = result
        is_complete = (np.isfinite(scores) | ~batch.candidate_mask).all(1, keepdims=True)
        return np.where(batch.candidate_mask & is_complete, scores, np.nan)


def score_alternatives(question: Question, score: Callable[[Question], np.ndarray]) -> np.ndarray:
    """For each text, the scores of the alternative of `question` that it affirms most."""
    first, *others = question.alternatives
    if not others:
        return score(first)
    tables, yes = np.stack(list(map(score, [first, *others]))), first.answers.index("yes")
    best = np.nan_to_num(tables[..., yes] - tables[..., 1 - yes]).argmax(0)
    return tables[best, np.arange(len(best))]
