"""What every method has: the settings that all share, `fit`, and saving."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import progress
from tellwhy.core.errors import require
from tellwhy.highlighting.encoders.base import Encoder, Runtime
from tellwhy.highlighting.evalx import EvalX
from tellwhy.highlighting.fitted import ExplainerMixin, Highlighter, Texts, parse_queries
from tellwhy.highlighting.labelled import TrainingSet, gold_marks, gold_spans, parse_texts
from tellwhy.io.schema import deserialize_config, serialize_config
from tellwhy.modeling.devices import pick_device
from tellwhy.modeling.estimator import Estimator
from tellwhy.modeling.tokens import count_and_example

DEFAULT_ENCODER = "intfloat/e5-small-v2"
Epoch = dict[str, Any]
StateDict = tuple[dict[str, Any], dict[str, Tensor]]
_RECORDED = ("classes_", "history_", "best_epoch_")


class Trained(NamedTuple):
    highlighter: Highlighter
    history: list[Epoch]
    best: Epoch


@dataclass(frozen=True, kw_only=True)
class Rationalizer(ExplainerMixin, Estimator):
    """A classifier that selects some words of a text, and predicts from those alone.

    `fit` sets `classes_`, `highlighter_` (all that predicts), `recipe_` (the settings with the
    blanks filled in), `history_` (one entry an epoch), `best_epoch_` (the entry that was kept)
    and `validation_rows_`.
    """

    role: ClassVar[str] = "highlighter"
    kind: ClassVar[str] = "highlight"

    keep: float = 0.15
    """The share of words to highlight, over the whole corpus."""
    encoder: str | Encoder | None = None
    """A Hugging Face name or directory, or gru. By default e5-small-v2, and gru for the paper."""
    epochs: int | None = None
    """The most epochs of the method itself, after any warm start."""
    batch_size: int | None = None
    """Texts in a step, over all processes. By default 8 to 64, by the size of the data."""
    learning_rate: float | None = None
    """Adam's learning rate."""
    smoothing: float = 1.0
    """How far a word's evidence spreads to its neighbours. 0 for not at all."""
    validation: float = 0.1
    """The share of rows held out to choose the epoch and the threshold."""
    seed: int = 0
    """Decides the first weights and every draw, but not the validation split."""
    device: str = "auto"
    """Where to train, such as cpu or cuda:1."""
    trust_remote_code: bool = False
    """Whether an encoder may run code from its repository."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("keep", "validation"):
            value = getattr(self, name)
            require(0 < value < 1, f"{name} must be a share above 0 and under 1, not {value}.")
        self.require_positive("batch_size", "learning_rate")
        self.require_not_negative("epochs", "seed", "smoothing")

    def require_not_negative(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            require(value is None or 0 <= value < np.inf, f"{name} must be 0 or more, not {value}.")

    def resolve(self, rows: int) -> Any:
        """The recipe for that many training rows. Its `encoder` is an object."""
        raise NotImplementedError

    def train(self, data: TrainingSet, checkpoints: Path | None) -> Trained:
        """Runs on a copy of the settings, and sets its `recipe_`."""
        raise NotImplementedError

    def stored(self) -> StateDict:
        """What `highlighter_` predicts with. Its "lexicon" names any "base_model"."""
        raise NotImplementedError

    def restore(self, stored: StateDict, runtime: Runtime) -> Highlighter:
        """Undoes `stored`."""
        raise NotImplementedError

    def requires_spans(self) -> bool:
        return False

    def get_selection_score(self) -> tuple[bool, float]:
        """Higher is better, among fits with other seeds."""
        return score_epoch(self.best_epoch_, "loss")

    def fit(
        self,
        texts: Iterable[str],
        labels: Any,
        *,
        queries: Texts | None = None,
        spans: Iterable[Any] | None = None,
        groups: Iterable[Any] | None = None,
        classes: Sequence[Any] | None = None,
        checkpoints: str | Path | None = None,
    ) -> Self:
        """Labels are classes, or probabilities [row, class] whose columns `classes` names.

        Rows without a label, or without words that the encoder can read, are left out. Rows with
        one text or group stay on one side of the validation split. The predictor always sees a
        text's query. With `checkpoints`, a broken fit of a word-level method goes on.
        """
        working = copy.copy(self)  # a failed fit leaves this model as it was
        data = working.build_training_set(texts, labels, queries, spans, groups, classes)
        with torch.enable_grad():
            trained = working.train(data, None if checkpoints is None else Path(checkpoints))
        for collapse in trained.best["collapses"]:
            progress.warn(f"With seed {self.seed}, {collapse}.")
        rows = data.split(self.validation)[0]
        evalx = EvalX.fit([data.texts[n] for n in rows], data.targets[rows], classes=data.classes)
        self._clear_fitted_attributes()
        self.set_fitted_attributes(**vars(working))
        self.set_fitted_attributes(highlighter_=trained.highlighter, evalx_=evalx)
        self.set_fitted_attributes(history_=trained.history, best_epoch_=trained.best)
        return self

    def build_training_set(
        self,
        texts: Iterable[str],
        labels: Any,
        queries: Texts | None = None,
        spans: Iterable[Any] | None = None,
        groups: Iterable[Any] | None = None,
        classes: Sequence[Any] | None = None,
    ) -> TrainingSet:
        """The rows to train on. What was learned before is dropped."""
        self._clear_fitted_attributes()
        text_list = parse_texts(texts)
        data = TrainingSet.from_labels(self._blank_unreadable(text_list), labels, classes, groups)
        if queries is not None:
            query_list = parse_queries(text_list, queries)
            data = replace(data, queries=[query_list[row] for row in data.rows])
        if self.requires_spans():
            marked = gold_spans([None] * len(text_list) if spans is None else spans, text_list)
            row_spans = [marked[row] for row in data.rows]
            require(
                any(row_spans), "Highlight supervision needs gold spans. Give some, or turn it off."
            )
            data = replace(data, gold=gold_marks(data.texts, row_spans))
        validation = data.split(self.validation)[1]
        self.set_fitted_attributes(classes_=data.classes, validation_rows_=data.rows[validation])
        return data

    def find_unreadable_texts(self, texts: list[str]) -> np.ndarray:
        """Before training: which texts are of no use, though they are not blank."""
        runtime = Runtime(torch.device("cpu"), False, self.trust_remote_code)
        return self.resolve(len(texts)).encoder.find_unreadable_texts(texts, runtime)

    def get_highlighter(self) -> Highlighter:
        return (self.use() if "stored_" in vars(self) else self).highlighter_

    def use(
        self, model: str | None = None, device: str = "auto", trust_remote_code: bool = False
    ) -> Self:
        """Says where to run, and where the base model is if it has moved."""
        runtime = Runtime(pick_device(device), False, trust_remote_code, model)
        self.set_fitted_attributes(highlighter_=self.restore(self.state_dict(), runtime))
        vars(self).pop("stored_", None)
        return self

    def state_dict(self) -> StateDict:
        if "stored_" in vars(self):
            return self.stored_
        recorded = {name: getattr(self, name) for name in _RECORDED}
        learned, tensors = self.stored()
        evalx = {"evalx": torch.from_numpy(self.evalx_.weights)} if self.evalx_ else {}
        return {"recipe": serialize_config(self.recipe_), **learned, **recorded}, tensors | evalx

    def load_state_dict(self, learned: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """The base model is opened by `use`, or else by the first prediction."""
        self.set_fitted_attributes(**{name: learned[name] for name in _RECORDED})
        evalx = EvalX(self.classes_, tensors["evalx"].numpy()) if "evalx" in tensors else None
        self.set_fitted_attributes(
            recipe_=deserialize_config(learned["recipe"]), stored_=(learned, tensors), evalx_=evalx
        )

    def summary(self) -> dict[str, Any]:
        """What results.json holds of a model that is saved alone."""
        seed = {"seed": self.seed, "best_epoch": self.best_epoch_, "history": self.history_}
        return {
            "method": self.name,
            "keep": self.keep,
            "classes": self.classes_,
            "recipe": serialize_config(self.recipe_),
            "base_model": self.state_dict()[0]["lexicon"].get("base_model"),
            "best_seed": self.seed,
            "seeds": [seed],
        }

    def _clear_fitted_attributes(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            del vars(self)[name]

    def _blank_unreadable(self, texts: list[str]) -> list[str]:
        if (is_unreadable := self.find_unreadable_texts(texts)).any():
            message = self.resolve(len(texts)).encoder.format_unreadable_error(
                count_and_example(texts, is_unreadable)
            )
            require(2 * is_unreadable.sum() <= sum(bool(text.strip()) for text in texts), message)
            progress.warn(f"{message} Those rows are left out of training.")
        return ["" if gone else text for text, gone in zip(texts, is_unreadable, strict=True)]


def get_default_batch_size(rows: int) -> int:
    return min(64, max(8, rows // 100))


def score_epoch(epoch: Epoch, best_by: str) -> tuple[bool, float]:
    """Higher is better. A collapsed mask loses to any other, whatever its score."""
    scores = epoch["validation"]
    # Outside training a threshold sets the share of words, so the sparsity term is only noise.
    loss = scores.get("loss", scores["cross_entropy"]) - scores.get("sparsity", 0)
    return not epoch["collapses"], scores["accuracy"] if best_by == "accuracy" else -loss
