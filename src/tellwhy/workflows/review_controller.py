"""The state of `review --serve`: the journal's actions, applied to a session that learns them."""

import threading
import uuid
from typing import Any

import pandas as pd

from tellwhy.asking.question import tagged
from tellwhy.asking.results import by_tag
from tellwhy.core.errors import TellwhyError, require
from tellwhy.report.review_page import ReviewRow, ReviewView, render_state
from tellwhy.workflows.review_journal import Event, Journal, replay
from tellwhy.workflows.review_session import ReviewSession

REQUESTED, AUDIT = "requested", "audit"


class StaleRequestError(TellwhyError):
    """The request was made from a page that no longer shows the current state."""


class ReviewController:
    """Safe to call from several threads. `state` is replaced whole, so reading it needs no lock."""

    def __init__(self, session: ReviewSession, journal: Journal, audit_size: int) -> None:
        self.session, self.journal, self.audit_size = session, journal, audit_size
        self.questions = by_tag(session.results)
        self.review_id = f"{journal.header['run_digest']}:{journal.directory.resolve().name}"
        self._initial_counts = self._apply([])
        self._save_error = ""
        self._lock = threading.Lock()
        self._apply(replay(journal.events))
        self._publish()

    def handle(self, request: dict[str, Any]) -> dict[str, Any]:
        """Records a request's action in the journal, and returns the next state."""
        with self._lock:
            event = self._parse(request)
            try:
                counts = self._apply(replay([*self.journal.events, event]))
                self.journal.append(event | {"counts": counts} if "source" in event else event)
                self._save_error = ""
            except BaseException:
                self._apply(replay(self.journal.events))
                raise
            self._publish()
            return self.state

    def start_audit(self) -> None:
        if self._view.phase != "audit" and self._view.can_audit:
            self.handle(self.state | {"action": "audit"})

    def build_label_table(self) -> pd.DataFrame:
        """`attrs["out"]` is the directory of the saved run, if there is one."""
        records = []
        for index, (answers, source) in _list_labels(replay(self.journal.events)).items():
            number, text, _ = self.session.get_row(index)
            pairs = zip(self.questions.items(), answers or (), strict=False)
            labels = {tagged(t, "label"): q.answers[a] for (t, q), a in pairs if a is not None}
            records += [{"row": number, "text": text, **labels, "source": source}] * bool(labels)
        table = pd.DataFrame(records)
        table.attrs["out"] = self.journal.directory if records else None
        return table

    def save(self) -> None:
        """Writes the run, unless the journal's directory has all the labels already."""
        with self._lock:
            if not self._has_unsaved_labels():
                return
            try:
                require(
                    not self.journal.is_output_modified(),
                    f"Something else has changed {self.journal.directory}, so it was not replaced. "
                    "The labels are kept. Repeat the command to save them in a new directory.",
                )
                self.journal.append({"event": "save", "digest": None})
                self.session.save(self.journal.directory, overwrite=True)
                digest = self.journal.compute_output_digest()
                self.journal.append({"event": "save", "digest": digest})
                self._save_error = ""
            except (TellwhyError, OSError) as error:
                self._save_error = str(error)
                raise
            finally:
                self._publish(self.state["version"])

    def _has_unsaved_labels(self) -> bool:
        events = self.journal.events
        saves = [n for n, e in enumerate(events) if e["event"] == "save" and e["digest"]]
        saved, current = (_list_labels(replay(e)) for e in (events[: max([0, *saves])], events))
        was_interrupted = any(e["event"] == "save" for e in events[max([-1, *saves]) + 1 :])
        return bool(current or saves) and (was_interrupted or saved != current)

    def _parse(self, request: dict[str, Any]) -> Event:
        action, view = request.get("action"), self._view
        is_current = request.get("version") == self.state["version"]
        if request.get("review") != self.review_id:
            raise StaleRequestError("This page belongs to another review.")
        if action == "label":
            return self._parse_label(request)
        if not is_current:
            raise StaleRequestError("Another tab has moved on. This page now shows where it is.")
        if action == "undo" and view.can_undo:
            return {"event": "undo"}
        if action == "audit" and view.phase != "audit" and view.can_audit:
            return {"event": "audit", "size": self.audit_size}
        if action == "teach" and view.phase == "result":
            return {"event": "teach"}
        if action == "finish" and view.phase != "result":
            return {"event": "finish"}
        raise TellwhyError(f"The action {action!r} is not possible in the phase {view.phase!r}.")

    def _parse_label(self, request: dict[str, Any]) -> Event:
        """A row that another tab has labelled already gets the later label."""
        index, answers, row = request.get("index"), request.get("answers"), self._view.row
        source = AUDIT if request.get("phase") == "audit" else REQUESTED
        sizes = [len(question.answers) for question in self.questions.values()]
        require(
            type(index) is int and (answers is None or _are_valid_answers(answers, sizes)),
            f"A label needs an index, and one answer index for each of {len(sizes)} questions.",
        )
        is_current = row and (row.index, self._view.phase) == (index, request.get("phase"))
        earlier = _list_labels(replay(self.journal.events)).get(index)  # type: ignore[arg-type]
        if not (is_current or (answers and earlier and earlier[1] == source)):
            raise StaleRequestError("Another tab has moved on. This page now shows where it is.")
        assert index is not None
        number = self.session.get_row(index)[0]
        return {
            "event": "label",
            "index": index,
            "row": number,
            "source": source,
            "answers": answers,
        }

    def _apply(self, actions: list[Event]) -> list[list[int]]:
        """Gives the session the labels of `actions`, and returns each question's counts."""
        labels = []
        for index, (answers, source) in _list_labels(actions).items():
            pairs = zip(self.questions, answers or (), strict=False)
            labels.append((index, {t: a for t, a in pairs if a is not None} or None, source))
        self.session.set_labels(labels)
        counts = self.session.get_counts()
        return [[int(count) for count in counts.get(tag, ())] for tag in self.questions]

    def _publish(self, version: str | None = None) -> None:
        actions = replay(self.journal.events)
        labels = _list_labels(actions).values()
        audited_count = sum(source == AUDIT for _, source in labels)
        starts = [n for n, action in enumerate(actions) if action["event"] != "label"]
        phase, audit_target = "label", 0
        if starts and actions[starts[-1]]["event"] != "teach":
            phase = "result"
            if size := actions[starts[-1]].get("size"):
                earlier = _list_labels(actions[: starts[-1]]).values()
                audit_target = size + sum(source == AUDIT for _, source in earlier)
                phase = "audit" if audited_count < audit_target else "result"
        next_audit_index = self.session.select_next_row(audit=True)
        index = self.session.select_next_row(audit=False) if phase == "label" else next_audit_index
        phase = "result" if index is None else phase
        self._view = ReviewView(
            phase=phase,
            results=self.session.get_results() if phase == "result" else self.session.results,
            row=None
            if phase == "result" or index is None
            else ReviewRow(index, *self.session.get_row(index)),
            count_history=[self._initial_counts]
            + [a["counts"] for a in actions if a.get("source") == REQUESTED and a["answers"]],
            audited_count=audited_count,
            audit_target=audit_target,
            audit_size=self.audit_size,
            can_undo=bool(actions),
            can_audit=next_audit_index is not None,
            output_directory=self.journal.directory,
            has_labels=any(answers for answers, _ in labels),
            is_saved=not self._has_unsaved_labels(),
            save_error=self._save_error,
        )
        version = version or uuid.uuid4().hex
        self.state = render_state(self._view) | {"review": self.review_id, "version": version}


def _list_labels(actions: list[Event]) -> dict[int, tuple[list[int | None] | None, str]]:
    """Each row's answers and source, in the order of the rows' first labels."""
    labels = (action for action in actions if action["event"] == "label")
    return {label["index"]: (label["answers"], label["source"]) for label in labels}


def _are_valid_answers(answers: Any, sizes: list[int]) -> bool:
    """None stands for a tag that has no answers in this run."""
    return (
        isinstance(answers, list)
        and len(answers) == len(sizes)
        and any(answer is not None for answer in answers)
        and all(
            answer is None or (type(answer) is int and 0 <= answer < size)
            for answer, size in zip(answers, sizes, strict=True)
        )
    )
