"""The LLM's answers to every question about a text, in one request of either protocol."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial

import numpy as np

from tellwhy.asking.codebook import CodebookQuestion
from tellwhy.asking.llm import prompts
from tellwhy.asking.llm.chat import ChatSession, count_prompt_bytes
from tellwhy.asking.llm.client import FAILURE_ADVICE, LLMClient, Reply
from tellwhy.asking.llm.config import LLMConfig
from tellwhy.asking.llm.systemone import SystemOneSession
from tellwhy.asking.results import LLMResult
from tellwhy.core.errors import TellwhyError
from tellwhy.core.progress import bar


class LLMTeacher(ExitStack):
    """A context manager. It sends nothing until `check_connection` or `submit` is called."""

    def __init__(
        self, config: LLMConfig, questions: Sequence[CodebookQuestion], texts: Sequence[str]
    ) -> None:
        super().__init__()
        self._config, self._questions, self._texts = config, questions, texts
        self._futures: dict[str, Future[Reply]] = {}
        self._replies: dict[int, Reply] = {}
        self._advance: Callable[[float], None] | None = None
        self._client = self.enter_context(LLMClient(config))
        if config.llm_api == "systemone":
            session = SystemOneSession(self._client, questions)
            self._complete, self._count_prompt_bytes = session.complete, session.count_prompt_bytes
        else:
            instructions = prompts.build_instructions(questions)
            schema = prompts.build_schema(questions)
            parse = partial(prompts.parse_answers, questions)
            chat = ChatSession(self._client, schema, parse, logprobs=True)
            self._complete = partial(chat.complete, instructions)
            self._count_prompt_bytes = partial(count_prompt_bytes, instructions, schema)

    def check_connection(self) -> None:
        """Prints the cost of the worst case, in which the longest texts are sent. Sends text 0."""
        longest = sorted(set(self._texts), key=lambda text: -len(text.encode(errors="replace")))
        longest = longest[: self._config.llm_budget]
        reply_token_count = len(longest) * self._config.llm_max_tokens
        self._client.announce(len(longest), self._count_prompt_bytes(longest), reply_token_count)
        self.request_reply(0).result()

    def request_reply(self, index: int) -> Future[Reply]:
        """The reply's value has `probabilities` and a `quote` for each question."""
        if (text := self._texts[index]) not in self._futures:
            self._futures[text] = self._client.submit(partial(self._complete, text))
        return self._futures[text]

    def submit(self, indices: np.ndarray) -> Callable[[], list[np.ndarray]]:
        """The cascade's `Submit`."""
        futures = {index: self.request_reply(index) for index in indices.tolist()}
        advance = self._advance = self._advance or self.enter_context(bar("LLM replies", None))

        def wait_for_replies() -> list[np.ndarray]:
            outputs = [np.zeros((len(indices), len(q.answers))) for q in self._questions]
            for position, (index, future) in enumerate(futures.items()):
                reply = self._replies[index] = future.result()
                for output, entry in zip(outputs, reply.value or (), strict=False):
                    output[position] = entry["probabilities"]
                advance(1)
            if not any(reply.value for reply in self._replies.values()):
                [(failure, _)] = self._count_failures().most_common(1)
                raise TellwhyError(
                    f"{self._config.llm} gave no answer to any of the first {len(self._replies)} "
                    f"texts ({failure.replace('_', ' ')}). To get one, {FAILURE_ADVICE[failure]}."
                )
            return outputs

        return wait_for_replies

    def get_quotes(self) -> list[list[str]]:
        """[question][text], with "" where the LLM gave none."""
        quotes = [[""] * len(self._texts) for _ in self._questions]
        for index, reply in self._replies.items():
            for question_quotes, entry in zip(quotes, reply.value or (), strict=False):
                question_quotes[index] = entry["quote"]
        return quotes

    def summarize(self) -> LLMResult:
        config, failures = self._config, dict(self._count_failures())
        identity = {"model": str(config.llm), "url": config.base_url, "api": config.llm_api}
        return LLMResult(**identity, **self._client.usage, failures=failures)  # type: ignore[arg-type]

    def _count_failures(self) -> Counter[str]:
        return Counter(reply.failure for reply in self._replies.values() if reply.failure)
