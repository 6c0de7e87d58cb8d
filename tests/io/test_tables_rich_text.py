import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from tellwhy.core.errors import TellwhyError
from tellwhy.io import tables
from tellwhy.io.tables.frames import append_columns

PIECES = [*"a= \n\r\té😀\x00\x1b&\uffff", "_x0041_", "<r>", "</r>", "stale"]


def shown(path, column="A"):
    """Each cell below the header, with brackets around what is bold."""
    actual = []
    for cell in openpyxl.load_workbook(path, rich_text=True).active[column][1:]:
        assert cell.data_type != "f"
        parts = cell.value if isinstance(cell.value, list) else [cell.value]
        marked = (f"[{p}]" if getattr(p, "font", cell.font).b else str(p) for p in parts)
        # Only in rich text does openpyxl drop the mark that keeps _x0041_ from meaning A.
        actual.append(unescape("".join(marked).replace("][", "")).replace("A", "_x0041_"))
    return actual


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(PIECES), st.integers(0, 3)), min_size=1, max_size=8))
@example([("=", 1), ("stale", 2)])
@example([("😀", 3)])
@example([("<r>", 0), ("\r", 0), ("</r>", 0)])
@example([("<r>", 1), ("_x0041_", 1), ("</r>", 1)])
def test_the_union_is_marked_and_the_text_is_unchanged(tmp_path_factory, pieces):
    text, expected, spans = "", "", {"food_highlight": [], "service_highlight": []}
    for piece, tags in pieces:
        for bit, column_spans in enumerate(spans.values()):
            column_spans += [(len(text), len(text) + len(piece))] * (tags >> bit & 1)
        text, expected = text + piece, expected + (f"[{piece}]" if tags else piece)
    path = tmp_path_factory.mktemp("marked") / "a.xlsx"
    frame = append_columns(pd.DataFrame({"text": [text]}), {k: [v] for k, v in spans.items()})
    tables.write([frame, frame], path)
    assert tables.read(path)["text"].tolist() == [text] * 2
    assert shown(path) == [expected.replace("][", "")] * 2


def test_only_a_runs_own_highlights_are_marked_unless_others_are_named(tmp_path):
    path, texts = tmp_path / "a.xlsx", ["\ud83d cold tea", "hot tea", 12, "a _x0041_"]
    input_frame = pd.DataFrame({"Body": texts, "highlight": ["[[0, 1]]", "mine", None, "[[0, 5]]"]})
    table = append_columns(input_frame, {"highlight": [[(2, 6)], None, [(0, 2)], []]}, "Body")
    tables.write(table, path)
    assert shown(path) == ["\ufffd [cold] tea", "hot tea", "12", "a _x0041_"]
    tables.write(table, path, highlights="input_highlight")
    assert shown(path) == ["[\ufffd] cold tea", "hot tea", "12", "[a _x0041_]"]
    for frame in (input_frame, table.drop(columns="highlight")):
        tables.write(frame, path)
        assert shown(path)[0] == "\ufffd cold tea"
    tables.write(table[["highlight"]], path)
    assert shown(path)[0] == "[[2, 6]]"
    with pytest.raises(TellwhyError, match="must name columns"):
        tables.write(table, path, highlights=["absent"])


def test_a_full_cell_with_every_other_word_marked(tmp_path):
    text = "a\r" * 16_383
    frame = pd.DataFrame({"text": [text], "kept": [[(n, n + 1) for n in range(0, 4_000, 2)]]})
    tables.write(frame, tmp_path / "a.xlsx", highlights=["kept"])
    assert tables.read(tmp_path / "a.xlsx")["text"][0] == text
