import errno
import json
import os
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tellwhy.core.errors import TellwhyError
from tellwhy.io import tables
from tellwhy.io.tables.cells import is_missing, parse_spans
from tellwhy.io.tables.frames import append_columns
from tellwhy.io.tables.writing import WRITERS

PIECES = [*"a,;|\"'\n\r\t \\é😀\x00\x1b\u2028(", "NA", "007", "1.10", "text", "_x0041_", "<b>"]
FORMULAS = ["=", "- ", "+", "@", " ="]
WORDS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
CELLS = {
    "text": WORDS,
    "note": WORDS | st.none(),
    "count": st.integers(-(2**70), 2**70) | st.none(),
    "share": st.integers(-(10**9), 10**9).map(lambda n: n / 1000),
    "flag": st.booleans(),
    "tags": st.lists(WORDS, max_size=2),
}


def as_cell(value):
    """All that a format without types can keep."""
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return "" if is_missing(value) else str(value).removesuffix(".0")


@pytest.mark.parametrize("suffix", WRITERS)
@settings(max_examples=25)
@given(st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=5))
def test_any_table_survives_write_then_read(tmp_path_factory, suffix, rows):
    path = tmp_path_factory.mktemp("table") / f"a{suffix}"
    frame = pd.DataFrame(rows, dtype=object)
    tables.write([frame[:2], frame[2:]], path)
    back = tables.read(path)
    assert list(back) == list(frame)
    for name in frame:
        assert [*map(as_cell, back[name].tolist())] == [*map(as_cell, frame[name])]
    if "json" in suffix:
        assert back.to_dict("records") == rows


@st.composite
def highlighted(draw):
    before = draw(st.sampled_from([*FORMULAS, "", "\ud83d"])) + draw(WORDS)
    return before + "stale" + draw(WORDS), [[len(before), len(before) + 5]]


@pytest.mark.parametrize("suffix", WRITERS)
@settings(max_examples=25)
@given(st.lists(highlighted(), min_size=1, max_size=4))
def test_offsets_slice_the_text_in_the_same_file(tmp_path_factory, suffix, rows):
    path = tmp_path_factory.mktemp("table") / f"a{suffix}"
    frame = pd.DataFrame(rows, columns=["text", "highlight"], dtype=object)
    tables.write(frame.assign(spans=frame["highlight"].map(json.dumps), other="=1"), path)
    back = tables.read(path)
    for name in ("highlight", "spans"):
        pairs = zip(tables.get_texts(back), back[name].tolist(), strict=True)
        actual = [text[a:b] for text, spans in pairs for a, b in parse_spans(spans)]
        assert actual == ["stale"] * len(rows)


@pytest.mark.parametrize("suffix", WRITERS)
def test_long_numbers_and_nested_values_come_back_as_they_went_in(tmp_path, suffix):
    numbers = {
        "id": "12345678901234567890123",
        "d": "0.10000000000000000001",
        "e": "1.10",
        "f": "1e400",
    }
    cells = ", ".join(f'"{name}": {number}' for name, number in numbers.items())
    (tmp_path / "in.jsonl").write_text(f'{{{cells}, "meta": {{}}, "n": {{"a": [1, NaN]}}}}')
    tables.write(tables.read(tmp_path / "in.jsonl"), tmp_path / f"a{suffix}")
    row = tables.read(tmp_path / f"a{suffix}").iloc[0]
    assert [Decimal(str(row[name])) for name in numbers] == [*map(Decimal, numbers.values())]
    assert [parse_spans(row[name]) for name in ("meta", "n")] == [{}, {"a": [1, None]}]


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_full_disk_gives_one_message_and_keeps_the_old_file(tmp_path, monkeypatch, suffix):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("zipfile.ZipFile.write" if suffix == ".xlsx" else "os.fsync", full)
    (tmp_path / f"a{suffix}").write_text("old")
    with pytest.raises(TellwhyError, match="No space left on device"):
        tables.write(pd.DataFrame({"text": ["a"]}), tmp_path / f"a{suffix}")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_mention_is_left_alone_and_guarded_cells_are_counted(tmp_path, capsys):
    texts = ["@shop the cake was stale", "@SUM(A1)", "@a\n|b", "- stale cake"]
    tables.write(pd.DataFrame({"text": texts, "phone": ["+44 20", "", "", ""]}), tmp_path / "a.csv")
    assert tables.get_texts(tables.read(tmp_path / "a.csv")) == texts[:1] + [
        f"'{text}" for text in texts[1:]
    ]
    assert "4 cells got a leading apostrophe" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_half_of_an_emoji_in_a_name_is_mended_too(tmp_path, suffix):
    frame = pd.DataFrame([["a"]], columns=pd.Index(["cut \ud83d"], dtype=object))
    tables.write(frame, tmp_path / f"a{suffix}")
    assert tables.read(tmp_path / f"a{suffix}").to_dict("list") == {"cut \ufffd": ["a"]}


def test_offsets_follow_the_column_that_is_named_as_the_text(tmp_path):
    rows = {"title": ["=a", "b"], "body": ["stale cake", "- stale cake"]}
    frame = tables.read(rows, columns=["body"]).assign(
        food_highlight=[[[0, 5]], [[2, 7]]], spans=['[{"start": 0, "end": 5}]', '[[2, 7, "why"]]']
    )
    tables.write(frame, tmp_path / "a.csv", text="body")
    back = tables.read(tmp_path / "a.csv")
    assert back["food_highlight"].map(json.loads).tolist() == [[[0, 5]], [[3, 8]]]
    assert back["spans"].map(json.loads).tolist() == [[{"start": 0, "end": 5}], [[3, 8, "why"]]]
    assert frame["body"][1] == "- stale cake"
    with pytest.raises(TellwhyError, match="Name one with text="):
        tables.write(frame, tmp_path / "a.csv")


def test_what_a_sheet_cannot_hold_is_refused_without_writing():
    for frame, message in (
        (pd.DataFrame({"note": ["a", "😀" * 20_000]}), "Row 2 of the column 'note'"),
        (pd.DataFrame(index=range(1_048_576)), "1,048,575 rows"),
    ):
        tables.check_fits(frame, "a.csv")
        with pytest.raises(TellwhyError, match=message):
            tables.check_fits(frame, "a.xlsx")


def test_no_output_replaces_a_file_of_a_folder_that_is_read(tmp_path):
    inner = tmp_path / "rows" / "part" / "a.csv"
    inner.parent.mkdir(parents=True)
    inner.touch()
    os.link(inner, tmp_path / "link.csv")
    for source in (inner, tmp_path / "rows", f"{tmp_path}/rows:train[:5]"):
        tables.check_output_is_not_input([inner.with_name("new.csv")], [source, None])
        for out in (inner, tmp_path / "link.csv"):
            with pytest.raises(TellwhyError, match="one of this command's inputs"):
                tables.check_output_is_not_input([out], [source])


@pytest.mark.filterwarnings("error")
def test_the_columns_of_many_tags_are_added_without_a_warning():
    frame = pd.DataFrame({"text": ["a", "b"], "0_label": [1, 2]}, index=[7, 7])
    table = append_columns(frame, {f"{tag}_label": ["x", None] for tag in range(200)})
    assert table.shape == (2, 202) and table["input_0_label"].tolist() == [1, 2]
    assert table["199_label"].tolist() == ["x", None]


@pytest.mark.parametrize(("index", "expected"), [(["T-9"], ["index", "text"]), ([9], ["text"])])
def test_an_unnamed_index_is_written_if_it_holds_strings(tmp_path, index, expected):
    tables.write(pd.DataFrame({"text": ["Good."]}, index), tmp_path / "a.csv")
    assert list(tables.read(tmp_path / "a.csv")) == expected
