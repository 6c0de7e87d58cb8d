import pytest
from hypothesis import given
from hypothesis import strategies as st

from tellwhy.asking.llm.quotes import find_quote_spans


@pytest.mark.parametrize(
    ("text", "quote", "expected"),
    [
        ("It came LATE,\n again.", "late, again", ["LATE,\n again"]),
        ("😀 İstanbul Straße was closed", "STRASSE was", ["Straße was"]),
        ("le cafe\u0301 est froid", "café est", ["cafe\u0301 est"]),
        ("I didn’t get it", '"didn\'t get it."', ["didn’t get it"]),
        ("服务很差，再也不来了", "再也不来", ["再也不来"]),
        ("الخدمة سيئة جدا", "سيئة جدا", ["سيئة جدا"]),
        ("सेवा बहुत खराब थी", "बहुत खराब", ["बहुत खराब"]),
        ("서비스가 나빴어요", "서비스", ["서비스"]),
        ("ｶﾞｽが止まった", "ガス", ["ｶﾞｽ"]),
        ("so angry 😡", "😡", ["😡"]),
        (
            "cold soup, warm beer, slow staff",
            "cold soup ... slow staff",
            ["cold soup", "slow staff"],
        ),
        ("cold soup, slow staff", "slow staff ... cold soup", []),
        ("cold soup, slow staff", "cold soup ... rude staff", []),
        ("the clause is unfair", "fair", []),
        ("it cost 150", "50", []),
        ("le café", "cafe", []),
        ("It was fine.", "It was terrible.", []),
        ("Well... no", "...", []),
        ("anything", "", []),
    ],
)
def test_a_quote_is_kept_only_where_it_is_found(text, quote, expected):
    assert [text[start:end] for start, end in find_quote_spans(text, quote)] == expected


def test_the_verbatim_occurrence_is_preferred():
    assert find_quote_spans("Late? Not unlate but late.", "late") == [(21, 25)]


@given(st.lists(st.text(st.characters(categories=["Lu", "Ll"]), min_size=1), min_size=3), st.data())
def test_any_run_of_words_is_found_exactly(words, data):
    start = data.draw(st.integers(0, len(words) - 1))
    text, quote = " ".join(words), " ".join(words[start : start + 2])
    [span] = find_quote_spans(text, quote)
    assert text[slice(*span)] == quote
