"""A run of `ask` that learns from one label at a time, in memory."""

import threading
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from tellwhy.asking import aggregation
from tellwhy.asking.annotations import Label, LabelSource
from tellwhy.asking.groups import Groups
from tellwhy.asking.learning import MAX_CACHED_EMBEDDINGS, Learner, States
from tellwhy.asking.model_storage import ClassifierLoader
from tellwhy.asking.outputs import write_outputs
from tellwhy.asking.question import Tag
from tellwhy.asking.results import AskResults, TagsResults, typed
from tellwhy.asking.run_storage import load_ask_run
from tellwhy.core.labels import MISSING
from tellwhy.inference.config import Serving
from tellwhy.io.runs import Run, open_run_writer
from tellwhy.modeling.predictions import Span, argsort_by_margin, decode_class_indices
from tellwhy.report import write_report

type Entry = tuple[int, Mapping[Tag, int] | None, str]
"""A text index, its answer index by tag or None if it was skipped, and "requested" or "audit"."""
_SOURCES = {"requested": LabelSource.REQUESTED, "audit": LabelSource.AUDITED}
_PREFETCH_CHUNK_SIZE = 128


class ReviewSession:
    """Its state depends only on the run and the entries, so a shorter list undoes a label.

    Each step answers only the pool again, since the run stores the embeddings of no other texts.
    A background thread computes those for `get_results` and `save`.
    """

    def __init__(self, learner: Learner, results: AskResults | TagsResults) -> None:
        self.results, self._learner = results, learner
        self._dataset = learner.ask_run.dataset
        self._initial = self._states = learner.ask_run.answered_questions
        self._initial_answers = {tag: state.final_answers for tag, state in self._initial.items()}
        self._entries: Sequence[Entry] = []
        self._requested: list[Label] = []
        self._complete_states: States | None = None

    @classmethod
    def from_run(cls, run: str | Path, serving: Serving | None = None) -> ReviewSession:
        import scipy.optimize  # noqa: F401 (it is slow to import, and the first label needs it)

        opened, serving = Run.open(run), serving or Serving()
        loader = ClassifierLoader(opened, serving.get_runtime_config(cache=False), serving.model)
        session = cls(Learner.from_loader(load_ask_run(opened), loader), typed(opened.results))
        for state in session._initial.values():
            session._learner.cache.embed(np.flatnonzero(state.training_labels != MISSING))
        threading.Thread(target=session._prefetch_embeddings).start()
        return session

    def set_labels(self, entries: Sequence[Entry]) -> None:
        """`entries` are all the labels of this review, in order."""
        requested = _list_labels([entry for entry in entries if entry[2] == "requested"])
        if requested != self._requested:
            self._states = self._learner.add_labels(self._initial, [requested], pool_only=True)
        if list(entries) != self._entries:
            self._complete_states = None
        self._entries, self._requested = list(entries), requested

    def select_next_row(self, audit: bool) -> int | None:
        """A row that was skipped in the review can still be drawn for the audit."""
        dataset, states = self._dataset, list(self._states.values())
        done = [
            n for n, answers, source in self._entries if answers or not audit or source == "audit"
        ]
        available = ~np.isin(dataset.canonical_indices, dataset.canonical_indices[done])
        if audit:
            available &= np.any([self._get_unlabelled_mask(tag) for tag in self._states], 0)
            indices = dataset.text_indices[dataset.audit_permutation]
            return next(iter(indices[available[indices]][:1].tolist()), None)
        available &= ~np.any([state.annotations.audited for state in states], 0)
        tags, turn = list(self._states), len(self._entries) % len(states)
        for tag in tags[turn:] + tags[:turn]:
            candidates = np.flatnonzero(available & self._get_unlabelled_mask(tag))
            if (candidates < dataset.pool_size).any():
                candidates = candidates[candidates < dataset.pool_size]
            if len(candidates):
                probabilities = self._states[tag].model_probabilities[candidates]
                return int(candidates[argsort_by_margin(probabilities)[0]])
        return None

    def get_row(self, index: int) -> tuple[int, str, dict[Tag, tuple[int, float, list[Span]]]]:
        """Its number in the file, its text, and by tag its answer, probability and evidence."""
        predictions = {}
        for tag, state in self._states.items():
            probabilities = np.nan_to_num(state.model_probabilities[index])
            answer = int(probabilities.argmax())
            spans = state.highlights[index] if answer == self._initial_answers[tag][index] else []
            predictions[tag] = answer, float(probabilities[answer]), spans
        number = self._dataset.row_numbers[self._dataset.first_rows[index]]
        return int(number), self._dataset.texts[index], predictions

    def get_counts(self) -> dict[Tag, list[int]]:
        """The rows of each answer. The change outside the pool is extrapolated from the pool."""
        pool_size, row_counts, counts = self._dataset.pool_size, self._dataset.row_counts, {}
        rows_per_pool_text = (
            row_counts[pool_size : self._dataset.answerable_count].sum() / pool_size
        )
        for tag, state in self._states.items():
            initial, labels = self._initial_answers[tag], state.annotations.labels
            pool_answers = decode_class_indices(state.model_probabilities[:pool_size])
            answers = np.where(labels == MISSING, np.r_[pool_answers, initial[pool_size:]], labels)
            size = len(state.results.answers) + 1  # the first bin is for no answer
            change = np.bincount(answers[:pool_size] + 1, minlength=size)
            change -= np.bincount(initial[:pool_size] + 1, minlength=size)
            totals = np.bincount(answers + 1, row_counts, size) + rows_per_pool_text * change
            counts[tag] = totals[1:].clip(0).round().astype(int).tolist()
        return counts

    def get_results(self) -> AskResults | TagsResults:
        ask_run, states = self._learner.ask_run, self._get_complete_states()
        by = ask_run.settings["by"]
        groups = Groups.from_column(ask_run.frame, by) if by else None
        results = {t: aggregation.add_counts(s, self._dataset, groups) for t, s in states.items()}
        return results.get(None) or aggregation.combine_tags(
            ask_run.question, {str(tag): item for tag, item in results.items()}
        )

    def save(self, output_directory: str | Path, overwrite: bool = False) -> None:
        with open_run_writer(output_directory, overwrite, [], write_report) as writer:
            ask_run = self._learner.finish(self._get_complete_states())
            write_outputs(ask_run, self._learner.embedder, writer)

    def _get_complete_states(self) -> States:
        """The audit measures the model that the labels before it taught."""
        if self._complete_states is None:
            count = len(list(takewhile(lambda entry: entry[2] != "audit", self._entries)))
            states: States = self._learner.ask_run.questions
            for entries in self._entries[:count], self._entries[count:]:
                states = self._learner.add_labels(states, [_list_labels(entries)])
            self._complete_states = states
        return self._complete_states

    def _get_unlabelled_mask(self, tag: Tag) -> np.ndarray:
        labels = self._states[tag].annotations.labels
        return (self._initial_answers[tag] != MISSING) & (labels == MISSING)

    def _prefetch_embeddings(self) -> None:
        start = self._dataset.pool_size
        indices = np.arange(start, self._dataset.answerable_count)[:MAX_CACHED_EMBEDDINGS]
        for offset in range(0, len(indices), _PREFETCH_CHUNK_SIZE):
            if threading.main_thread().is_alive():
                self._learner.cache.embed(indices[offset : offset + _PREFETCH_CHUNK_SIZE])


def _list_labels(entries: Sequence[Entry]) -> list[Label]:
    return [
        Label(tag, index, answer, _SOURCES[source])
        for index, answers, source in entries
        for tag, answer in (answers or {}).items()
    ]
