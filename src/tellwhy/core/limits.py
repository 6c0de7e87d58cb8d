"""Sizes beyond which input is refused at once, because it is almost surely a mistake."""

from collections.abc import Sequence

from tellwhy.core.errors import TellwhyError

MAX_CHARACTERS = 1_000_000
MAX_CLASSES = 1_000
MAX_ANSWERS = 100


def check_lengths(texts: Sequence[str]) -> None:
    if texts and len(longest := max(texts, key=len)) > MAX_CHARACTERS:
        raise TellwhyError(
            f"The text that starts {longest[:30]!r} has {len(longest):,} characters, and the "
            f"limit is {MAX_CHARACTERS:,}. Split it into several rows."
        )
