"""A text with a probe's score for each token, as colour in a terminal, a notebook and the page."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from rich.text import Text

from tellwhy.core.progress import plain

_LOW, _HIGH = (244, 150, 80), (100, 175, 235)  # orange and blue, light enough for black text


@dataclass(frozen=True)
class TokenScores:
    tokens: list[str]
    """The pieces of the text, which join to the whole."""
    probabilities: list[float | None]
    """From orange at 0 to blue at 1. None is for text that the probe's layer does not read."""
    given: int
    """How many tokens were given. The model generated the rest."""

    def __str__(self) -> str:
        pieces = (
            text if p is None else f"{text}[{p:.2f}]" for text, p, _ in self._iterate_pieces()
        )
        return plain("".join(pieces)).plain

    def __rich__(self) -> Text:
        return Text.assemble(
            *(
                plain(
                    text,
                    "" if p is None else f"{'italic ' * is_generated}black on {_compute_colour(p)}",
                )
                for text, p, is_generated in self._iterate_pieces()
            )
        )

    def _repr_html_(self) -> str:
        pieces = "".join(
            escape(text)
            if p is None
            else f'<span title="{p:.2f}" style="color: black; background: {_compute_colour(p)}'
            f'{"; font-style: italic" * is_generated}">{escape(text)}</span>'
            for text, p, is_generated in self._iterate_pieces()
        )
        # The classes keep a notebook from reading text between dollar signs as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap" dir="auto">'
            f"{pieces}</div>"
        )

    def _iterate_pieces(self) -> Iterator[tuple[str, float | None, bool]]:
        for index, (text, p) in enumerate(zip(self.tokens, self.probabilities, strict=True)):
            if text:
                yield text, p, index >= self.given


def _compute_colour(p: float) -> str:
    ends, depth = _HIGH if p > 0.5 else _LOW, abs(2 * p - 1)
    return "#" + "".join(f"{round(255 + depth * (end - 255)):02x}" for end in ends)
