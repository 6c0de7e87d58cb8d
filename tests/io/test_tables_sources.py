import datetime
import gzip
import io
import sys
from types import SimpleNamespace

import datasets
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from tellwhy import cli
from tellwhy.core import labels
from tellwhy.core.errors import TellwhyError
from tellwhy.io import tables

CSV = "zip,text\n00501,good cake\n02134,NA\n"
ROWS = {"zip": ["00501", "02134"], "text": ["good cake", "NA"]}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        (directory / name).write_text(content)
    return directory


def test_every_source_gives_the_same_rows(tmp_path, monkeypatch):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    (tmp_path / "unicode.txt").write_text(CSV.replace(",", "\t"), "utf-16")
    parts = {"a.csv": "zip,text\n00501,good cake\n", "b/test run.csv": "Text;zip\nNA;02134\n"}
    write_files(tmp_path / "parts", parts | {".hidden.csv": "x", "README.txt": "About"})
    write_files(tmp_path / "splits", {"train.csv": CSV, "test.csv": "zip,text\n1,other\n"})
    for name in ("a.csv.gz", "parts", "splits", "splits:train"):
        assert tables.read(tmp_path / name).to_dict("list") == ROWS
    assert tables.read(tmp_path / "unicode.txt", encoding="utf-16").to_dict("list") == ROWS
    for piped in (CSV, '{"zip": "00501", "text": "good cake"}\n{"zip": "02134", "Text": "NA"}\n'):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
        assert tables.read("-").to_dict("list") == tables.read("-").to_dict("list") == ROWS


def test_unlike_files_in_a_folder_are_not_joined(tmp_path):
    with pytest.raises(TellwhyError, match=r"b\.csv has the columns"):
        tables.read(write_files(tmp_path, {"a.csv": CSV, "b.csv": "text\nfine\n"}))
    with pytest.raises(TellwhyError, match="mixes tables and"):
        tables.read(write_files(tmp_path, {"c.txt": "fine"}))


def test_a_text_file_has_a_text_a_line_and_a_folder_a_text_a_file(tmp_path):
    lines = ['Good, really "good"', '"Bad; very', "1,000 thanks"]
    write_files(tmp_path, {"a.txt": "\n\n".join(lines) + "\n", "b/train.txt": "Late."})
    assert tables.read(tmp_path / "a.txt").to_dict("list") == {"text": lines}
    assert tables.read(tmp_path).to_dict("list") == {
        "file": ["a.txt", "b/train.txt"],
        "text": ["\n\n".join(lines), "Late."],
    }


@pytest.mark.parametrize(
    "first", ["Great,would buy again", "Good\tcake", "Nice, text, and more", "Good, really"]
)
def test_a_first_line_with_a_delimiter_is_still_a_text(tmp_path, first):
    lines = [first, "Bad, very", "awful", "fine"]
    write_files(tmp_path, {"a.txt": "\n".join(lines)})
    assert tables.read(tmp_path / "a.txt").to_dict("list") == {"text": lines}


@pytest.mark.parametrize(
    "content", ["Reviews\n\n" + CSV, CSV.replace(",", ", "), CSV.replace("text", "review")]
)
def test_a_table_in_a_text_file_is_a_table(tmp_path, content):
    write_files(tmp_path, {"a.txt": content})
    assert tables.get_texts(tables.read(tmp_path / "a.txt")) == ROWS["text"]


def test_keys_that_differ_in_case_stay_apart_if_a_row_has_both():
    frame = tables.read([{"text": "a", "Text": "b"}, {"Text": "c"}])
    assert frame["Text"].tolist() == ["b", "c"]
    assert tables.get_texts(frame) == ["a", ""]


@pytest.mark.parametrize("name", ["a.xlsx", "a.xlsm"])
def test_a_workbook_is_read_as_a_person_sees_it(tmp_path, capsys, name):
    day, typed = datetime.date(2024, 3, 4), "file_x0041_name\r\nx005F_"
    with xlsxwriter.Workbook(tmp_path / name) as book:
        old, _, now, more = map(book.add_worksheet, ["Old", "Empty", "Now", "More"])
        for sheet in (old, more):
            sheet.write_column(0, 0, ["text", sheet.name])
        now.activate()
        old.hide()
        now.write_row(0, 0, ["text", "zip", "day", "at", "sum", "none", "styled"])
        forms = ["General", "00000\\-0000", "yyyy-mm-dd", "yyyy-mm-dd hh:mm"]
        for index, (value, form) in enumerate(zip([typed, 5010001, day, day], forms, strict=True)):
            now.write(1, index, value, book.add_format({"num_format": form}))
        now.write_formula(1, 4, "=1+1", None, 2)
        now.write_blank(1, 6, None, book.add_format({"bold": True}))
    row = tables.read(tmp_path / name).iloc[0].tolist()
    assert row == [typed, "00501-0001", day, datetime.datetime(2024, 3, 4), 2, None, None]
    assert "--sheet picks one of ['More']" in capsys.readouterr().err
    assert tables.read(tmp_path / name, sheet="Old")["text"].tolist() == ["Old"]


def test_a_formula_without_a_stored_result_is_not_read_as_blank(tmp_path):
    book = openpyxl.Workbook()
    for row in (["text"], ["good"], ['=A2&" cake"']):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(TellwhyError, match="cell A3: the formula has no stored result"):
        tables.read(tmp_path / "a.xlsx")


def test_a_dataset_keeps_the_names_of_its_classes_wherever_it_is(tmp_path):
    features = {
        "content": datasets.Value("string"),
        "label": datasets.ClassLabel(names=["bad", "good"]),
    }
    columns = {"content": ["a", "b", "c"], "label": [0, 1, -1]}
    dataset = datasets.Dataset.from_dict(columns, datasets.Features(features))
    dataset.to_parquet(file := tmp_path / "hub" / "test.parquet")
    datasets.DatasetDict(test=dataset).save_to_disk(tmp_path / "disk")
    streaming = dataset.to_iterable_dataset()
    for source in (file, f"{tmp_path}/hub:test", f"{tmp_path}/disk:test", dataset, streaming):
        frame = tables.read(source)
        assert frame.to_dict("list") == columns
        for column in (tables.get_labels(frame), frame["label"]):
            assert labels.match(column, ["good", "bad"], by_index=True).tolist() == [1, 0, -1]
        assert len(tables.read(source, limit=2)) == 2
    with pytest.raises(TellwhyError, match="split 'train'"):
        tables.read(tmp_path / "disk")


def test_a_short_hub_name_needs_the_network_once_and_a_refusal_keeps_its_remedy(monkeypatch):
    def load(name, subset, split):
        if subset is None:
            raise ValueError("Config name is missing.\nPlease pick one among: ['en', 'de']")
        return datasets.Dataset.from_dict({"text": [f"{name} {split}"]})

    monkeypatch.setattr(datasets, "load_dataset", load)
    monkeypatch.setattr("huggingface_hub.dataset_info", lambda n: SimpleNamespace(id=f"owner/{n}"))
    with pytest.raises(TellwhyError, match=r"one among: \['en', 'de'\]"):
        tables.read("polarity:test")
    monkeypatch.setattr("huggingface_hub.dataset_info", None)
    assert tables.read("polarity:test", subset="en")["text"].tolist() == ["owner/polarity test"]


def test_text_that_the_terminal_cannot_encode_is_spelled_out(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    monkeypatch.setattr("cyclopts.App.__call__", lambda *_: print("café 好", end="", flush=True))
    assert cli.main([]) == 0
    assert sys.stdout.buffer.getvalue() == b"caf\xe9 \\u597d"


@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("orient", ["split", "index", "columns", "records", "table"])
def test_json_as_pandas_saves_it(tmp_path, orient, rows):
    frame = pd.DataFrame({"text": ["Good.", "Bad.", "Fine."], "label": ["a", "b", "a"]})[:rows]
    frame.to_json(tmp_path / "rows.json", orient=orient)
    assert tables.read(tmp_path / "rows.json")[["text", "label"]].to_dict() == frame.to_dict()


def test_hidden_rows_are_read_and_counted(tmp_path, capsys):
    book = openpyxl.Workbook()
    for text in ("text", "Shown.", "Filtered out.", "Shown too."):
        book.active.append([text])
    book.active.row_dimensions[3].hidden = True
    book.save(tmp_path / "rows.xlsx")
    assert tables.read(tmp_path / "rows.xlsx")["text"].tolist() == [
        "Shown.",
        "Filtered out.",
        "Shown too.",
    ]
    assert "has 1 hidden or filtered rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["T-9", "T-2", "T-5"]),
        pd.Index([9, 2, 5]),
        pd.Index([9, 2, 5], name="id"),
        pd.RangeIndex(100, 130, 10),
        pd.RangeIndex(3, name="id"),
    ],
)
def test_ids_in_the_index_of_a_parquet_file_come_back(tmp_path, index):
    frame = pd.DataFrame({"text": ["Good.", "Bad.", "Fine."]}, index)
    frame.to_parquet(tmp_path / "rows.parquet")
    chunks = tables.read_chunks(tmp_path / "rows.parquet", tables.ReadOptions(), ["text"], 2)
    assert pd.concat(chunks).to_dict("list") == frame.reset_index().to_dict("list")
    frame.reset_index(drop=True).to_parquet(tmp_path / "plain.parquet")
    assert list(tables.read(tmp_path / "plain.parquet")) == ["text"]


@pytest.mark.parametrize("orient", ["split", "index", "columns", "table"])
def test_ids_in_the_index_of_a_json_file_come_back(tmp_path, orient):
    frame = pd.DataFrame({"text": ["Good.", "Bad."], "stars": [5, 1]}, ["T-9", "T-2"])
    frame.to_json(tmp_path / "rows.json", orient=orient)
    assert tables.read(tmp_path / "rows.json").to_dict() == frame.reset_index().to_dict()


RESPONSES = [[f"2026-01-0{day} 10:00", f"R_{day}", f"Late by {day} days."] for day in range(1, 8)]
QUALTRICS = [["StartDate", "ResponseId", "Q1"], ["Start Date", "Response ID", "Any comments?"]]


def write_rows(path, rows):
    tables.write(pd.DataFrame(rows[1:], columns=rows[0]), path)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
@pytest.mark.parametrize(
    "header",
    [
        QUALTRICS,
        [["Start Date", "Respondent ID", "Which?"], [None, None, "Other (please specify)"]],
        [*QUALTRICS, ['{"ImportId":"startDate"}', '{"ImportId":"_id"}', '{"ImportId":"QID1"}']],
        [["V1", "V2", "Q1"], ["Datum", "Kennung", "Noch etwas?"], ["{'ImportId': 'start'}"] * 3],
        [["Start Date", "Respondent ID", "Any comments?"], [None, None, "Open-Ended Response"]],
    ],
)
def test_the_extra_header_rows_of_a_survey_are_not_responses(tmp_path, header, suffix):
    path = write_rows(tmp_path / f"survey{suffix}", header + RESPONSES + header + RESPONSES)
    frame = tables.read(path)
    assert (list(frame), frame.to_numpy().tolist()) == (header[0], RESPONSES * 2)


def test_a_row_that_may_be_a_second_header_needs_data_row(tmp_path):
    header = [["start", "id", "Q1"], ["Beginn", "Kennung", "Noch etwas?"]]
    path = write_rows(tmp_path / "survey.csv", header + RESPONSES)
    with pytest.raises(TellwhyError, match=r"row 2 may be a second header.*--data-row 3"):
        tables.read(path)
    assert [len(tables.read(path, data_row=row)) for row in (2, 3)] == [8, 7]
    write_rows(path, [header[0], ["unknown", "R_0", "Fine."], *RESPONSES])
    assert len(tables.read(path)) == 8
