"""Two teachers from one pass of a language model: its own answer, and a probe of its states."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tellwhy.asking.question import Question
from tellwhy.asking.teachers.base import Reader, ScoringBatch, TeacherContext, score_alternatives
from tellwhy.asking.teachers.similarity import MAX_CANDIDATES
from tellwhy.core import processes
from tellwhy.core.checks import Check
from tellwhy.core.labels import MISSING, parse_boolean_label
from tellwhy.modeling.tokens import find_unreadable_texts
from tellwhy.probing import Activations, LanguageModel, Pairs, Probe, Prompt, extract
from tellwhy.probing.probes.base import FEWEST_ROWS
from tellwhy.probing.prompts import escape
from tellwhy.probing.stress import StressTests

DEFAULT_TEACHER_MODEL = "google/flan-t5-large"

_DEFAULT_MODEL_YES_BIAS = 0.75


class LogProbabilityScorer(Reader):
    """The log-probability that the model gives to each answer."""

    name = "language-model"
    answers_any_question = True
    trust = 2.0
    is_expensive = True
    stored_type = "OwnAnswer"

    def __init__(self, model: LanguageModel, question: Question) -> None:
        self.model, self.question = model, question
        # It was measured on the default model. Smaller ones lean towards no.
        self.yes_bias = _DEFAULT_MODEL_YES_BIAS * (model.ref.name == DEFAULT_TEACHER_MODEL)
        self.keeps_states = False
        """Whether a probe reads the same pass. If not, only the last layer is kept."""
        self._last: tuple[Any, Activations] | None = None

    @classmethod
    def create(cls, question: Question, context: TeacherContext) -> list[Any]:
        open_model = partial(LanguageModel.of, context.model, context.extraction)
        model = context.get_or_create(cls.name, open_model)
        is_foreign = context.config.multilingual and model.ref.name == DEFAULT_TEACHER_MODEL
        if is_foreign and not (context.config.readers or question.is_scale):
            return []  # it reads English
        return [context.get_or_create((cls.name, id(question)), lambda: cls(model, question))]

    @classmethod
    def load(cls, stored: dict[str, Any], question: Question, context: TeacherContext) -> Reader:
        options = replace(context.extraction, **stored["extraction"])
        model = context.get_or_create(cls.name, lambda: LanguageModel(stored["model"], options))
        return cls(model, question)

    @cached_property
    def calibration(self) -> int:  # type: ignore[override]
        """The mean over an answer's tokens favours some lengths, whatever the text says."""
        names = self.question.alternatives[0].names
        lengths = {len(self.model.tokenizer.tokenize(f" {name}")) for name in names}
        return int(len(lengths) == 1 or self.question.is_scale)

    def find_out_of_vocabulary(self, texts: Sequence[str]) -> np.ndarray:
        return find_unreadable_texts(self.model.tokenizer, texts)

    def supports(self, question: Question) -> bool:
        plain = question.alternatives[0]
        return not self.find_out_of_vocabulary([plain.text, *plain.names]).any()

    def get_metadata(self) -> dict[str, Any]:
        return {"model": self.model.ref, "extraction": self.model.options.deciding()}

    def score(self, question: Question, rows: ScoringBatch) -> np.ndarray:
        return score_alternatives(question, partial(self._score_answers, rows=rows))

    def _score_answers(self, question: Question, rows: ScoringBatch) -> np.ndarray:
        log_probs = self.states(self.pairs(question, rows)).log_probs
        scores = np.full(rows.candidate_mask.shape, np.nan)
        if log_probs is not None:
            scores[rows.candidate_mask] = log_probs.mean(1).flatten().numpy()
        if question.is_format_2 or len(question.answers) == 2:  # a threshold removes length bias
            return scores
        # `extract` gives the mean over an answer's tokens, and its log-probability is their sum.
        cue = " " * self.model.is_causal
        return scores * [len(self.model.tokenizer.tokenize(cue + name)) for name in question.names]

    def pairs(self, question: Question, rows: ScoringBatch) -> Pairs:
        """Each text in quotes, the question, and the options, as instruction tuning words them."""
        answers, texts = question.answers, rows.excerpts or rows.texts
        if rows.candidate_mask.all():
            option_texts = list(map(escape, question.meanings))
            names = list(map(escape, question.names))
            cells: list[dict[str, str]] = [{}] * len(texts)
            if question.is_polar and not parse_boolean_label(answers[0]):
                option_texts.reverse()  # such models learned "yes" before "no"
        else:
            indices = range(rows.candidate_mask[0].sum())
            option_texts, names = (
                [f"{{{kind}{n}}}" for n in indices] for kind in ("option", "name")
            )
            answers, cells = (
                tuple(indices),
                [_get_option_cells(question, row_values) for row_values in rows.candidate_mask],
            )
        options = "".join(f"\n- {option}" for option in option_texts)
        # A decoder would go on with the list, unless it is told that the answer comes next.
        cue = "\n\nAnswer:" if self.model.is_causal else ""
        template = f'"{{text}}"\n\n{escape(question.text)}\n\nOPTIONS:{options}{cue} {{answer}}'
        filled = [
            {"text": text, **row_values} for text, row_values in zip(texts, cells, strict=True)
        ]
        return Pairs(Prompt(template, answers, [names]), filled)

    def states(self, pairs: Pairs) -> Activations:
        """The last are kept, so that the probe does not run the model again."""
        if self._last is None or self._last[0] != pairs:
            options = self.model.options
            log_probs = options.log_probs is not False
            anchors = self.keeps_states and self._last is None  # a probe is fitted on them
            options = options if self.keeps_states else replace(options, layers=(-1,))
            result = extract(self.model, pairs, options, anchors=anchors, log_probs=log_probs)
            self._last = pairs, result
        return self._last[1]


class ProbeScorer(Reader):
    """A probe that is fitted, without labels, on the first rows that it is given."""

    name = "probe"
    calibration = 0

    def __init__(self, language: LogProbabilityScorer, method: Probe) -> None:
        self.language, self.method = language, method
        language.keeps_states = True
        self.probe: Probe | None = None

    @classmethod
    def create(cls, question: Question, context: TeacherContext) -> list[Reader]:
        if not context.probe_method or len(question.answers) > MAX_CANDIDATES:
            return []
        context.probe_method.check_applicable(
            len(question.answers), has_labels=False, is_single=False
        )
        return [cls(LogProbabilityScorer.create(question, context)[0], context.probe_method)]

    @property
    def source(self) -> str:
        return self.language.source

    def find_out_of_vocabulary(self, texts: Sequence[str]) -> np.ndarray:
        return self.language.find_out_of_vocabulary(texts)

    def supports(self, question: Question) -> bool:
        return self.language.supports(question)

    def get_metadata(self) -> dict[str, Any]:
        return self.language.get_metadata() | {"method": self.method.name}

    def score(self, question: Question, rows: ScoringBatch) -> np.ndarray:
        pairs = self.language.pairs(question.alternatives[-1], rows)
        states = self.language.states(pairs)
        if self.probe is None and len(pairs) < FEWEST_ROWS:
            return np.full(rows.candidate_mask.shape, np.nan)
        if self.probe is None:
            # Once for all processes, since unlike machines could round their way to other layers.
            self.probe = processes.run_on_main_process(lambda: replace(self.method).fit(states))
            self._fitted_on = pairs, states
        return self.probe.compute_logits(states).T.numpy()

    def stress(self, tests: Sequence[str]) -> dict[str, tuple[Check, dict[str, Any]]]:
        """Those of `StressTests`, on the rows that the probe was fitted on."""
        assert self.probe is not None
        pairs, states = self._fitted_on
        indices, unlabelled = np.arange(len(pairs)), np.full(len(pairs), MISSING)
        model = self.language.model
        extract_states = partial(extract, model, options=model.options, log_probs=True)
        stress = StressTests(
            self.probe, pairs, states, indices, indices, unlabelled, extract_states
        )
        return {test: getattr(stress, test)() for test in tests}


def _get_option_cells(question: Question, candidate_mask: np.ndarray) -> dict[str, str]:
    cells = {}
    for index, answer in enumerate(np.flatnonzero(candidate_mask)):
        cells[f"option{index}"] = question.meanings[answer]
        cells[f"name{index}"] = question.names[answer]
    return cells
