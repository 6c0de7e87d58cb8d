"""What a sweep is to run: models x datasets x methods x seeds."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from tellwhy import probing
from tellwhy.core.errors import TellwhyError, first_line, require
from tellwhy.core.files import without_split
from tellwhy.core.settings import Settings
from tellwhy.io.tables import ReadOptions
from tellwhy.workflows.entries import Entry, from_file, labelled, own_settings
from tellwhy.workflows.options import Columns


@dataclass(frozen=True, kw_only=True)
class Dataset(Columns, ReadOptions):
    """One source of rows, with how to read it and, for probes, how to ask about it."""

    data: str
    templates: tuple[str, ...] = ()
    answers: tuple[Any, ...] = ()
    stock: str | None = None
    claim: str | None = None
    single: bool = False
    messages: str | None = None
    role: str | None = None
    limit: int | None = None
    test: str | None = None
    spans: str = "spans"
    query: str | None = None
    keep: float | None = None

    @property
    def prompt(self) -> probing.Prompt:
        return probing.choose_prompt(
            self.templates,
            self.answers,
            self.stock,
            self.claim,
            self.single,
            self.messages,
            self.role,
        )


@dataclass(frozen=True, kw_only=True)
class Sweep(Settings):
    datasets: Mapping[str, Dataset]
    methods: Sequence[Any] | Mapping[str, Any] = ("ccs",)
    """Names, classes or configured objects, or a dict by label. The first is the reference."""
    models: tuple[str, ...] = ()
    """Language models for probes, or encoders for rationalizers. By default the usual one."""
    seeds: tuple[int, ...] = (0,)
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Each goes to the methods that have it, or to extraction."""

    def __post_init__(self) -> None:
        require(
            self.datasets and self.methods and self.seeds, "A sweep needs data, methods and seeds."
        )
        require(
            isinstance(self.methods, Iterable) and not isinstance(self.methods, str),
            "methods must be a list, or a dict by label.",
        )
        methods = dict(self.methods) if isinstance(self.methods, Mapping) else tuple(self.methods)
        vars(self)["methods"] = methods
        for name in ("models", "seeds"):
            vars(self)[name] = tuple(dict.fromkeys(getattr(self, name)))
        classes = [entry.kind for entry in self.entries.values()]
        require(
            len({issubclass(method_class, probing.Probe) for method_class in classes}) == 1,
            "Probes and rationalizers take different models. Run a sweep for each family.",
        )
        for label, entry in self.entries.items():
            for name, axis in (("seed", "seeds"), ("encoder", "models")):
                require(
                    name not in entry.settings
                    or getattr(self, axis) in ((), (entry.settings[name],)),
                    f"{label} has its own {name}, and the sweep has {axis}. Leave one out.",
                )
        classes += [probing.Extraction] * self.is_probe_sweep
        for name in self.settings:
            require(
                any(own_settings(method_class, {name: None}) for method_class in classes),
                f"None of the methods {', '.join(self.entries)} has the setting {name!r}.",
            )
        for dataset in self.datasets.values() if self.is_probe_sweep else ():
            require(not (dataset.keep or dataset.test), "keep and test are for rationalizers.")
            _ = dataset.prompt  # a mistake in it shows before any cell runs

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return labelled(self.methods)

    @property
    def is_probe_sweep(self) -> bool:
        return issubclass(next(iter(self.entries.values())).kind, probing.Probe)

    @property
    def extraction(self) -> probing.Extraction:
        return probing.Extraction(**own_settings(probing.Extraction, self.settings))

    def method(self, name: str, model: str | None, dataset: Dataset, seed: int) -> Any:
        chosen = {"encoder": model, "keep": dataset.keep}
        shared = {**self.settings, **{k: v for k, v in chosen.items() if v is not None}}
        return self.entries[name].build(shared, seed)

    @classmethod
    def from_arguments(
        cls,
        data: Sequence[str],
        shared: Mapping[str, Any],
        settings: Mapping[str, Any],
        **axes: Any,
    ) -> Sweep:
        """From sources with `shared` fields, or from a TOML file that these override."""
        if isinstance(axes.get("methods"), list | tuple):
            axes["methods"] = tuple(map(from_file, axes["methods"]))
        if len(data) == 1 and data[0].lower().endswith(".toml"):
            plan = cls.read(data[0], **axes)
            typed = {name: v for name, v in shared.items() if v != getattr(Dataset, name)}
            datasets = {name: replace(dataset, **typed) for name, dataset in plan.datasets.items()}
            return replace(plan, datasets=datasets, settings={**plan.settings, **settings})
        stems = [Path(source).stem for source in data]
        names = stems if len(set(stems)) == len(stems) else data
        datasets = {
            n: Dataset(data=source, **shared) for n, source in zip(names, data, strict=True)
        }
        return cls(datasets=datasets, settings=settings, **axes)

    @classmethod
    def read(cls, path: str | Path, **axes: Any) -> Sweep:
        """From a TOML file, whose paths are relative to its own folder. `axes` replace its own."""
        path = Path(path)

        def located(name: str | None) -> str | None:
            beside = name and Path(without_split(path.parent / name)[0]).exists()
            return str(path.parent / name) if name and beside else name

        try:
            written = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            plan = _with_lists(written)
            if isinstance(written.get("methods"), dict):  # a [methods.LABEL] table for each
                plan["methods"] = {
                    k: {"method": k} | table for k, table in written["methods"].items()
                }
            parsed = {
                name: Dataset(**_with_lists(table))
                for name, table in plan.pop("datasets", {}).items()
            }
            datasets = {
                name: replace(dataset, data=str(located(dataset.data)), test=located(dataset.test))
                for name, dataset in parsed.items()
            }
            plan["models"] = tuple(n if n == "gru" else located(n) for n in plan.get("models", ()))
            methods = plan.get("methods", ())
            tables = [
                *(methods.values() if isinstance(methods, dict) else methods),
                plan.get("settings"),
            ]
            for table, name in product(tables, ("vectors", "encoder")):
                if isinstance(table, dict) and table.get(name) not in (None, "gru"):
                    table[name] = located(table[name])
            return cls(datasets=datasets, **plan | axes)
        except (tomllib.TOMLDecodeError, UnicodeError, TypeError, AttributeError) as error:
            raise TellwhyError(
                f"{path} is not a sweep ({first_line(error)}). It has models, methods, seeds, a "
                "[settings] table and a [datasets.NAME] table for each dataset."
            ) from error


def _with_lists(table: dict[str, Any]) -> dict[str, Any]:
    """One value stands for a list of one."""
    lists = ("models", "methods", "seeds", "templates", "answers", "missing")
    return {
        name: tuple(value if isinstance(value, list) else [value]) if name in lists else value
        for name, value in table.items()
    }
