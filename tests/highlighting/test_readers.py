import gzip
import json

import pytest

from tellwhy import highlighting as h
from tellwhy.core.errors import TellwhyError


def shown(frame):
    return [
        (row.text, row.label, [row.text[a:b] for a, b in row.spans or ()])
        for row in frame.itertuples()
    ]


def write_lines(path, *rows):
    path.write_text("\n".join(json.dumps(row) for row in rows))
    return path


@pytest.mark.parametrize("one_file", [False, True])
def test_eraser(tmp_path, one_file):
    documents = {"a.txt": "a dull film .\nvery  slow", "b.txt": "fine"}
    if one_file:
        write_lines(
            tmp_path / "docs.jsonl", *({"docid": k, "document": v} for k, v in documents.items())
        )
    else:
        (tmp_path / "docs").mkdir()
        for name, text in documents.items():
            (tmp_path / "docs" / name).write_text(text)
    evidences = [
        [{"docid": "a.txt", "start_token": a, "end_token": b}] for a, b in ((1, 2), (4, 6))
    ]
    write_lines(
        tmp_path / "val.jsonl",
        {"annotation_id": "x", "classification": "NEG", "evidences": evidences, "docids": None},
        {"annotation_id": "b.txt", "classification": "POS", "evidences": []},
    )
    expected = [("a dull film . very slow", "NEG", ["dull", "very slow"]), ("fine", "POS", [])]
    assert shown(h.read_eraser(tmp_path, "val")) == expected
    with pytest.raises(TellwhyError, match=r"train\.jsonl"):
        h.read_eraser(tmp_path)


def test_hatexplain_takes_strict_majorities(tmp_path):
    def post(labels, *rationales):
        annotators = [{"label": label} for label in labels]
        return {
            "post_tokens": ["you", "silly", "goose"],
            "annotators": annotators,
            "rationales": rationales,
        }

    posts = {"1": post("oon", [0, 1, 1], [0, 1, 0], [1]), "2": post("nnn"), "3": post("onh")}
    path = write_lines(tmp_path / "dataset.json", posts)
    write_lines(tmp_path / "post_id_divisions.json", {"test": ["2"]})
    expected = [("you silly goose", "o", ["silly"]), ("you silly goose", "n", [])]
    assert shown(h.read_hatexplain(path)) == expected
    assert shown(h.read_hatexplain(path, "test")) == expected[1:]


def test_beer(tmp_path):
    row = {
        "x": ["gold", "hue", "no", "smell"],
        "y": [0.6, 0.4, 0.5, 1, 1],
        "0": [[0, 2]],
        "1": [[2, 4]],
    }
    path = write_lines(tmp_path / "annotations.json", row)
    assert shown(h.read_beer(path)) == [("gold hue no smell", "positive", ["gold hue"])]
    assert shown(h.read_beer(path, "aroma")) == [("gold hue no smell", "negative", ["no smell"])]
    (tmp_path / "train.gz").write_bytes(
        gzip.compress(b"0.2 1 1 1 1\tmurky pour\n0.5 1 1 1 1\tok\n")
    )
    assert shown(h.read_beer(tmp_path / "train.gz")) == [("murky pour", "negative", [])]


def test_r2a(tmp_path):
    path = tmp_path / "hotel_Location.train"
    path.write_text('task\tlabel\ttext\trationale\nh\t1\t" near town\t0 1 1 0\nh\t0.0\tfar\t\n')
    assert shown(h.read_r2a(path)) == [('" near town', 1, ["near town"]), ("far", 0, [])]
    path.write_text("label\ttext\trationale\n1\tnear town\t1\n")
    with pytest.raises(TellwhyError, match="2 tokens needs as many marks"):
        h.read_r2a(path)


def test_tokens_and_marks(tmp_path):
    rows = write_lines(
        tmp_path / "a.jsonl", {"tokens": ["New York", "é"], "marks": [0, 1], "label": 1}
    )
    assert shown(h.read_marked_tokens(rows)) == [("New York é", 1, ["é"])]
    (tmp_path / "a.csv").write_text('words,marks,label\nso good,0 1,a\n"[""x""]",[1],b\n')
    expected = [("so good", "a", ["good"]), ("x", "b", ["x"])]
    assert shown(h.read_marked_tokens(tmp_path / "a.csv", tokens="words")) == expected
