"""Where and how models run. None of these settings changes a result."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class RuntimeConfig:
    device: str = "auto"
    device_map: str | None = None
    batch_tokens: int | None = None
    cache: bool = True
    trust_remote_code: bool = False

    @classmethod
    def from_options(cls, options: Any, **overrides: Any) -> RuntimeConfig:
        """Copies the fields that `options`, such as an `Extraction`, shares with this class."""
        shared: dict[str, Any] = {f.name: getattr(options, f.name, f.default) for f in fields(cls)}
        return cls(**shared | overrides)
