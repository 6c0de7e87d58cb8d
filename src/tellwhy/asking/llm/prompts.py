"""Questions as a chat prompt and its schema, and a reply as probabilities and quotes."""

import json
import math
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tellwhy.asking.codebook import CodebookAnswer, CodebookQuestion
from tellwhy.asking.llm.chat import PARSE_ERRORS, build_object_schema

_MAX_QUOTE_CHARACTERS = 300
_MAX_EXAMPLES, _MAX_EXAMPLE_CHARACTERS = 5, 1000
_ANSWER_VALUE = re.compile(rb'"answer"\s*:\s*"')


def describe_question(question: CodebookQuestion) -> str:
    return " ".join(filter(None, [question.text, question.definition, *_list_exclusions(question)]))


def describe_answer(answer: CodebookAnswer) -> str:
    examples = [
        f"Example: {_to_json(example[:_MAX_EXAMPLE_CHARACTERS])}"
        for example in answer.examples[:_MAX_EXAMPLES]
    ]
    return " ".join(filter(None, [answer.definition, *_list_exclusions(answer), *examples]))


def build_instructions(questions: Sequence[CodebookQuestion]) -> str:
    blocks = []
    for question in questions:
        name = f" {_to_json(question.name)}" if len(questions) > 1 else ""
        lines = [f"Question{name}: {describe_question(question)}", "Possible answers:"]
        for answer in question.answers:
            lines.append(f"- {_to_json(answer.name)} {describe_answer(answer)}".rstrip())
        blocks.append("\n".join(lines))
    reply_format = _to_json(_nest(questions, [{"answer": "...", "quote": "..."}] * len(questions)))
    blocks.append(
        f"Reply with only this JSON: {reply_format}\n"
        '"answer" is one of the possible answers. "quote" is the shortest passage of the text '
        'that shows it, copied exactly, or "" if there is none.'
    )
    return "\n\n".join(blocks)


def build_schema(questions: Sequence[CodebookQuestion]) -> dict[str, Any]:
    schemas = [
        build_object_schema(
            {
                "answer": {"type": "string", "enum": [answer.name for answer in question.answers]},
                "quote": {"type": "string", "maxLength": _MAX_QUOTE_CHARACTERS},
            }
        )
        for question in questions
    ]
    return schemas[0] if len(schemas) == 1 else build_object_schema(_nest(questions, schemas))


def parse_answers(
    questions: Sequence[CodebookQuestion], reply: Any, tokens: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """For each question, its `probabilities` by answer and its `quote`."""
    entries = {questions[0].name: reply} if len(questions) == 1 else reply
    answers = []
    for question in questions:
        entry, names = entries[question.name], [answer.name for answer in question.answers]
        index = [name.casefold() for name in names].index(str(entry["answer"]).strip().casefold())
        probabilities = one_hot = np.eye(len(names))[index]
        try:
            position = list(entries).index(question.name) - len(entries)
            probabilities = compute_probabilities(names, index, tokens, position)
        except PARSE_ERRORS:  # the server gave no log-probabilities, or not for this answer
            pass
        if probabilities.argmax() != index:  # a server that ignores `temperature` samples
            probabilities = (probabilities + one_hot) / 2
        quote = entry.get("quote")
        answers.append(
            {
                "probabilities": probabilities.round(6).tolist(),
                "quote": quote if isinstance(quote, str) else "",
            }
        )
    return answers


def compute_probabilities(
    names: Sequence[str], index: int, tokens: list[dict[str, Any]], position: int
) -> np.ndarray:
    """The answers' probabilities, from the tokens that spell the emitted answer `names[index]`.

    At each token, an alternative passes its share to the answers that it could begin. `position`
    is that of the answer among all in `tokens`, from the end, because reasoning comes first.
    """
    pieces = [_get_bytes(token) for token in tokens]
    output = b"".join(pieces)
    start = list(_ANSWER_VALUE.finditer(output))[position].end()
    spellings = [output[:start] + _to_json(name)[1:].encode() for name in names]
    if not output.startswith(spellings[index]):
        raise ValueError("The tokens do not spell the answer.")
    probabilities, remaining = np.zeros(len(names)), 1.0
    candidates = list(range(len(names)))
    for token, piece, end in zip(tokens, pieces, accumulate(map(len, pieces)), strict=True):
        if end <= start or len(candidates) == 1:
            continue
        log_probabilities = {_get_bytes(t): t["logprob"] for t in [*token["top_logprobs"], token]}
        branches = {}
        for alternative, log_probability in log_probabilities.items():
            prefix = output[: end - len(piece)] + alternative
            matches = [
                n
                for n in candidates
                if spellings[n].startswith(prefix) or prefix.startswith(spellings[n])
            ]
            if matches and len(prefix) > start:
                branches[alternative] = (math.exp(max(min(log_probability, 0), -100)), matches)
        scale = remaining / sum(probability for probability, _ in branches.values())
        emitted_probability, candidates = branches.pop(piece)
        remaining = scale * emitted_probability
        for probability, matches in branches.values():
            probabilities[matches] += scale * probability / len(matches)
    probabilities[index] += remaining
    return probabilities


def _get_bytes(token: dict[str, Any]) -> bytes:
    return bytes(token["bytes"]) if token.get("bytes") else token["token"].encode()


def _list_exclusions(source: CodebookQuestion | CodebookAnswer) -> list[str]:
    return [f"Does not count: {exclusion.rstrip('.')}." for exclusion in source.exclusions]


def _nest(questions: Sequence[CodebookQuestion], values: list[Any]) -> Any:
    named = {question.name: value for question, value in zip(questions, values, strict=True)}
    return values[0] if len(questions) == 1 else named


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
