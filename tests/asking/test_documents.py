import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tellwhy.asking.documents import Document, format_quote
from tellwhy.asking.evidence import select_passages
from tellwhy.asking.passages import split_passages

CELLS = [
    "",
    " ",
    "n/a",
    "The lid leaks. Refund me, please.",
    "<p>It is <b>far too</b> loud&nbsp;at night.</p><p>Fish &amp; chips.</p>",
    "It works now.\n\n> I want a refund\n> at once",
]


@given(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3))
def test_each_passage_maps_back_to_the_same_words_of_the_row(cells):
    document = Document.from_cells(cells, list("abc")[: len(cells)])
    row_text = "\n".join(filter(str.strip, cells))
    assert not any(hidden in document.text for hidden in ("<", "n/a", "at once"))
    for start, end in split_passages(document.text):
        quote = format_quote(row_text, document.map_spans([(start, end)]))
        assert quote.split() == document.text[start:end].split()


def test_plain_text_with_angle_brackets_is_quoted_as_it_is():
    assert format_quote("a <b> c <d> e", [(0, 5), (12, 13)]) == "a <b> … e"


def test_the_clause_that_gives_the_answer_is_selected_or_else_its_sentence():
    text = "We came at six. The soup was hot, but the waiter was rude."
    seen = []

    def classify(passages):
        seen.extend(passages)
        scores = [[0.6, 0.9 * ("rude" in p), 0.4 * ("soup" in p)] for p in passages]
        return np.array(scores)

    evidence = select_passages([text, text, "Rude."], np.array([1, 2, 1]), classify)
    quotes = [
        format_quote(t, spans) for t, spans in zip([text, text, "Rude."], evidence, strict=True)
    ]
    assert quotes == ["but the waiter was rude.", text[16:], "Rude."]
    assert len(seen) == len(set(seen)) == 3
