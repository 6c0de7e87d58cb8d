"""Requests to an LLM server: the key, concurrency, the cache, and what each HTTP error means."""

import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from tellwhy.asking.llm.cache import ReplyCache
from tellwhy.asking.llm.config import API_KEY_VARIABLE, URL_EXAMPLES, LLMConnection
from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.files import digest
from tellwhy.core.progress import note

type Failure = Literal["refused", "truncated", "malformed", "too_long", "server_error"]
FAILURE_ADVICE = {
    "refused": "reword the question, or use another model",
    "truncated": "raise --llm-max-tokens",
    "malformed": "use a server that supports JSON schemas, or a larger model",
    "too_long": "give the model a longer context, or split the texts",
    "server_error": "repeat the command, with a higher --llm-timeout if the server is slow",
}

_FIRST_REQUEST_RETRIES, _RETRIES = 3, 6
_MAX_CONSECUTIVE_SERVER_ERRORS = 16
_CONTEXT_ERROR = re.compile(
    r"context.{0,3}(length|window|size)|(maximum|loaded|available) context|max_model_len"
    r"|(prompt|input).{0,30}(too long|too large|exceeds)|too many tokens",
    re.IGNORECASE,
)
_POLICY_ERROR = re.compile(r"content.(filter|policy|management)|invalid_prompt|flagged", re.I)
_RESUME = "Replies so far are cached, so the same command resumes from here."


@dataclass(frozen=True)
class Reply:
    value: Any = None
    """What the protocol parsed from the response, as JSON."""
    failure: Failure | None = None


class RequestError(Exception):
    """An HTTP error, or a timeout (`status` 408), that may concern only this request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.is_too_long = status == 413 or bool(_CONTEXT_ERROR.search(message))


class LLMClient:
    """A context manager. On exit, queued requests are dropped and those in flight are cached."""

    def __init__(self, connection: LLMConnection) -> None:
        import openai

        self.connection = connection
        self.usage: Counter[str] = Counter()
        """request_count, cached_count, input_tokens and output_tokens."""
        self._api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
        require(
            re.fullmatch(r"[ -~]*", self._api_key),
            f"{API_KEY_VARIABLE} has a line break or a character that is not ASCII. Set it again.",
        )
        self.is_local = urlsplit(connection.base_url).hostname in ("localhost", "127.0.0.1", "::1")
        self._cache = ReplyCache()
        self._openai = openai.OpenAI(
            base_url=connection.base_url,
            api_key=self._api_key or "none",
            timeout=openai.Timeout(connection.llm_timeout, connect=min(connection.llm_timeout, 10)),
            # A redirect, or a proxy for a local server, would send the texts to another host.
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, trust_env=not self.is_local
            ),
        )
        self._executor = ThreadPoolExecutor(connection.llm_concurrency)
        self._usage_lock, self._first_request_lock = threading.Lock(), threading.Lock()
        self._has_replied = False
        self._server_error_count = 0
        self._fatal_error: TellwhyError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._openai.close()
        self._cache.close()

    def announce(self, request_count: int, prompt_byte_count: int, reply_token_count: int) -> None:
        """Prints the destination and upper bounds of the cost. A token has at least one byte."""
        key = f", with the key in {API_KEY_VARIABLE}" if self._api_key else ""
        note(
            f"Sending texts to {self.connection.llm} at {self.connection.base_url}{key}: at most "
            f"{request_count:,} requests, {prompt_byte_count:,} input tokens and "
            f"{reply_token_count:,} output tokens. English takes about a quarter of that input.",
            style="",
        )

    def submit[Result](self, task: Callable[[], Result]) -> Future[Result]:
        return self._executor.submit(task)

    def fetch_reply(self, request: Any, send: Callable[[], Reply]) -> Reply:
        """The cached reply to `request`, or else the result of `send`, which calls `post`."""
        key = digest(self.connection.base_url, self.connection.llm, request)
        max_tokens = self.connection.llm_max_tokens
        entry = self._cache.get(key)
        if entry and not (entry["failure"] == "truncated" and entry["max_tokens"] < max_tokens):
            self.add_usage(cached_count=1)
            return Reply(entry["value"], entry["failure"])
        # Requests go one at a time until one succeeds, so a wrong setting costs one request.
        with self._first_request_lock:
            reply = None if self._has_replied else self._send(send)
        reply = reply or self._send(send)
        if reply.failure not in ("server_error", "too_long"):  # both depend on the server's state
            entry = {"value": reply.value, "failure": reply.failure, "max_tokens": max_tokens}
            self._cache.put(key, entry)
        return reply

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """The response as JSON, or None if it is not JSON. The `openai` client retries."""
        import openai

        url, retries = self.connection.base_url + path, _RETRIES
        if not self._has_replied:
            retries = _FIRST_REQUEST_RETRIES
        try:
            text = self._openai.post(path, body=body, cast_to=str, options={"max_retries": retries})
        except openai.APITimeoutError:
            timeout = self.connection.llm_timeout
            raise RequestError(408, f"no reply within --llm-timeout {timeout:g} seconds") from None
        except openai.APIConnectionError as error:
            raise TellwhyError(
                f"Cannot connect to {url}: {self._redact(str(error.__cause__ or error))}. Start "
                f"the server, or correct --llm-url, {URL_EXAMPLES}."
            ) from None
        except openai.APIStatusError as error:
            # The body may echo the key, so the original exception is not chained.
            message = " ".join(self._redact(error.response.text).split())[:500]
            raise RequestError(error.status_code, message) from None
        # A placeholder key, such as "ollama" or "1", may be a legitimate part of a response.
        is_placeholder = len(self._api_key) < (12 if self._api_key.isalpha() else 6)
        try:
            return json.loads(text if is_placeholder else self._redact(text))
        except ValueError, RecursionError:
            return None

    def get_json(self, url: str) -> Any:
        """The JSON at another URL of the same server, or None."""
        import openai

        try:
            return json.loads(self._openai.get(url, cast_to=str))
        except openai.APIError, ValueError:
            return None

    def check_response(self, response: Any, required_key: str) -> bool:
        """Whether `response` has `required_key`. If the first one lacks it, the URL is wrong."""
        is_valid = isinstance(response, dict) and required_key in response
        require(
            is_valid or self._has_replied,
            f"The response of {self.connection.base_url} has no {required_key!r}, so it is not "
            f"this API's. Correct --llm-api or --llm-url, {URL_EXAMPLES}.",
        )
        return is_valid

    def add_usage(self, **counts: Any) -> None:
        with self._usage_lock:
            self.usage.update({name: n for name, n in counts.items() if isinstance(n, int)})

    def _send(self, send: Callable[[], Reply]) -> Reply:
        if self._fatal_error:
            raise self._fatal_error
        try:
            try:
                self.add_usage(request_count=1)
                reply = send()
            except RequestError as error:
                return Reply(failure=self._classify_error(error))
        except TellwhyError as error:
            self._fatal_error = TellwhyError(f"{error} {_RESUME}") if self._has_replied else error
            raise self._fatal_error from None
        self._has_replied, self._server_error_count = True, 0
        return reply

    def _classify_error(self, error: RequestError) -> Failure:
        """The failure of one request. Raises if the other requests would fail in the same way."""
        status, model = error.status, self.connection.llm
        if status not in (401, 429) and error.is_too_long:
            return "too_long"
        if status in (400, 403) and _POLICY_ERROR.search(str(error)):
            return "refused"
        if status in (401, 403):
            fix = f"Set {API_KEY_VARIABLE} to a key that may use {model} on this server."
        elif (
            status in (400, 404)
            and re.search("model", str(error), re.I)
            and (status == 404 or not self._has_replied)
        ):
            fix = (
                f"Check that the server has the --llm {model!r}. Ollama needs `ollama pull` first."
            )
        elif status in (404, 405) or status < 400:
            fix = f"Correct --llm-url, {URL_EXAMPLES}. --llm-api systemone needs Ollama 0.35."
        elif status in (402, 429):
            fix = "Lower --llm-concurrency, or check the account's quota."
        else:
            self._server_error_count += 1
            if self._has_replied and self._server_error_count < _MAX_CONSECUTIVE_SERVER_ERRORS:
                return "server_error"
            fix = "Raise --llm-timeout." if status == 408 else "Check --llm and the server's log."
        raise TellwhyError(
            f"The request to {self.connection.base_url} failed (HTTP {status}: {error}). {fix}"
        )

    def _redact(self, text: str) -> str:
        return text.replace(self._api_key, "[key]") if self._api_key else text
