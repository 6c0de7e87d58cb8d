import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tellwhy.asking.cleaning import clean_text, is_non_answer, map_spans_to_cell


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('<div dir="ltr"><p>I&nbsp;paid <b>twice</b>.</p><br></div>', "I paid twice."),
        ("<style>p {color: red}</style><!-- a > b --><p>Late</p>", "Late"),
        ("Fish &amp; chips", "Fish & chips"),
        ("It works.\n\nOn Monday the team wrote:\n> Do you want\n> a refund?", "It works."),
        ("> Do you want a refund?\nNo.\n> Anything else?\nA manual.", "No. A manual."),
        ("Fine.\nOn 3 May, Ann <a@example.com>\nwrote:\n\nRefund me.", "Fine."),
        ("Fine.\r\n\r\n-----Original Message-----\r\nRefund me.", "Fine."),
        ("Fine.\n\nFrom: Ann\nSent: Monday\n\nRefund me.", "Fine."),
        ("Gut.\n\nAm Montag schrieb Ann:\n> Geld zurück", "Gut."),
        ("<p>Fine.</p><blockquote><p>Refund\nme.</p></blockquote><p>Bye</p>", "Fine. Bye"),
    ],
)
def test_clean_text_removes_markup_and_quoted_messages(cell, expected):
    assert " ".join(clean_text(cell).split()) == expected


@pytest.mark.parametrize(
    "cell",
    [
        "Dear <name>, the <div> tag breaks if a < b and c > d",
        "Results:\n> 50% of patients improved",
        "> Only a quotation\n> and nothing else",
        "From: Ann\nTo: Support\n\nRefund me.",
        "The doctor wrote:\nTake two a day.",
        "See below.\n--- Forwarded message ---\nFrom: Ann\nDate: Monday\nRefund me.",
        "R&D and AT&T",
    ],
)
def test_clean_text_keeps_other_text(cell):
    assert clean_text(cell) == cell


def test_spans_slice_the_cell_without_markup():
    cell = "<p>Hello.</p><p>I&nbsp;paid <b>twice</b></p><blockquote>Old</blockquote>"
    start = clean_text(cell).index("I paid twice")
    spans = map_spans_to_cell(cell, [(start, start + len("I paid twice"))])
    assert [cell[slice(*span)] for span in spans] == ["I&nbsp;paid ", "twice"]


FRAGMENTS = ["<p>", "</p>", "<br>", "<blockquote>", "</blockquote>", "&amp;", "\n", "> ", "a", "b "]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join))
def test_mapped_spans_contain_the_cleaned_words(cell):
    text = clean_text(cell)
    sliced = "".join(cell[slice(*span)] for span in map_spans_to_cell(cell, [(0, len(text))]))
    expected = text.replace(">", "").split()
    assert "".join(sliced.replace("&amp;", "&").replace(">", "").split()) == "".join(expected)


def test_non_answers_are_placeholders_only():
    placeholders = ["", "n/a", "N.A.", "-", "?", "No comment.", "(blank)", "Nothing to add", "idk"]
    answers = ["no", "Yes", "ok", "Nothing works", "No comment was answered", ":)", "5", "👍"]
    assert all(map(is_non_answer, placeholders))
    assert not any(map(is_non_answer, answers))
