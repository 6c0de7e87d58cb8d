"""A verdict, and the checks that it rests on."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

Status = Literal["pass", "pending", "doubt", "fail"]
"""A check is pending if it would pass by its estimate, but the sample is too small to be sure."""
RELIABLE, DOUBTFUL, NOTHING_FOUND = "reliable", "doubtful", "nothing found"
UNVERIFIED = "unverified"
"""Of a run of `ask` whose checks all passed, but which no audit has measured."""


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    value: float | None
    reason: str


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...]
    needs_audit: bool = False
    """If True, passing every check gives `UNVERIFIED` instead of `RELIABLE`."""

    @property
    def level(self) -> str:
        statuses = {check.status for check in self.checks}
        if "fail" in statuses:
            return NOTHING_FOUND
        if "doubt" in statuses:
            return DOUBTFUL
        return UNVERIFIED if self.needs_audit or "pending" in statuses else RELIABLE

    @property
    def reasons(self) -> list[str]:
        """What is wrong, worst first, or else what passed."""
        worst_first = sorted(self.checks, key=lambda check: -get_args(Status).index(check.status))
        problems = [check for check in worst_first if check.status != "pass"]
        return [check.reason for check in problems or worst_first]

    def results(self) -> dict[str, Any]:
        return {"verdict": self.level, "reasons": self.reasons, "checks": self.checks}
