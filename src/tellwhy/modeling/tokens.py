"""What a tokenizer makes of a user's text."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = regex.compile(
    rf"[{_UNSPACED}]|[\p{{L}}\p{{N}}--[{_UNSPACED}]][\p{{L}}\p{{N}}\p{{M}}--[{_UNSPACED}]]*",
    regex.VERSION1,
)
_SYMBOL = regex.compile(r"\p{S}")


def find_unreadable_texts(tokenizer: Any, texts: Iterable[str]) -> np.ndarray:
    """Whether the tokenizer loses more than half of each text's words. A blank text loses none.

    A word is lost if it gives no token, or the unknown one. Punctuation does not count, and a
    text's emoji and other symbols count as one word, so that they never outweigh what it says.
    """
    return mostly_lost(lambda words: _lost(tokenizer, words), texts)


def mostly_lost(losing: Callable[[list[str]], set[str]], texts: Iterable[str]) -> np.ndarray:
    """`find_unreadable_texts`, given a function that says which of some words are lost."""
    texts = list(texts)
    # Each distinct word is tokenized once, and only a text that loses something is counted.
    runs = {run: _pieces(run) for run in set(chain.from_iterable(map(str.split, texts)))}
    lost = losing(list(set(chain.from_iterable(runs.values()))))
    harmed = {run for run, pieces in runs.items() if not lost.isdisjoint(pieces)}

    def is_lost(text: str) -> bool:
        words = [word in lost for word in _WORD.findall(text)]
        symbols = {symbol in lost for symbol in _SYMBOL.findall(text)}
        return 2 * (sum(words) + sum(symbols)) > len(words) + len(symbols)

    return np.array([not harmed.isdisjoint(t.split()) and is_lost(t) for t in texts], bool)


def lost_words(words: Sequence[str], ids: Iterable[list[int]], unknown: int | None) -> set[str]:
    return {word for word, own in zip(words, ids, strict=True) if not own or unknown in own}


def format_unreadable_error(model: str, what: str, option: str) -> str:
    return (
        f"The model {model} cannot read {what}: its tokenizer does not know those characters. "
        f"Name one that does, such as a multilingual one, with {option}."
    )


def count_and_example(texts: Sequence[str], lost: np.ndarray) -> str:
    return f"{lost.sum():,} of {len(lost):,} texts, such as {texts[int(lost.argmax())][:40]!r}"


def _pieces(run: str) -> list[str]:
    return _WORD.findall(run) + _SYMBOL.findall(run)


def _lost(tokenizer: Any, words: list[str]) -> set[str]:
    if not words:
        return set()
    found = tokenizer(words, add_special_tokens=False, return_attention_mask=False, verbose=False)
    return lost_words(words, found["input_ids"], tokenizer.unk_token_id)
