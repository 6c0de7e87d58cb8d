"""One prediction with its highlight, which shows itself in a terminal and in a notebook."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

from rich.text import Text

from tellwhy.core.progress import plain
from tellwhy.highlighting.words import Span, word_spans


@dataclass(frozen=True, slots=True)
class Explanation:
    text: str
    label: Any
    probability: float
    spans: list[Span]
    """[start, end) character offsets into `text`."""
    word_scores: Sequence[float] = field(default=(), repr=False, compare=False)
    """One for each of `words`; higher is more important. Empty for a text without an answer."""

    @property
    def words(self) -> list[Span]:
        """The offsets of every word of the text, highlighted or not."""
        return word_spans(self.text)

    @property
    def phrases(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]

    def __str__(self) -> str:
        shown = "".join(f"[{piece}]" if kept else piece for piece, kept in self._pieces())
        return plain(f"{self.label} ({self.probability:.2f}): {shown}").plain

    def __rich__(self) -> Text:
        pieces = (plain(piece, "black on yellow" if kept else "") for piece, kept in self._pieces())
        return Text.assemble(plain(self.label, "bold"), f" ({self.probability:.2f}): ", *pieces)

    def _repr_html_(self) -> str:
        shown = "".join(
            f"<mark>{escape(piece)}</mark>" if kept else escape(piece)
            for piece, kept in self._pieces()
        )
        # The classes keep a notebook from reading text between dollar signs as mathematics.
        # The label has a direction of its own, so that the text decides that of the line.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap" dir="auto">'
            f'<b dir="auto">{escape(str(self.label))}</b> ({self.probability:.2f}): {shown}</div>'
        )

    def _pieces(self) -> Iterator[tuple[str, bool]]:
        done = 0
        for start, end in self.spans:
            yield self.text[done:start], False
            yield self.text[start:end], True
            done = end
        yield self.text[done:], False
