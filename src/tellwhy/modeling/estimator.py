"""What probes and rationalizers share: frozen settings, learned attributes, saving and loading."""

from dataclasses import FrozenInstanceError, dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from safetensors.torch import load_file, save
from torch import Tensor

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.files import jsonable
from tellwhy.core.settings import Settings
from tellwhy.io.runs import Run, damaged, open_run_writer
from tellwhy.io.schema import deserialize_config, serialize_config


class NotFittedError(TellwhyError, AttributeError):
    pass


@dataclass(frozen=True, kw_only=True)
class Estimator(Settings):
    """Settings are frozen fields. What `fit` learns is in attributes that end in `_`.

    It is a scikit-learn classifier without inheriting from one, whose import takes a second.
    """

    name: ClassVar[str]
    """The value of `--method`."""
    role: ClassVar[str]
    """Its key in a run directory: "probe" or "highlighter"."""
    kind: ClassVar[str]
    """The kind of run that it makes alone: "probe" or "highlight"."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # sklearn's Pipeline assigns `_parent_callback_ctx` to each step, and the manual has users
        # declare subclasses with `frozen=True`, which generates a new `__setattr__` for each.
        cls.__setattr__, cls.__delattr__ = _set_private, _delete_private  # type: ignore[method-assign, assignment]
        return super().__new__(cls)

    def evaluate(self, rows: Any, labels: Any, /) -> dict[str, Any]:
        raise NotImplementedError

    def score(self, rows: Any, labels: Any) -> float:
        """The accuracy on the rows that have a label."""
        scores = self.evaluate(rows, labels)
        require("accuracy" in scores, "None of these rows has both a label and an answer.")
        return scores["accuracy"]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.init}

    def set_params(self, **settings: Any) -> Self:
        """In place, as a Pipeline expects. What was learned under the old settings is dropped."""
        unknown = sorted(set(settings) - set(self.get_params()))
        require(not unknown, f"{unknown} are not among the settings {list(self.get_params())}.")
        if settings:
            changed = vars(replace(self, **settings))
            vars(self).clear()
            vars(self).update(changed)
        return self

    def __sklearn_clone__(self) -> Self:
        return replace(self)

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=False), classifier_tags=ClassifierTags())

    def set_fitted_attributes(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            raise NotFittedError(f"This {type(self).__name__} has no {name}. Call fit first.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def state_dict(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """All that was learned, as JSON and tensors."""
        raise NotImplementedError

    def load_state_dict(self, learned: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """Undoes `state_dict`."""
        raise NotImplementedError

    def summary(self) -> dict[str, Any]:
        """What `save` puts in results.json."""
        return {"method": self.name}

    def write(self, path: Path) -> dict[str, Any]:
        learned, tensors = self.state_dict()
        # Copies, because safetensors refuses tensors that share memory.
        copies = {
            name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()
        }
        path.write_bytes(save(copies))
        return {"settings": serialize_config(self), "learned": jsonable(learned)}

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Writes a run directory that `tellwhy.load` and `tellwhy predict` open."""
        from tellwhy.report import write_report  # the one import of a higher layer

        with open_run_writer(folder, overwrite, write_report=write_report) as run_writer:
            run_writer.finish(self.kind, {self.role: self}, self.summary())


def _set_private(estimator: Estimator, name: str, value: Any) -> None:
    if not name.startswith("_"):
        raise FrozenInstanceError(f"cannot assign to {name!r}. Use set_params.")
    vars(estimator)[name] = value


def _delete_private(estimator: Estimator, name: str) -> None:
    if not name.startswith("_"):
        raise FrozenInstanceError(f"cannot delete {name!r}")
    object.__delattr__(estimator, name)


def load_part(run: Run, role: str) -> Any:
    """The fitted estimator of that role. Its family's package must have been imported."""
    require(
        role in run.manifest["parts"], f"{run.directory} holds no model. Give one of its cells."
    )
    part = run.manifest["parts"][role]
    tensors = load_file(run.directory / f"{role}.safetensors")
    # Format 1 has no digest of run.json, so it may hold anything. Its results.json has one.
    try:
        estimator, classes = deserialize_config(part["settings"]), part["learned"]["classes_"]
        unknown = not isinstance(estimator, Estimator) and part["settings"]["type"]
        require(not unknown, f"{run.directory} holds a method that is not known.")
        estimator.load_state_dict(part["learned"], tensors)
    except (LookupError, TypeError, AttributeError) as error:
        raise TellwhyError(damaged(run.directory)) from error
    if run.manifest["format"] == 1:
        results = run.results
        require(classes == results.get("answers", results.get("classes")), damaged(run.directory))
    return estimator
