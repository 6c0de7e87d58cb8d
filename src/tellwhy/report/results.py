"""The results.json of probe, highlight, sweep, steer and tokens, as dataclasses.

Those of `ask` are in `asking/results.py`. A field has a default if format 1 lacks it, or if an
estimator that is saved alone does.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any

from tellwhy.core.checks import Check


@dataclass(frozen=True)
class Scores:
    """Those with a title are shown in tables, in this order."""

    rows: int = 0
    annotated_rows: int = 0
    accuracy: Annotated[float | None, "Accuracy"] = None
    interval: Annotated[list[float] | None, "95% interval"] = None
    balanced_accuracy: Annotated[float | None, "Balanced accuracy"] = None
    macro_f1: Annotated[float | None, "Macro F1"] = None
    calibrated_zero_shot: Annotated[float | None, "Calibrated zero-shot"] = None
    bag_of_words: Annotated[float | None, "Bag of words"] = None
    auroc: Annotated[float | None, "AUROC"] = None
    auroc_interval: Annotated[list[float] | None, "AUROC, 95% interval"] = None
    target_fpr: Annotated[float | None, "Target false-positive rate"] = None
    recall_at_fpr: Annotated[float | None, "Recall at that rate"] = None
    recall_at_fpr_interval: Annotated[list[float] | None, "That recall, 95% interval"] = None
    recall: Annotated[float | None, "Recall at the threshold"] = None
    recall_interval: Annotated[list[float] | None, "Its 95% interval"] = None
    false_positive_rate: Annotated[float | None, "False positives at the threshold"] = None
    false_positive_rate_interval: Annotated[list[float] | None, "Their 95% interval"] = None
    calibration_error: Annotated[float | None, "Calibration error"] = None
    highlight_f1: Annotated[float | None, "Highlight F1"] = None
    random_words_f1: Annotated[float | None, "Highlight F1 of random words"] = None
    every_word_f1: Annotated[float | None, "Highlight F1 of every word"] = None
    highlight_precision: Annotated[float | None, "Highlight precision"] = None
    highlight_recall: Annotated[float | None, "Highlight recall"] = None
    highlight_iou: Annotated[float | None, "Highlight IoU"] = None
    highlight_iou_f1: Annotated[float | None, "Highlight IoU F1"] = None
    highlight_iou_f1_macro: Annotated[float | None, "Highlight IoU F1, macro"] = None
    highlight_auprc: Annotated[float | None, "Highlight AUPRC"] = None
    kept: Annotated[float | None, "Share kept"] = None
    spans_per_text: Annotated[float | None, "Spans a text"] = None
    sufficiency: Annotated[float | None, "Sufficiency"] = None
    comprehensiveness: Annotated[float | None, "Comprehensiveness"] = None
    aopc_sufficiency: Annotated[float | None, "AOPC sufficiency"] = None
    aopc_comprehensiveness: Annotated[float | None, "AOPC comprehensiveness"] = None
    evalx_accuracy: Annotated[float | None, "EVAL-X accuracy"] = None
    evalx_probability: Annotated[float | None, "EVAL-X probability"] = None
    kept_by_class: dict[str, float] = field(default_factory=dict)
    erased_rows: int | None = None
    """How many rows were drawn for sufficiency and comprehensiveness."""
    without_text: int = 0
    agrees_with_probe: float | None = None
    paper_metric: float | None = None


@dataclass(frozen=True)
class Model:
    name: str | None


@dataclass(frozen=True)
class Layer:
    layer: int
    loss: float
    scores: dict[str, Scores] = field(default_factory=dict)
    """By method."""


@dataclass(frozen=True)
class Sign:
    source: list[str]
    start: str | None = None
    anchor_rows: int = 0
    false_positive_rate: float | None = None


@dataclass(frozen=True)
class ProbeRows:
    rows: int
    train: int
    held_out: int
    shortened: int
    labels_used: int
    without_text: int = 0


@dataclass(frozen=True)
class Histogram:
    counts: list[int]
    edges: list[float]


@dataclass(frozen=True)
class Components:
    points: list[list[float]]
    variance: list[float]


@dataclass(frozen=True)
class ProbeResults:
    method: str
    answers: list[Any]
    layer: int
    layers: list[Layer]
    sign: Sign
    constant_loss: float
    reads: str = "answers"
    read: str = "last"
    role: str | None = None
    """Set for transcripts."""
    model: Model | None = None
    data: ProbeRows | None = None
    shares: list[float] = field(default_factory=list)
    """Of the held-out rows."""
    spread: Histogram | None = None
    components: Components | None = None
    scores: dict[str, Scores] = field(default_factory=dict)
    """By method."""
    left_out: dict[str, str] = field(default_factory=dict)
    stress: dict[str, dict[str, Any]] = field(default_factory=dict)
    verdict: str | None = None
    checks: list[Check] = field(default_factory=list)


@dataclass(frozen=True)
class Epoch:
    stage: str
    train: dict[str, float]
    validation: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Shape:
    balanced_accuracy: float
    chance: float


@dataclass(frozen=True)
class Diagnostics:
    shape: Shape | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Seed:
    seed: int
    history: list[Epoch]
    scores: Scores = field(default_factory=Scores)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)


@dataclass(frozen=True)
class TrainingRows:
    rows: int
    used: int
    validation: int
    without_text: int = 0
    test_without_text: int = 0


@dataclass(frozen=True)
class HighlightResults:
    method: str
    keep: float
    """The share of the words that it aims for."""
    classes: list[Any]
    base_model: Model | None
    best_seed: int
    seeds: list[Seed]
    data: TrainingRows | None = None
    scored_on: str = "validation"
    scores: Scores = field(default_factory=Scores)
    """Of the best seed."""
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    mean: Scores = field(default_factory=Scores)
    spread: Scores = field(default_factory=Scores)


@dataclass(frozen=True, kw_only=True)
class Cell(Scores):
    model: str | None
    data: str
    method: str
    seed: int
    verdict: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Mean:
    """A method's cells over the seeds. A difference and its p are against the first method."""

    model: str | None
    data: str
    method: str
    seeds: int | None = None
    accuracy: float | None = None
    accuracy_sd: float | None = None
    accuracy_difference: float | None = None
    accuracy_p: float | None = None
    highlight_f1: float | None = None
    highlight_f1_sd: float | None = None
    highlight_f1_difference: float | None = None
    highlight_f1_p: float | None = None
    kept: float | None = None
    kept_sd: float | None = None


@dataclass(frozen=True)
class Transfer:
    model: str | None
    data: str
    method: str
    seed: int
    target: str
    accuracy: float | None
    layer: int | None = None


@dataclass(frozen=True)
class SweepResults:
    cells: list[Cell]
    transfer: list[Transfer]
    means: list[Mean] = field(default_factory=list)


@dataclass(frozen=True)
class Trial:
    scores: Scores
    strength: float | None = None
    """None if the direction was projected out."""
    change: float | None = None
    shift: float | None = None
    flipped: float | None = None
    random: list[float] = field(default_factory=list)
    beats: int = 0


@dataclass(frozen=True)
class Direction:
    method: str
    model: Model
    layer: int


@dataclass(frozen=True)
class SteerResults(Direction):
    answers: list[Any]
    rows: int
    unsteered: Trial
    steered: list[Trial]


@dataclass(frozen=True)
class ScoredText:
    tokens: list[str]
    probabilities: list[float | None]
    given: int


@dataclass(frozen=True)
class TokensResults(Direction):
    colours: list[Any]
    texts: list[ScoredText]
