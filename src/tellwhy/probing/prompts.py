"""Templates, and the statements that they make of a table's rows."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from tellwhy.core.errors import require
from tellwhy.core.labels import parse_boolean_label
from tellwhy.core.limits import MAX_ANSWERS
from tellwhy.core.settings import Settings
from tellwhy.io import tables

Row = Mapping[str, str]
_FIELD = re.compile(r"(\{\{|\}\}|\\n|\{[^{}\n]+\})")
_LITERALS = {"{{": "{", "}}": "}", "\\n": "\n"}


class Statement(NamedTuple):
    """A template completed with one answer, in three parts."""

    before: str
    answer: str
    after: str


@dataclass(frozen=True, init=False)
class Prompt(Settings):
    """One or more templates that name columns and `{answer}`, and the answers that complete them.

    `wordings` gives each template its own words for the answers, and `prefixes` a text that goes
    before it. `claim` names a column that holds a statement, if the templates ask whether that is
    true. Obvious truths and falsehoods in its place then show a probe what to look for. Without
    `contrast`, the templates have no `{answer}`: each is one statement, read at its last token,
    and the two answers only name the classes.
    """

    templates: tuple[str, ...]
    answers: tuple[Any, ...]
    wordings: tuple[tuple[str, ...], ...]
    prefixes: tuple[str, ...]
    claim: str | None
    contrast: bool

    def __init__(
        self,
        templates: str | Sequence[str],
        answers: Sequence[Any],
        wordings: Sequence[Sequence[str]] | None = None,
        prefixes: Sequence[str] | None = None,
        claim: str | None = None,
        contrast: bool = True,
    ) -> None:
        templates = (templates,) if isinstance(templates, str) else tuple(templates)
        require(not isinstance(answers, str), "Give the answers as a list, such as ['no', 'yes'].")
        vars(self).update(
            templates=templates,
            answers=tuple(answers),
            wordings=tuple(tuple(map(str, w)) for w in wordings or [answers] * len(templates)),
            prefixes=tuple(prefixes or [""] * len(templates)),
            claim=claim,
            contrast=contrast,
        )
        self._validate()

    def _validate(self) -> None:
        require(self.templates, "Give at least one --template, or a --stock.")
        require(
            2 <= len(self.answers) <= MAX_ANSWERS,
            f"Give from 2 to {MAX_ANSWERS} --answers, not {len(self.answers)}.",
        )
        require(
            len(self.wordings) == len(self.prefixes) == len(self.templates),
            "There must be one wording and one prefix for each template.",
        )
        require(
            self.contrast or (len(self.answers) == 2 and not self.answer_columns),
            "Single statements have two classes. Name them with --answers, as false true does.",
        )
        for template, words in zip(self.templates, self.wordings, strict=True):
            require(
                ("answer" in _fields(template)) == self.contrast,
                f"The template {template!r} has no {{answer}}, so every answer would give the "
                "same text. End it with: Answer: {answer} (or pass --single to probe it alone)."
                if self.contrast
                else f"A single statement has no answer. Take {{answer}} out of {template!r}.",
            )
            require(
                len({word.strip() for word in words} - {""}) == len(words) == len(self.answers),
                f"The answers {list(words)} must be {len(self.answers)} different texts.",
            )
            require(
                set(_fields(template)) - {"answer"} or self.answer_columns,
                f"The template {template!r} names no column, so every row would give the same "
                "text. Add one, such as {text}.",
            )
        require(
            self.claim is None or (self.claim in self.passage_columns and self.is_yes_or_no),
            "claim must be a column that the templates name, and the answers a yes and a no.",
        )

    @property
    def is_yes_or_no(self) -> bool:
        return [parse_boolean_label(word) for word in self.wordings[0]] in (
            [False, True],
            [True, False],
        )

    @property
    def completions(self) -> int:
        """How many statements a template makes of a row."""
        return len(self.answers) if self.contrast else 1

    @property
    def claim_alone(self) -> Prompt | None:
        """The claim as a single statement, if its truth rests on no other column."""
        if not self.contrast or self.columns != [self.claim]:
            return None
        return self.with_template(f"{{{self.claim}}}", contrast=False)

    @property
    def passage_columns(self) -> list[str]:
        named = (name for template in self.templates for name in _fields(template))
        return [
            name for name in dict.fromkeys(named) if name not in ("answer", *self.answer_columns)
        ]

    @property
    def answer_columns(self) -> list[str]:
        return list(dict.fromkeys(n for words in self.wordings for w in words for n in _fields(w)))

    @property
    def columns(self) -> list[str]:
        return self.passage_columns + self.answer_columns

    @cached_property
    def leading_column(self) -> str | None:
        """The column with which every statement starts, if there is one."""
        first = self.passage_columns[0] if self.passage_columns else None
        is_leading = all(template.startswith(f"{{{first}}}") for template in self.templates)
        return first if is_leading and not any(self.prefixes) else None

    @property
    def ends_with_answer(self) -> bool:
        return all(template.rstrip().endswith("{answer}") for template in self.templates)

    def get_literal_texts(self) -> list[str]:
        """The answers, and the templates that have words, without their columns."""

        def literal(text: str) -> str:
            return "".join(piece for _, piece in _parse(text))

        templates = [text for text in map(literal, self.templates) if any(map(str.isalpha, text))]
        return list(
            dict.fromkeys([*templates, *(literal(w) for wording in self.wordings for w in wording)])
        )

    def fill(self, data: tables.Data, text: str = "text") -> Pairs:
        """Completes every template with every answer for each row. `text` fills `{text}`."""
        frame = tables.read(data, columns=self.table_columns(text))
        text = tables.resolve_text_column(frame, text, self.table_columns(text))
        values = [
            tables.get_texts(frame, name, "--text" if field == "text" else "the template")
            for field, name in zip(self.columns, self.table_columns(text), strict=True)
        ]
        return Pairs(
            self, [dict(zip(self.columns, r, strict=True)) for r in zip(*values, strict=True)]
        )

    def table_columns(self, text: str = "text") -> list[str]:
        return [text if name == "text" else name for name in self.columns]

    def get_passage(self, row: Row) -> str:
        """The row as one text, by which repeats are found."""
        return "\n".join(row.values())

    def get_text(self, row: Row) -> str:
        """What a probe reads of the row."""
        return "\n".join(row[name] for name in self.passage_columns or self.columns)

    def create_statements(self, row: Row, is_rendered: bool = False) -> list[Statement]:
        """Template by template and answer by answer. A rendered chat is left exactly as it is."""
        templates, answers = range(len(self.templates)), range(self.completions)
        if is_rendered and not self.contrast:
            return [Statement("".join(_render(text, row)), "", "") for text in self.templates]
        return [self.create_statement(row, t, k) for t in templates for k in answers]

    def create_statement(self, row: Row, template: int, answer: int) -> Statement:
        if not self.contrast:
            text = "".join(_render(self.templates[template], row)).rstrip()
            # A model sums a claim up at its full stop, which is where the anchors are read too.
            stop = "." if self.claim and not text.endswith((*".!?。", '."')) else ""
            return Statement(self.prefixes[template] + text + stop, "", "")
        word = "".join(_render(self.wordings[template][answer], row))
        pieces = _render(self.templates[template], {**row, "answer": word})
        last = max(
            n for n, (name, _) in enumerate(_parse(self.templates[template])) if name == "answer"
        )
        after = "" if self.ends_with_answer else "".join(pieces[last + 1 :])
        return Statement(self.prefixes[template] + "".join(pieces[:last]), word, after)

    def with_template(self, template: str, contrast: bool) -> Prompt:
        """One template in place of all, with the first one's wording and prefix."""
        return Prompt(
            template, self.answers, self.wordings[:1], self.prefixes[:1], self.claim, contrast
        )

    def with_examples(self, rows: Sequence[Row], answers: Iterable[int]) -> Prompt:
        """Puts answered examples before each template. `answers` are indices."""
        require(self.contrast, "Single statements have no answers to show. Use --stock true-false.")
        examples = list(zip(rows, answers, strict=True))
        return replace(
            self,
            prefixes=tuple(
                "".join(
                    "".join(self.create_statement(row, index, k)) + "\n\n" for row, k in examples
                )
                + prefix
                for index, prefix in enumerate(self.prefixes)
            ),
        )


@dataclass(frozen=True)
class Pairs:
    """What a model is to read: a prompt and its rows. Statements are made when they are needed."""

    prompt: Prompt
    rows: Sequence[Row]
    verbatim: bool = False
    """Whole strings from the user, to be read at their very last token."""

    @classmethod
    def from_strings(cls, pairs: Sequence[Sequence[str]]) -> Pairs:
        """Takes the part in which each tuple's strings differ for their answer."""
        pairs = list(pairs) if isinstance(pairs, Iterable) else []
        require(
            pairs
            and all(
                isinstance(pair, tuple | list)
                and len(pair) == len(pairs[0])
                and all(isinstance(text, str) for text in pair)
                for pair in pairs
            ),
            "Give prompt.fill(rows), statements, transcripts, or tuples of a string per answer.",
        )
        rows = []
        for pair in pairs:
            before = os.path.commonprefix(tables.as_texts(pair))
            rests = [text[len(before) :] for text in pair]
            after = os.path.commonprefix([rest[::-1] for rest in rests])[::-1]
            answer_texts = {str(k): rest[: len(rest) - len(after)] for k, rest in enumerate(rests)}
            rows.append({"before": before, "after": after, **answer_texts})
        answers = range(len(pairs[0]))
        prompt = Prompt("{before}{answer}{after}", answers, [[f"{{{k}}}" for k in answers]])
        return cls(prompt, rows, verbatim=True)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> tuple[str, ...]:
        """The row's whole strings, template by template and answer by answer."""
        return tuple(
            "".join(statement) for statement in self.prompt.create_statements(self.rows[row])
        )

    def take(self, rows: Iterable[int]) -> Pairs:
        return replace(self, rows=[self.rows[row] for row in rows])

    def passages(self) -> list[str]:
        return [self.prompt.get_passage(row) for row in self.rows]

    def texts(self) -> list[str]:
        return [self.prompt.get_text(row) for row in self.rows]


def escape(text: str) -> str:
    """`text` as part of a template, with its braces left as text."""
    return text.replace("{", "{{").replace("}", "}}")


@cache
def _parse(template: str) -> tuple[tuple[str | None, str], ...]:
    """Pieces as (field name, "") or (None, literal text)."""
    return tuple(
        (piece[1:-1], "")
        if index % 2 and piece not in _LITERALS
        else (None, _LITERALS.get(piece, piece))
        for index, piece in enumerate(_FIELD.split(template))
    )


def _fields(template: str) -> list[str]:
    return [name for name, _ in _parse(template) if name is not None]


def _render(template: str, row: Row) -> list[str]:
    return [literal if name is None else row[name] for name, literal in _parse(template)]
