"""Which LLM to use, and what to guarantee about the answers that it is not asked for."""

from dataclasses import dataclass, fields
from typing import Literal
from urllib.parse import urlsplit

from tellwhy.core.errors import require
from tellwhy.core.extras import require_extra

API_KEY_VARIABLE = "OPENAI_API_KEY"
ENDPOINTS = {"chat": "/chat/completions", "systemone": "/systemone"}
URL_EXAMPLES = "such as http://localhost:11434/v1 for Ollama or https://api.openai.com/v1"


@dataclass(frozen=True, kw_only=True)
class LLMConnection:
    """Not a `Settings`: it is never deserialized, so a stored run cannot start a request."""

    llm: str | None = None
    """The model's name on the server. No text is sent anywhere without it."""
    llm_url: str | None = None
    """The server, such as http://localhost:11434/v1. Its key is read from OPENAI_API_KEY."""
    llm_concurrency: int = 16
    """How many requests are in flight at once."""
    llm_timeout: float = 300
    """How many seconds to wait for a reply."""
    llm_max_tokens: int = 4096
    """The most tokens in a reply, including its reasoning."""

    def __post_init__(self) -> None:
        if self.llm is None:
            for field in fields(self):
                require(
                    getattr(self, field.name) == field.default,
                    f"--{field.name.replace('_', '-')} needs --llm MODEL.",
                )
            return
        require(isinstance(self.llm, str) and self.llm.strip(), "--llm needs a model's name.")
        require(self.llm_url, f"--llm needs --llm-url, {URL_EXAMPLES}.")
        require(_is_http_url(str(self.llm_url)), f"--llm-url must be a URL, {URL_EXAMPLES}.")
        url = urlsplit(str(self.llm_url))
        require(
            "@" not in url.netloc and not url.query and not url.fragment,
            "--llm-url is stored in the run, so it may have no user name, password or query. "
            f"Put the key in the environment variable {API_KEY_VARIABLE}.",
        )
        for name in ("llm_concurrency", "llm_timeout", "llm_max_tokens"):
            require(getattr(self, name) > 0, f"{name} must be above 0, not {getattr(self, name)}.")
        require_extra("llm", "--llm", "openai")

    @property
    def base_url(self) -> str:
        """`llm_url` without an endpoint's path. A bare host gets /v1."""
        url = urlsplit(str(self.llm_url))
        path = url.path.rstrip("/")
        for endpoint in ENDPOINTS.values():
            path = path.removesuffix(endpoint)
        return f"{url.scheme}://{url.netloc}{path or '/v1'}"


@dataclass(frozen=True, kw_only=True)
class LLMConfig(LLMConnection):
    llm_api: Literal["chat", "systemone"] = "chat"
    """OpenAI's chat completions, or Ollama's decision endpoint, which gives no quotes."""
    llm_budget: int | None = None
    """The most requests to make. By default, as many as the guarantee takes."""
    llm_agreement: float = 0.95
    """The share of rows that must get the LLM's answer. At 1, every row is sent."""
    llm_recall: float = 0.8
    """Of the rows to which the LLM gives an answer, the share that must get it. 0 for none."""
    llm_precision: float = 0.8
    """Of the rows that get an answer, the share where the LLM must give it too. 0 for none."""
    llm_confidence: float = 0.95
    """The probability with which each of those three holds."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.llm_api in ENDPOINTS, f"llm_api must be chat or systemone, not {self.llm_api!r}."
        )
        require(
            self.llm_budget is None or (isinstance(self.llm_budget, int) and self.llm_budget > 0),
            f"llm_budget must be a whole number above 0, not {self.llm_budget}.",
        )
        require(
            0.5 <= self.llm_agreement <= 1,
            f"llm_agreement must be from 0.5 to 1, not {self.llm_agreement}.",
        )
        for name in ("llm_recall", "llm_precision"):
            level = getattr(self, name)
            require(
                level == 0 or 0.5 <= level <= 1, f"{name} must be 0 or from 0.5 to 1, not {level}."
            )
        require(
            0.5 <= self.llm_confidence < 1,
            f"llm_confidence must be at least 0.5 and below 1, not {self.llm_confidence}.",
        )


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
