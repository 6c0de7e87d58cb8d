"""The user's labels as class indices. `Positive` is `positive`, `1.0` is `1`, and -1 is none."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.limits import MAX_CLASSES
from tellwhy.core.progress import note

MISSING = -1
_TRUE_WORDS = {"yes", "true", "correct", "right", "entailment"}
_FALSE_WORDS = {"no", "false", "incorrect", "wrong", "untrue", "contradiction", "not_entailment"}
_POSITIVE, _NEGATIVE = {"positive", "pos", "good"}, {"negative", "neg", "bad"}
_NEGATION = re.compile(r"(not|no|non)[ _-]")
_POSITIONAL = re.compile(r".*\{[^{}]+\}.*|[a-z]")  # a column's name, or the letter of a choice
_JSON_SINGLETON = re.compile(r'\[\s*("[^"\\]*")?\s*\]')
_INTEGER = re.compile(r"[+-]?(0|[1-9]\d*)([.,]0{1,2})?")


def normalize_label(label: Any) -> str:
    """What two spellings of one label have in common; empty for no label."""
    require(
        pd.api.types.is_scalar(label),
        f"A label must be one string or number, not {str(label)[:40]}. Check --label.",
    )
    if pd.isna(label):
        return ""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).split()).casefold()
    text = text.removesuffix(".") or text
    return str(int(re.split("[.,]", text)[0])) if _INTEGER.fullmatch(text) else text


def parse_boolean_label(label: Any) -> bool | None:
    """Whether it is a word for yes or a word for no, if it is either."""
    key = normalize_label(label)
    return key in _TRUE_WORDS if key in _TRUE_WORDS | _FALSE_WORDS else None


def encode(labels: Iterable[Any]) -> tuple[list[Any], np.ndarray]:
    """The sorted classes, each in its commonest spelling, and each row's index among them."""
    values = as_labels(labels)
    keys = [normalize_label(value) for value in values]
    spellings: dict[str, Counter[Any]] = {}
    for name, value in zip(keys, values, strict=True):
        if name:
            spelling = value.strip() if isinstance(value, str) else value
            spellings.setdefault(name, Counter())[spelling] += 1
    require(
        len(spellings) <= MAX_CLASSES,
        f"The labels have {len(spellings):,} different values, and the limit is "
        f"{MAX_CLASSES:,} classes. Check that --label names the right column.",
    )
    all_integers = all(_INTEGER.fullmatch(name) for name in spellings)
    names = sorted(spellings, key=int) if all_integers else sorted(spellings)
    if all_integers and any(set(spellings[name]) != {name} for name in names):
        classes: list[Any] = [int(name) for name in names]
    else:
        classes = [max(spellings[name].items(), key=_rank_spelling)[0] for name in names]
    index = {name: position for position, name in enumerate(names)}
    return classes, np.array([index.get(name, MISSING) for name in keys], dtype=np.int64)


def match(labels: Iterable[Any], classes: Sequence[Any], *, by_index: bool = False) -> np.ndarray:
    """Each label's index in `classes`, by its text or the name that its dataset gives it.

    With `by_index` the classes are answers, which a number may stand for if it has one meaning.
    """
    values = as_labels(labels)
    keys = [normalize_label(value) for value in values]
    index = {normalize_label(name): position for position, name in enumerate(classes)}
    label_keys, names = set(keys) - {""}, class_names(labels)
    if (
        by_index
        and len(classes) == 2
        and {parse_boolean_label(name) for name in classes} == {True, False}
    ):
        meanings = [parse_boolean_label(name) for name in classes]
        index |= {word: meanings.index(word in _TRUE_WORDS) for word in _TRUE_WORDS | _FALSE_WORDS}
    numbers = {str(number): number for number in range(max(len(names), len(classes)))}
    numbers |= {"false": 0, "true": 1} if len(numbers) == 2 else {}
    unmatched_labels = (
        label_keys if names and label_keys <= set(numbers) else label_keys - set(index)
    )
    if label_keys <= set(numbers) and (
        class_indices := _match_class_names(names, index, len(classes), by_index)
    ):
        index = {name: class_indices[n] for name, n in numbers.items() if n < len(class_indices)}
        _note_mapping(label_keys, index, classes)
    elif by_index and unmatched_labels and unmatched_labels <= set(numbers):
        _require_unambiguous_indices(classes, names)
        index = {name: number for name, number in index.items() if not _INTEGER.fullmatch(name)}
        index |= {name: number for name, number in numbers.items() if number < len(classes)}
        _note_mapping(label_keys & set(numbers), index, classes)
    if unknown := label_keys - set(index):
        row = keys.index(min(unknown - set(numbers) or unknown))
        known = ", ".join(repr(name) for name in classes[:20])
        raise TellwhyError(
            f"The label {str(values[row])[:60]!r} is not one of the answers ({known}) or an index "
            "of one. Use the labels as answers, or pass --label '' to leave them out."
            if by_index
            else f"The label {str(values[row])[:60]!r} was not seen in training, where the classes "
            f"were {known}. Add rows of that class to the training data, or remove them here."
        )
    return np.array([index.get(name, MISSING) for name in keys], dtype=np.int64)


def class_names(labels: Any) -> list[str]:
    """What 0, 1 and so on stand for. A Hugging Face dataset keeps that beside its numbers."""
    by_column = getattr(labels, "attrs", {}).get("class_names")
    names = by_column.get(labels.name, []) if by_column else []
    return (
        []
        if all(normalize_label(name) == str(number) for number, name in enumerate(names))
        else names
    )


def as_labels(labels: Any) -> list[Any]:
    """Plain values. A list of one, as annotation tools export a label, is that label."""
    values = list(map(_unwrap_label, labels.tolist() if hasattr(labels, "tolist") else labels))
    if class_names(labels):
        return [None if normalize_label(value) == "-1" else value for value in values]
    return values


def with_names(labels: Any) -> list[Any]:
    """The labels, with each number that has a name replaced by that name."""
    names = {str(number): name for number, name in enumerate(class_names(labels))}
    return [names.get(normalize_label(value), value) for value in as_labels(labels)]


def decode_labels(indices: Iterable[int], classes: Sequence[Any]) -> list[Any]:
    """Undoes `match`."""
    return [None if index == MISSING else classes[index] for index in indices]


def as_array(classes: Sequence[Any]) -> np.ndarray:
    """NumPy would turn a number among strings into a string."""
    return np.array(classes, dtype=None if len({type(name) for name in classes}) == 1 else object)


def _unwrap_label(value: Any) -> Any:
    if isinstance(value, str):
        value = json.loads(value, strict=False) if _JSON_SINGLETON.fullmatch(value) else value
    elif isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return next(iter(value), None) if isinstance(value, list | tuple) and len(value) < 2 else value


def _match_class_names(
    names: Sequence[str], index: dict[str, int], count: int, allow_prefixes: bool
) -> list[int]:
    """The class of each name, or nothing if that is unclear.

    `allow_prefixes` lets a name be the start of a one-word class, and pairs the last two left over.
    """
    class_indices = []
    for name in map(normalize_label, names):
        prefixed = {n for word, n in index.items() if word.isalpha() and word.startswith(name)}
        is_abbreviation = allow_prefixes and len(name) > 2 and len(prefixed) == 1
        class_indices.append(index.get(name, prefixed.pop() if is_abbreviation else MISSING))
    unmatched = set(range(count)) - set(class_indices)
    if (
        allow_prefixes
        and len(names) == count
        and class_indices.count(MISSING) == len(unmatched) == 1
    ):
        class_indices[class_indices.index(MISSING)] = unmatched.pop()
    return [] if MISSING in class_indices else class_indices


def _get_polarity(name: Any) -> int:
    """1 for a word such as yes or positive, -1 for its opposite or a negation, and else 0."""
    if normalize_label(name) in _FALSE_WORDS | _NEGATIVE or _NEGATION.match(normalize_label(name)):
        return -1
    return int(normalize_label(name) in _TRUE_WORDS | _POSITIVE)


def _require_unambiguous_indices(answers: Sequence[Any], names: Sequence[str]) -> None:
    """Of two labels, 1 may mean "the second answer" or "yes". Both readings must agree."""
    keys = [normalize_label(answer) for answer in answers]
    if all(_POSITIONAL.fullmatch(name) or _INTEGER.fullmatch(name) for name in keys):
        return
    if len(answers) == 2:
        pairs = (answers, names) if names else (answers,)
        is_unambiguous = all(
            len(pair) == 2 and _get_polarity(pair[0]) < _get_polarity(pair[1]) for pair in pairs
        )
    else:
        polarities = [name in _POSITIVE for name in keys if name in _POSITIVE | _NEGATIVE]
        is_unambiguous = not names and polarities == sorted(polarities)
    require(
        is_unambiguous,
        f"The labels are numbers{f' for {list(names)[:20]}' * bool(names)}, and it is not clear "
        f"which of the answers {list(answers)[:20]} each stands for. List the answers for 0, 1 and "
        "so on, in that order, after --label-names (in Python, replace the numbers with answers).",
    )


def _note_mapping(labels: set[str], index: dict[str, int], classes: Sequence[Any]) -> None:
    known = sorted(labels & set(index), key=lambda name: (len(name), name))[:20]
    if any(normalize_label(classes[index[name]]) != name for name in known):
        note(f"Labels: {', '.join(f'{name} is {classes[index[name]]!r}' for name in known)}.")


def _rank_spelling(spelling: tuple[Any, int]) -> tuple[int, str]:
    return spelling[1], str(spelling[0])
