import datetime
import json

import openpyxl
import pandas as pd
import pytest

from tellwhy.core import labels
from tellwhy.core.errors import TellwhyError
from tellwhy.io import tables

TEXTS = ["good, really", "NA", "two\nlines", "null"]
CLEAN = 'id,text,label\n007,"good, really",1\n08,NA,0\n9,"two\nlines",1\n10,null,0\n'
FORMATS = [".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet"]


def write_file(tmp_path, content, name="data.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("1\n", "1\r\n").replace("0\n", "0\r\n").replace("label\n", "label\r\n"),
        'id;text;label\n007;good, really;1\n08;NA;0\n9;"two\nlines";1\n10;null;0\n',
        'sep=;\nid;text;label\n007;good, really;1\n08;NA;0\n9;"two\nlines";1\n10;null;0\n',
        CLEAN.replace("\n08", "\n\n,,\n08") + ",,\n",
        'id, text, label\n007, "good, really", 1\n08, NA, 0\n9, "two\nlines", 1\n10, null, 0\n',
        "Reviews of 2026\n\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        "Reviews\n" + CLEAN.replace("label\n", "label,2026\n"),
        "Reviews,,\nExported on Monday, by hand\n" + CLEAN,
        CLEAN.replace("text,label", "Text,LABEL"),
        CLEAN.replace("text,", " text ,"),
        CLEAN.replace('",1\n08', '",1.0\n08'),
        CLEAN.replace("\n08", "\nid,text,label\n08"),
    ],
)
def test_files_as_people_save_them_equal_the_clean_one(tmp_path, content):
    frame = tables.read(write_file(tmp_path, content))
    classes, index = labels.encode(tables.get_labels(frame))
    assert tables.get_texts(frame) == TEXTS
    assert (classes, index.tolist()) == ([0, 1], [1, 0, 1, 0])
    assert frame["id"].tolist() == ["007", "08", "9", "10"]


def test_one_column_keeps_its_commas_and_its_empty_text(tmp_path):
    frame = tables.read(write_file(tmp_path, 'text\ngood, really\n""\nbad; very\n'))
    assert frame["text"].tolist() == ["good, really", "", "bad; very"]


@pytest.mark.parametrize(
    "content",
    [
        "review,kind\ngood,text\nbad,video\n",
        ",message,type\n0,hi,text\n1,bye,text\n",
        ",type\n0,text\n1,image\n",
        "id,message,\n0,hi,text\n1,bye,image\n",
        "day,kind,note\n2024-01-02,text,label\n2024-01-03,image,none\n",
        "type\ntext\nimage\n",
    ],
)
def test_a_cell_that_says_text_is_not_taken_for_the_header(tmp_path, content):
    frame = tables.read(write_file(tmp_path, content))
    assert (",".join(frame.columns), len(frame)) == (content.split()[0], 2)


def test_a_tsv_whose_quotes_could_join_rows_needs_an_option(tmp_path):
    path = write_file(tmp_path, 'id\ttext\n1\t"Best ever\n2\tbad\n3\tTV of 55"\n4\tfine\n', "a.tsv")
    with pytest.raises(TellwhyError, match=r"lines 2 to 4.*--no-quotes"):
        tables.read(path)
    assert [len(tables.read(path, quotes=quotes)) for quotes in (False, True)] == [4, 2]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("text\ncafé\n".encode("cp1252"), "a.csv", "--encoding"),
        ("text,label\na,1\n".encode("utf-16"), "a.csv", "--encoding"),
        ('text,label\n"open,1\nnext,0\n', "a.csv", "line 2.*--no-quotes"),
        ("text,label\nfine,1\ngood, really,1\n", "a.csv", "row 3.*3 cells"),
        ("text,text\na,b\n", "a.csv", "more than one column"),
        ("", "a.csv", "empty"),
        ("text,label\n", "a.csv", "no rows"),
        ('{"text": "a"}\n{"text": \n', "a.jsonl", "line 2"),
        ("not a zip", "a.xlsx", "could not be read"),
        ("not arrow", "a.parquet", "could not be read"),
        ("[1, 2", "a.json", "could not be read"),
        ("plain", "a.csv.gz", "could not be read"),
        ("plain", "a.xlsx.gz", "could not be read"),
        ("a", "a.docx", "suffix must be"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, content, name, message):
    with pytest.raises(TellwhyError, match=message):
        tables.read(write_file(tmp_path, content, name))


def test_options_settle_what_was_ambiguous(tmp_path):
    legacy = write_file(tmp_path, "text\ncafé\n".encode("cp1252"))
    assert tables.read(legacy, encoding="cp1252")["text"][0] == "café"
    raw = write_file(tmp_path, 'text\tlabel\n"Great" film\t1\n', "a.tsv")
    assert tables.read(raw, quotes=False)["text"][0] == '"Great" film'
    frame = tables.read(write_file(tmp_path, "text,label\na,NA\nb,EU\nc,\n"))
    with pytest.raises(TellwhyError, match="--missing"):
        tables.get_labels(frame)
    assert tables.get_labels(frame, options=tables.ReadOptions(missing=("NA",))).tolist() == [
        None,
        "EU",
        None,
    ]
    assert tables.get_labels(frame, options=tables.ReadOptions(missing=("",))).tolist() == [
        "NA",
        "EU",
        None,
    ]


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_gives_back_what_was_written(tmp_path, suffix):
    frame = pd.DataFrame({"id": ["007", "1e3", "-5", "x"], "text": TEXTS, "n": [1, 2, 3, 4]})
    tables.write([frame[:3], frame[3:]], tmp_path / f"a{suffix}")
    assert tables.read(tmp_path / f"a{suffix}").to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_integers_with_gaps_stay_integers(tmp_path, suffix):
    rows = [{"text": "a", "id": 2**60 + 1, "spans": [[0, 1]]}, {"text": "b", "id": None}]
    tables.write(tables.read(rows), tmp_path / f"a{suffix}")
    chunks = tables.read_chunks(tmp_path / f"a{suffix}", tables.ReadOptions(), ["text"], 1)
    tables.write(chunks, tmp_path / "b.json")
    assert json.loads((tmp_path / "b.json").read_text()) == [rows[0], rows[1] | {"spans": None}]


def test_formulas_stay_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "+cmd", "-5", "{=1}", "<r>a</r>", "http://a.example"]
    for name in ("a.csv", "a.xlsx"):
        tables.write(pd.DataFrame({"text": texts}), tmp_path / name)
    assert (
        tables.get_texts(tables.read(tmp_path / "a.csv"))
        == ["'" + t for t in texts[:3]] + texts[3:]
    )
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in texts]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = write_file(tmp_path, "old", "a.xlsx")
    with pytest.raises(TellwhyError, match="too long"):
        tables.write(pd.DataFrame({"text": ["x" * 40_000]}), path)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def test_lists_and_frames():
    for data in (
        ["a", "b"],
        [{"text": "a"}, {"text": "b"}],
        {"text": ["a", "b"]},
        pd.Series(["a", "b"], [7, 3]),
        {"text": pd.Series(["a", "b"], [7, 3]), "label": pd.Series([0, 1])},
        {"text": {"0": "a", "1": "b"}},
        {"count": 2, "data": [{"text": "a"}, {"text": "b"}]},
    ):
        assert tables.get_texts(tables.read(data)) == ["a", "b"]


def test_a_limit_draws_from_all_of_a_sorted_file():
    frame = tables.read({"text": list("a" * 50 + "b" * 50)}, limit=20)
    assert len(frame) == 20
    assert set(frame["text"]) == {"a", "b"}


def test_an_absurdly_long_text_is_refused():
    with pytest.raises(TellwhyError, match="limit is 1,000,000"):
        tables.get_texts(tables.read(["x" * 1_000_001]))


def test_an_empty_cell_leaves_a_column_of_integers_as_integers(tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\na,0\nb,\nc,1\n")
    assert labels.encode(tables.get_labels(tables.read(tmp_path / "rows.csv")))[0] == [0, 1]


def test_times_come_back_from_a_workbook_and_infinity_is_valid_json(tmp_path):
    row = {"at": datetime.time(9, 30), "took": datetime.timedelta(hours=30), "size": float("inf")}
    for name in ("rows.xlsx", "rows.jsonl"):
        tables.write(pd.DataFrame([row], dtype=object), tmp_path / name)
    assert tables.read(tmp_path / "rows.xlsx").iloc[0].to_dict() == row | {"size": "inf"}
    assert json.loads((tmp_path / "rows.jsonl").read_text())["size"] == "inf"


def test_the_only_column_of_words_is_the_text_and_is_named_once(tmp_path, capsys):
    path = write_file(tmp_path, "id,day,review,mood\nr1,2024-01-02,good cake,happy\nr2,,,sad\n")
    frame = tables.read(path, columns=("text", "mood"))
    assert tables.resolve_text_column(frame, "text", ("text", "mood")) == "review"
    assert capsys.readouterr().err.count("taken from 'review'") == 1
    assert tables.resolve_text_column(frame, "text") == "text"  # mood holds words too


@pytest.mark.parametrize(
    "content", ["title,body\nHello,good cake\n", "good cake\nbad soup\n", "1,good cake\n2,bad\n"]
)
def test_two_columns_of_words_or_no_header_need_a_name(tmp_path, content):
    with pytest.raises(TellwhyError, match=r"no column 'text'. The columns are"):
        tables.get_texts(tables.read(write_file(tmp_path, content)))


def test_a_nested_text_is_reached_by_its_path_and_never_read_as_a_repr():
    frame = tables.read([{"review": {"text": "good", "parts": ["a", "b"]}}, {"review": None}])
    assert tables.get_texts(frame, "review.text") == ["good", ""]
    assert tables.get_texts(frame, "review.parts.1") == ["b", ""]
    for name, message in (("review", "is a dict"), ("review.typo", "no column 'review.typo'")):
        with pytest.raises(TellwhyError, match=message):
            tables.get_texts(frame, name)
