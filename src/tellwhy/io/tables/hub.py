"""Hugging Face datasets: on the Hub, saved in a directory, or already loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tellwhy.core.errors import TellwhyError, one_line
from tellwhy.core.extras import require_extra
from tellwhy.core.hub import limit_hub_timeouts
from tellwhy.core.splits import sample
from tellwhy.io.cache import load_or_compute
from tellwhy.io.tables.options import Chunks, ReadOptions
from tellwhy.io.tables.records import from_arrow


def is_saved_dataset(directory: Path) -> bool:
    return any((directory / name).exists() for name in ("dataset_dict.json", "state.json"))


def load_dataset(name: str, options: ReadOptions) -> Any:
    with _explain_load_errors(name, options) as split:
        import datasets
        import huggingface_hub

        if is_saved_dataset(Path(name)):
            stored = datasets.load_from_disk(name)
            return stored[split] if isinstance(stored, dict) else stored
        if "/" not in name:  # datasets takes only owner/name. The owner is kept for offline use
            name = load_or_compute(["dataset", name], lambda: huggingface_hub.dataset_info(name).id)
        return datasets.load_dataset(name, options.subset, split=split)


def read_dataset(dataset: Any, chunk_size: int, limit: int | None, seed: int) -> Chunks:
    if limit is not None and hasattr(dataset, "select"):  # a streaming dataset cannot
        dataset = dataset.select(sample(len(dataset), limit, seed))
    features = dataset.features or {}
    names = {name: feature.names for name, feature in features.items() if hasattr(feature, "names")}
    return (from_arrow(batch, names) for batch in dataset.with_format("arrow").iter(chunk_size))


def find_split_files(directory: Path, options: ReadOptions) -> set[Path]:
    """The files of one split of a directory that is laid out as a dataset."""
    with _explain_load_errors(str(directory), options) as split:
        import datasets

        files = datasets.load_dataset_builder(str(directory), options.subset).config.data_files
        return {Path(file).resolve() for file in files[split]}


@contextmanager
def _explain_load_errors(name: str, options: ReadOptions) -> Iterator[str]:
    require_extra("datasets", f"{name!r} is not a file. Reading it as a Hugging Face dataset")
    limit_hub_timeouts()
    split = options.split or "train"
    try:
        yield split
    except Exception as error:  # the Hub's client and datasets raise many kinds
        raise TellwhyError(
            f"{name!r} is not a file, and its split {split!r} did not load as a Hugging Face "
            f"dataset ({one_line(error)}). Check the path or name, --split and --subset."
        ) from error
