"""A codebook: questions and their answers, with definitions, exclusions and examples, in TOML.

    [[questions]]
    name = "refund"                          # required if there are several questions
    text = "Is the customer asking for a refund?"
    wordings = ["Do they want money back?"]  # alternatives, ranked on the examples
    definition = "Only the customer's own request counts."

    [questions.answers.yes]                  # or: answers = ["late", "damaged", "other"]
    definition = "They ask for money back."
    exclusions = ["asking what the refund policy is"]
    examples = ["Please return my payment."]

The answers default to no and yes. Without `answers`, a question's own `definition`, `exclusions`
and `examples` are those of yes.
"""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.files import write_atomically
from tellwhy.core.labels import normalize_label
from tellwhy.core.limits import MAX_ANSWERS

_ANSWER_KEYS = ("definition", "exclusions", "examples")
_QUESTION_KEYS = ("name", "text", "wordings", "answers", *_ANSWER_KEYS)


@dataclass(frozen=True)
class CodebookAnswer:
    name: str
    definition: str = ""
    exclusions: tuple[str, ...] = ()
    """Descriptions of what does not count as this answer."""
    examples: tuple[str, ...] = ()
    """Texts that have this answer."""


@dataclass(frozen=True)
class CodebookQuestion:
    text: str
    answers: tuple[CodebookAnswer, ...] = (CodebookAnswer("no"), CodebookAnswer("yes"))
    name: str = ""
    """With several questions, the prefix of this one's output columns."""
    definition: str = ""
    """Guidance that applies to every answer."""
    exclusions: tuple[str, ...] = ()
    wordings: tuple[str, ...] = ()
    """Alternatives to `text`."""


@dataclass(frozen=True)
class Codebook:
    questions: tuple[CodebookQuestion, ...]

    @classmethod
    def load(cls, path: str | Path) -> Codebook:
        try:
            content = Path(path).expanduser().read_bytes()
            encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
            return cls.from_dict(tomllib.loads(content.decode(encoding)))
        except OSError as error:
            raise TellwhyError(f"Cannot read the codebook {path}: {error.strerror}.") from error
        except UnicodeError as error:
            raise TellwhyError(f"The codebook {path} is not UTF-8. Save it as UTF-8.") from error
        except tomllib.TOMLDecodeError as error:
            raise TellwhyError(f"The codebook {path} is not valid TOML: {error}.") from error
        except TellwhyError as error:
            raise TellwhyError(f"In the codebook {path}: {error}") from None

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Codebook:
        """From the parsed TOML document."""
        tables = document.get("questions")
        require(tables and isinstance(tables, list), "Start each question with [[questions]].")
        _check_keys(document, ("questions",), "The top level")
        questions = tuple(
            _parse_question(table, f"Question {number}")
            for number, table in enumerate(tables or (), 1)
        )
        require(
            len(questions) == 1 or _are_distinct([question.name for question in questions]),
            "With several questions, give each a different 'name', such as name = \"refund\".",
        )
        return cls(questions)

    def to_dict(self) -> dict[str, Any]:
        """The inverse of `from_dict`, without empty values."""
        return {"questions": [_serialize_question(question) for question in self.questions]}

    def save(self, path: str | Path) -> None:
        with write_atomically(Path(path)) as temporary_path:
            temporary_path.write_text(tomlkit.dumps(self.to_dict()), "utf-8", errors="replace")


def _parse_question(table: Any, location: str) -> CodebookQuestion:
    _check_keys(table, _QUESTION_KEYS, location)
    text = _get_string(table, "text", location)
    require(text, f"{location} has no 'text'. Add text = \"Is this ...?\".")
    if "answers" not in table:
        own_keys = {key: table[key] for key in _ANSWER_KEYS if key in table}
        table = {key: table[key] for key in table if key not in own_keys}
        table["answers"] = {"yes": own_keys}
    require(
        "examples" not in table,
        f"{location} has both 'answers' and 'examples'. Move each example under its answer.",
    )
    return CodebookQuestion(
        text,
        _parse_answers(table["answers"], location),
        _get_string(table, "name", location),
        _get_string(table, "definition", location),
        _get_strings(table, "exclusions", location),
        _get_strings(table, "wordings", location),
    )


def _parse_answers(tables: Any, location: str) -> tuple[CodebookAnswer, ...]:
    if isinstance(tables, list) and all(isinstance(name, str | int) for name in tables):
        entries: list[tuple[str, Any]] = [(str(name), {}) for name in tables]
    else:
        require(
            isinstance(tables, Mapping),
            f"{location}: 'answers' must be a list of names, or a [questions.answers.NAME] table "
            "for each answer.",
        )
        if set(tables) <= {"no", "yes"}:
            tables = {"no": {}, "yes": {}} | dict(tables)
        entries = list(tables.items())
    require(
        2 <= len(entries) <= MAX_ANSWERS and _are_distinct([name for name, _ in entries]),
        f"{location} needs from 2 to {MAX_ANSWERS} answers whose names differ in more than case.",
    )
    answers = []
    for name, value in entries:
        table = {"definition": value} if isinstance(value, str) else value
        answer_location = f"{location}, answer {name!r}"
        _check_keys(table, _ANSWER_KEYS, answer_location)
        answers.append(
            CodebookAnswer(
                name.strip(),
                _get_string(table, "definition", answer_location),
                _get_strings(table, "exclusions", answer_location),
                _get_strings(table, "examples", answer_location),
            )
        )
    return tuple(answers)


def _serialize_question(question: CodebookQuestion) -> dict[str, Any]:
    def select_values(source: Any, keys: Sequence[str]) -> dict[str, Any]:
        values = {key: getattr(source, key) for key in keys}
        return {k: list(v) if isinstance(v, tuple) else v for k, v in values.items() if v}

    answers = {answer.name: select_values(answer, _ANSWER_KEYS) for answer in question.answers}
    keys = ("name", "text", "wordings", "definition", "exclusions")
    return select_values(question, keys) | {"answers": answers}


def _check_keys(table: Any, allowed_keys: Sequence[str], location: str) -> None:
    require(isinstance(table, Mapping), f"{location} must be a table, not {table!r:.60}.")
    for key in table:
        require(
            key in allowed_keys,
            f"{location} has the unknown key {key!r}. Its keys are {', '.join(allowed_keys)}.",
        )


def _get_string(table: Mapping[str, Any], key: str, location: str) -> str:
    value = table.get(key, "")
    require(isinstance(value, str), f"{location}: {key!r} must be a string, not {value!r:.60}.")
    return value.strip()


def _get_strings(table: Mapping[str, Any], key: str, location: str) -> tuple[str, ...]:
    value = table.get(key, [])
    values = [value] if isinstance(value, str) else value
    require(
        isinstance(values, list | tuple) and all(isinstance(item, str) for item in values),
        f"{location}: {key!r} must be a list of strings, not {value!r:.60}.",
    )
    return tuple(filter(None, (item.strip() for item in values)))


def _are_distinct(names: Sequence[str]) -> bool:
    return len({normalize_label(name) for name in names} - {""}) == len(names)
