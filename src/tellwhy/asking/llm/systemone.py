"""Ollama's decision endpoint, POST /v1/systemone: choices in, a probability for each option out."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from tellwhy.asking.codebook import CodebookQuestion
from tellwhy.asking.llm.chat import PARSE_ERRORS
from tellwhy.asking.llm.client import LLMClient, Reply
from tellwhy.asking.llm.config import ENDPOINTS
from tellwhy.asking.llm.prompts import describe_answer, describe_question
from tellwhy.core.errors import require

MAX_OPTIONS, MAX_QUESTIONS, MAX_REQUEST_BYTES = 26, 64, 64 * 1024
_OTHER_OPTION = "(none of these options)"


class SystemOneSession:
    """A question with more than `MAX_OPTIONS` answers is sent as several, in the same request."""

    def __init__(self, client: LLMClient, questions: Sequence[CodebookQuestion]) -> None:
        self._client = client
        self._choices: dict[str, dict[str, Any]] = {}
        self._keys_by_question: list[list[str]] = []
        for number, question in enumerate(questions, 1):
            options = [(a.name, describe_answer(a) or a.name) for a in question.answers]
            groups = [dict(options)]
            if len(options) > MAX_OPTIONS:
                other = {_OTHER_OPTION: "The answer is not in this list."}
                groups = [dict(g) | other for g in batched(options, MAX_OPTIONS - 1, strict=False)]
            keys = [f"q{number}-{part}" for part in range(1, len(groups) + 1)]
            self._keys_by_question.append(keys)
            for key, group in zip(keys, groups, strict=True):
                instructions = describe_question(question)
                self._choices[key] = {
                    "type": "choice",
                    "instructions": instructions,
                    "criteria": group,
                }
        require(
            len(self._choices) <= MAX_QUESTIONS and self._count_bytes("") < MAX_REQUEST_BYTES,
            f"--llm-api systemone takes {MAX_QUESTIONS} questions and {MAX_REQUEST_BYTES:,} bytes, "
            f"and these are {len(self._choices)} in {self._count_bytes(''):,} bytes. Ask fewer, "
            "shorten the codebook, or use --llm-api chat.",
        )

    def count_prompt_bytes(self, texts: Sequence[str]) -> int:
        """An upper bound: the server may count the whole request again for each question."""
        overhead = self._count_bytes("")
        return len(self._choices) * sum(overhead + len(t.encode(errors="replace")) for t in texts)

    def complete(self, text: str) -> Reply:
        text = text.encode(errors="replace").decode()
        if self._count_bytes(text) > MAX_REQUEST_BYTES:
            return Reply(failure="too_long")
        body = self._build_body(text)
        return self._client.fetch_reply(body, partial(self._send, body))

    def _build_body(self, text: str) -> dict[str, Any]:
        return {"model": self._client.connection.llm, "state": text, "questions": self._choices}

    def _count_bytes(self, text: str) -> int:
        return len(json.dumps(self._build_body(text), ensure_ascii=False).encode())

    def _send(self, body: dict[str, Any]) -> Reply:
        response = self._client.post(ENDPOINTS["systemone"], body)
        if not self._client.check_response(response, "answers"):
            return Reply(failure="malformed")
        try:
            usage = response.get("usage") or {}
            self._client.add_usage(
                input_tokens=usage.get("input_tokens"), output_tokens=usage.get("output_tokens")
            )
            return Reply(
                [self._parse(response["answers"], keys) for keys in self._keys_by_question]
            )
        except PARSE_ERRORS:
            return Reply(failure="malformed")

    def _parse(self, answers: dict[str, Any], keys: list[str]) -> dict[str, Any]:
        scores: list[float] = []
        for key in keys:
            probabilities = answers[key]["probabilities"]
            group = np.array(
                [probabilities[name] for name in self._choices[key]["criteria"]], float
            )
            if not ((group >= 0).all() and 0.9 < group.sum() < 1.1):
                raise ValueError("The probabilities do not sum to 1.")
            # Against the option that all groups share, the odds of different groups compare.
            scores.extend(group if len(keys) == 1 else (group[:-1] + 1e-9) / (group[-1] + 1e-4))
        return {"probabilities": (np.array(scores) / sum(scores)).round(6).tolist(), "quote": ""}
