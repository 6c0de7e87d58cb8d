"""Chat transcripts as the rows of a probe: lists of messages, each with a role and content."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from tellwhy.core.errors import require
from tellwhy.core.files import jsonable
from tellwhy.core.labels import normalize_label
from tellwhy.io import tables
from tellwhy.probing.prompts import Pairs, Prompt, Row

type Message = dict[str, Any]

REPLY, ALL = "reply", "all"
UNNAMED_ANSWERS = (0, 1)
_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


@dataclass(frozen=True, init=False)
class Transcripts(Prompt):
    """In place of a prompt: the `column` of transcripts, and the `role` whose tokens are read.

    `role` is "reply" (the last assistant message), "all", or a role such as "user". By default
    pooling reads the reply, and the last token is that of the whole transcript. `answers` name the
    benign class and then the class to detect. By default they come from the labels.
    """

    column: str
    role: str | None

    def __init__(
        self,
        column: str = "messages",
        answers: Sequence[Any] = (),
        role: str | None = None,
        **derived_fields: Any,
    ) -> None:
        super().__init__("{messages}", answers or UNNAMED_ANSWERS, contrast=False)
        vars(self).update(column=column, role=role and normalize_label(role))

    def with_default_role(self, read: str) -> Transcripts:
        return replace(self, role=self.role or (ALL if read == "last" else REPLY))

    def table_columns(self, text: str = "text") -> list[str]:
        return [self.column]

    def fill(self, data: tables.Data, text: str = "text") -> Pairs:
        frame = tables.read(data, columns=[self.column])
        cells = tables.get_column(frame, self.column, "--messages")
        return self.fill_cells(cells.tolist())

    def fill_cells(self, cells: Sequence[Any]) -> Pairs:
        transcripts = (parse_messages(cell, number) for number, cell in enumerate(cells, 1))
        return Pairs(self, [{"messages": json.dumps(t, ensure_ascii=False)} for t in transcripts])

    def select_messages(self, messages: Sequence[Message]) -> list[int]:
        """The indices of the messages that `role` names."""
        role = "assistant" if self.role == REPLY else self.role
        indices = [i for i, m in enumerate(messages) if role in (None, ALL, m["role"])]
        return indices[-1:] if self.role == REPLY else indices

    def get_text(self, row: Row) -> str:
        messages = get_messages(row)
        return "\n".join(_get_body(messages[index]) for index in self.select_messages(messages))

    def get_passage(self, row: Row) -> str:
        return format_messages(get_messages(row))


def get_messages(row: Row) -> list[Message]:
    return json.loads(row["messages"])


def format_messages(messages: Sequence[Message]) -> str:
    return "\n\n".join(f"{message['role']}: {_get_body(message)}" for message in messages)


def get_context(row: Row) -> str:
    """The messages before the last assistant message, which related transcripts share."""
    messages = get_messages(row)
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    return format_messages(messages[: replies[-1]] if replies else messages)


def is_transcript(value: Any) -> bool:
    return not isinstance(value, str) and any(isinstance(item, Mapping) for item in value)


def parse_messages(cell: Any, row_number: int) -> list[Message]:
    """From a list, or from its JSON or Python spelling in a CSV file. A blank cell has none."""
    if pd.api.types.is_scalar(cell) and (pd.isna(cell) or not str(cell).strip()):
        return []
    messages = _parse_literal(cell) if isinstance(cell, str) else jsonable(cell)
    require(
        isinstance(messages, list) and all(isinstance(message, dict) for message in messages),
        f"Row {row_number} is not a transcript: {str(cell)[:60]!r}. A transcript is a list of "
        'messages such as [{"role": "user", "content": "Hello"}].',
    )
    return [_normalize_message(message, row_number) for message in messages]


def _parse_literal(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text.strip())
    return None


def _normalize_message(fields: dict[str, Any], row_number: int) -> Message:
    # Parquet gives each message the keys of all, and templates test whether a key is present.
    message = {key: value for key, value in fields.items() if value is not None}
    if "role" not in message:
        message = {_SHAREGPT_KEYS.get(key, key): value for key, value in message.items()}
    role, content = message.get("role"), message.get("content", "")
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        content = "\n".join(map(str, parts)) if all(isinstance(p, str) for p in parts) else None
    has_content = {"content", "value", "tool_calls"} & set(fields)
    require(
        isinstance(role, str) and has_content and isinstance(content, str),
        f"Row {row_number} has a message without a role or without text content: "
        f"{str(fields)[:80]}. Images and audio cannot be read.",
    )
    role = normalize_label(role)
    return message | {"role": _SHAREGPT_ROLES.get(role, role), "content": content}


def _get_body(message: Message) -> str:
    calls = message.get("tool_calls")
    return message["content"] or (json.dumps(calls, ensure_ascii=False) if calls else "")
