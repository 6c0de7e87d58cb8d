"""Frozen dataclasses as the one source of keywords, flags and saved settings."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, get_args, get_origin

from tellwhy.core.errors import require


@dataclass(frozen=True)
class Settings:
    """Validates when it is constructed. `io/schema.py` names what is stored of it."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if get_origin(field.type) is Literal:
                value, choices = getattr(self, field.name), get_args(field.type)
                require(value in choices, f"{field.name} must be one of {choices}, not {value!r}.")

    def require_positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            require(value is None or value > 0, f"{name} must be above 0, not {value}.")
