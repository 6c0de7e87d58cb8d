from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tellwhy.asking.passages import MAX_PASSAGE_WORDS, count_words, split_passages


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. Smith of the U.S. Army paid $3.50.", "Why?"],
        ["The food was great", "but the waiter was rude."],
        ["Cheap, quick, good."],
        ["If the law requires it, you must tell us."],
        ["1. The first line\nwas wrapped."],
        ["这个水壶很好用。", "快递太慢了！"],
        ["هل وصل الطرد؟", "لم يصل بعد."],
    ],
)
def test_split_passages_finds_quotable_clauses(expected):
    text = " ".join(expected)
    assert [text[start:end] for start, end in split_passages(text)] == expected


@pytest.mark.parametrize("text", ["word " * 1000, "字" * 1000, "one two three, " * 300])
def test_passages_have_a_maximum_length(text):
    word_counts = [count_words(text, *span) for span in split_passages(text)]
    assert max(word_counts) <= MAX_PASSAGE_WORDS
    assert sum(word_counts) == count_words(text)


@settings(derandomize=True, deadline=None)
@given(st.text("ab Z字.,。!\n-", max_size=400))
def test_passages_are_ordered_and_keep_every_letter(text):
    spans = split_passages(text)
    assert all(first[1] <= second[0] for first, second in pairwise(spans))
    letters = [character for start, end in spans for character in text[start:end]]
    assert list(filter(str.isalpha, letters)) == list(filter(str.isalpha, text))
