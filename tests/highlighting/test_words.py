import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tellwhy.highlighting.words import (
    Corpus,
    join_marked,
    overlapped,
    plan_batches,
    split_words,
    word_spans,
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  cafe\u0301  au\r\nlait\u00a0! ", ["cafe\u0301", "au", "lait", "!"]),
        ("so 👩‍👩‍👧 good", ["so", "👩‍👩‍👧", "good"]),
        ("很好吃 wifi快", ["很", "好", "吃", "wifi", "快"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("x" * 250, ["x" * 100, "x" * 100, "x" * 50]),
        (" \n", []),
    ],
)
def test_words_are_whole(text, words):
    assert split_words(text) == words


@given(st.text() | st.text("a 好\u0301\n\x1c👍"))
def test_words_slice_the_text_and_lose_nothing(text):
    words = split_words(text)
    assert words == [text[start:end] for start, end in word_spans(text)]
    assert "".join(words) == "".join(text.split())


@given(st.lists(st.booleans(), max_size=12))
def test_marks_survive_the_trip_through_spans(marks):
    words = word_spans("ab  " * len(marks))
    spans = join_marked(words, marks)
    assert overlapped(words, spans).tolist() == marks
    assert len(spans) == (np.diff([0, *marks]) == 1).sum()


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 15)), max_size=3))
def test_a_word_is_marked_if_a_span_shares_a_character(spans):
    words = word_spans("one  two three ")
    plain = [any(set(range(*word)) & set(range(*span)) for span in spans) for word in words]
    assert overlapped(words, spans).tolist() == plain


@given(st.lists(st.integers(1, 300), min_size=1, max_size=60))
def test_batches_hold_every_row_once(lengths):
    lengths = np.array(lengths)
    plan = plan_batches(lengths, np.arange(len(lengths)), 8, 500, np.random.default_rng(0))
    assert sorted(np.concatenate(plan)) == list(range(len(lengths)))
    assert all(len(rows) <= 8 and len(rows) * lengths[rows].max() <= 560 for rows in plan)


def test_a_digest_tells_where_texts_end():
    assert (
        Corpus.from_words([["a"], ["b", "a"]]).digest
        != Corpus.from_words([["a", "b"], ["a"]]).digest
    )
