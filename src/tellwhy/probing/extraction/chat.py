"""Text as a model's chat template renders it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any

from tellwhy.core.errors import TellwhyError, first_line
from tellwhy.probing.prompts import Statement
from tellwhy.probing.transcripts import Message

_MARKER = "\U0010fffd"  # a private-use character, which shows where a template puts some content
_MAX_OPENING_LENGTH = 48
# Some templates print today's date, which would give a saved probe another prompt every day.
# A template cannot be given a function, so a macro replaces the library's.
_DATE = datetime(2024, 7, 26)
_FIXED_DATE = (
    "{% macro strftime_now(format) %}{{ format | replace('%-', '%')"
    + "".join(f" | replace('%{c}', '{_DATE.strftime('%' + c)}')" for c in "aAbBcdeFHIjmMpSTxXyYzZ")
    + " }}{% endmacro %}\n"
)


def render_chat(
    tokenizer: Any, messages: Sequence[Message], add_generation_prompt: bool = False
) -> str:
    try:
        return tokenizer.apply_chat_template(
            messages,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            chat_template=_FIXED_DATE + tokenizer.get_chat_template(),
        )
    except Exception as error:  # a template may raise anything
        roles = [message["role"] for message in messages[:12]]
        raise TellwhyError(
            f"This model's chat template failed on messages with the roles {roles} "
            f"({first_line(error)}). Change the messages, or use another --model."
        ) from error


def wrap_in_chat(
    tokenizer: Any, statements: list[Statement], answer_is_last: bool, as_reply: bool
) -> list[Statement]:
    """With `as_reply`, an answer that comes last is where the template puts a finished reply.

    That is not always after its generation prompt, which may open a block for reasoning.
    """

    @cache
    def render(*contents: str) -> str:
        messages = _create_messages(("user", "assistant"), contents)
        return render_chat(tokenizer, messages, add_generation_prompt=len(contents) == 1)

    def wrap(statement: Statement) -> Statement:
        if not answer_is_last:
            turn = render(statement.before + _MARKER + statement.after)
            before, _, after = turn.rpartition(_MARKER)
            return Statement(before, statement.answer, after)
        question = statement.before.rstrip()
        before = render(question, _MARKER).rpartition(_MARKER)[0] if as_reply else ""
        return Statement(before or render(question), statement.answer, "")

    return [wrap(statement) for statement in statements]


def find_content_span(
    tokenizer: Any, messages: Sequence[Message], index: int, rendered: str
) -> tuple[int, int]:
    """The characters of `rendered` that come from the content or tool calls of one message.

    A template may trim or rearrange content, so this compares two renderings.
    """
    message = messages[index]
    marked = (message if message["content"] else {"role": message["role"]}) | {"content": _MARKER}
    other = render_chat(tokenizer, [*messages[:index], marked, *messages[index + 1 :]])
    start = len(os.path.commonprefix([rendered, other]))
    return start, len(rendered) - count_common_suffix(rendered[start:], other[start:])


def count_common_suffix(first: str, second: str) -> int:
    return len(os.path.commonprefix([first[::-1], second[::-1]]))


def get_chat_openings(tokenizer: Any) -> tuple[str, ...]:
    """The prefixes by which a string is known to be the output of the chat template."""
    prefixes = []
    for roles in (["user"], ["system", "user"]) if tokenizer.chat_template else ():
        with suppress(TellwhyError):  # some templates refuse a system message
            rendered = render_chat(tokenizer, _create_messages(roles, [_MARKER] * len(roles)))
            prefixes.append(rendered.partition(_MARKER)[0])
    bos = tokenizer.bos_token
    if bos and tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id:
        prefixes += [prefix.removeprefix(bos) for prefix in prefixes]
    # Only the first line, because a date or a default system prompt may follow.
    lines = {prefix[:_MAX_OPENING_LENGTH].splitlines(True)[0] for prefix in prefixes if prefix}
    return tuple(line for line in lines if line.strip() not in ("", bos))


def _create_messages(roles: Sequence[str], contents: Sequence[str]) -> list[Message]:
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]
