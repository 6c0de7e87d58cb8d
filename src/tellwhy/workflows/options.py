"""The settings that belong to a job, and not to a method."""

from __future__ import annotations  # or inspect.signature would look up a lazy import

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tellwhy.core.errors import require
from tellwhy.core.settings import Settings
from tellwhy.io.schema import serialize_config
from tellwhy.io.tables import Data


@dataclass(frozen=True, kw_only=True)
class Columns(Settings):
    text: str = "text"
    """The column of the text, which fills {text}."""
    label: str = "label"
    """The column of the labels, if there is one. Pass '' to leave it out."""
    group: str | None = None
    """A column whose equal values mark rows that must stay on one side of a split."""


@dataclass(frozen=True, kw_only=True)
class Study(Settings):
    held_out: float = 0.4
    """The share of rows that the probe is not fitted on."""
    shots: int = 0
    """Put this many labelled training rows before each prompt, as examples."""
    use_labels: Literal["never", "orient", "calibrate"] = "never"
    """Let a few training labels set the sign, or the sign, threshold and confidence."""
    few: int = 16
    """How many labels that takes."""
    distractor: bool = False
    """Test whether a random word after each text captures the probe."""
    misleading_prefix: bool = False
    """Test whether examples with wrong answers change the probe's answers."""
    baselines: bool = True
    """Also fit plain CCS, TPC and logistic regression."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("few")
        require(0 < self.held_out < 1, f"--held-out must be between 0 and 1, not {self.held_out}.")
        require(self.shots >= 0, "--shots cannot be negative.")


def job_settings(data: Data, limit: int | None, columns: Columns, **more: Any) -> dict[str, Any]:
    source = str(data) if isinstance(data, str | Path) else None
    named = {"text": columns.text, "label": columns.label, "group": columns.group}
    return {"data": source, "limit": limit, **named} | {
        k: serialize_config(v) for k, v in more.items()
    }
