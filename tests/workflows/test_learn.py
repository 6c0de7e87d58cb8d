import datetime
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest

import tellwhy as tw
from tellwhy.cli import main
from tellwhy.io.runs import Run
from tellwhy.workflows.demo import tickets
from tests.asking.words import REFUND_WORDS, Words, ask
from tests.workflows import small

ADDED = ["prediction", "probability", "answered_by"]
ODD = ["=1+1 where is my money", "Café 🙂 wants a refund", "1/2", ""]
GERMAN = "Ich habe die Jacke letzte Woche bestellt und möchte jetzt mein Geld zurück."
ROWS = pd.DataFrame({"body": [*tickets(230)["text"], *ODD, GERMAN]})
ROWS["store"] = np.resize(["North", "north ", "South", ""], len(ROWS))
ROWS["id"] = [f"{n:05}" for n in range(len(ROWS))]


def truth(texts):
    return ["yes" if any(word in text for word in REFUND_WORDS) else "no" for text in texts]


def filled(sheet):
    return sheet.assign(label=truth(sheet["text"]))


def wrong(table):
    answered = table.dropna(subset="prediction")
    return (answered["prediction"] != truth(answered["body"])).sum()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its readers take a question about an invoice for a refund, and its file is gone."""
    folder = tmp_path_factory.mktemp("learn")
    tw.write(ROWS, folder / "tickets.jsonl")
    readers = [Words(name, (*REFUND_WORDS, "invoice"), noise=3) for name in "ab"]
    options = {"readers": readers, "highlighter": small.highlighter(), "text": "body"}
    ask(folder / "tickets.jsonl", out=folder / "run", by="store", limit=150, **options)
    (folder / "tickets.jsonl").unlink()
    return folder / "run"


@pytest.fixture(scope="module")
def before(run):
    return tw.read(run / "answers.csv").replace({"prediction": {"": None}})


def test_labels_stand_teach_and_carry_on_while_an_audit_only_measures(run, before, tmp_path):
    first = filled(tw.review(run, rows=30))
    table = tw.learn(run, first, out=tmp_path / "1")
    assert wrong(table) < wrong(before)
    assert table["prediction"][first["row"] - 1].tolist() == first["label"].tolist()
    assert set(table["answered_by"][ROWS["body"].isin(first["text"])]) == {"person"}
    assert tw.read(tmp_path / "1/answers.csv")[list(ROWS)].equals(before[list(ROWS)])
    assert table.attrs["results"]["estimates"] is None
    same = table["answered_by"] == "small model"
    served = tw.predict(tmp_path / "1", ROWS)
    pd.testing.assert_frame_equal(served[same][ADDED], table[same][ADDED], atol=1e-4)
    assert "person" not in set(served["answered_by"])
    probabilities = tw.load(tmp_path / "1").predict_proba(first["text"]).max(1)
    assert np.allclose(probabilities, served["probability"][first["row"] - 1], atol=1e-4)

    audit = filled(tw.review(tmp_path / "1", rows=60, audit=True))
    assert not set(audit["text"]) & set(first["text"]) and audit["text"].is_unique
    assert list(audit) == ["row", "text", "label", "run"]
    results = tw.learn(tmp_path / "1", audit, out=tmp_path / "2").attrs["results"]
    assert (results["labelled"], results["audited"]) == (30, 60)
    for group in results["by"]["groups"]:
        in_group = ROWS["store"].str.strip().str.lower() == group["name"].lower()
        answers = truth(ROWS["body"][in_group & table["prediction"].notna()])
        assert (
            group["intervals"][1][0]
            <= answers.count("yes") / len(answers)
            <= group["intervals"][1][2]
        )
    low, _, high = results["estimates"]["share"]["yes"]
    assert low <= truth(table.dropna(subset="prediction")["body"]).count("yes") / 233 <= high

    # With every label of the audit turned round, later learning must reach the same model.
    flipped = audit.assign(label=audit["label"].map({"yes": "no", "no": "yes"}))
    assert tw.learn(tmp_path / "1", flipped, out=tmp_path / "f").attrs["verdict"] == "nothing found"
    second = filled(tw.review(tmp_path / "2", rows=20))
    assert not set(second["text"]) & {*audit["text"], *first["text"]}
    last = tw.learn(tmp_path / "2", second, audit[["text", "label"]], out=tmp_path / "3")
    tw.learn(tmp_path / "f", second, out=tmp_path / "f", overwrite=True)
    ours, theirs = (Run.open(tmp_path / name).manifest["files"] for name in "3f")
    assert ours["answerer.safetensors"] == theirs["answerer.safetensors"]
    assert (last.attrs["results"]["labelled"], last.attrs["results"]["audited"]) == (50, 60)
    assert last["prediction"][first["row"] - 1].tolist() == first["label"].tolist()


def test_a_workbook_offers_the_answers_and_survives_a_spreadsheet(run, tmp_path, capsys):
    path = tmp_path / "audit.xlsx"
    assert main(["review", str(run), "--audit", "--rows", "999", "--out", str(path)]) == 0
    book = openpyxl.load_workbook(path)
    [offer] = book["labels"].data_validations.dataValidation
    assert offer.formula1 == "answers!$A$1:$A$2" and book["answers"]["A2"].value == "yes"
    lines = list(book["labels"].iter_rows(min_row=2))
    for _, text, label, _ in lines:
        assert text.data_type == "s" and label.value is None
        label.value = {"yes": " Yes", "no": False}[truth([text.value])[0]]
        if text.value == "1/2":
            text.value = datetime.date(2024, 1, 2)
    book.save(path)
    assert main(["review", str(run), "--out", str(path)]) == 1
    assert main(["learn", str(run), str(path), "--out", str(tmp_path / "new")]) == 0
    table = tw.read(tmp_path / "new/answers.csv").replace({"prediction": {"": None}})
    yes = truth(ROWS["body"]).count("yes")
    assert wrong(table) == 0
    assert Run.open(tmp_path / "new").results["estimates"]["share"]["yes"] == [yes / 233] * 3
    shown = capsys.readouterr()
    assert "may hold labels" in shown.err and "True share" in shown.out and "By store" in shown.out


def test_a_corrected_answers_file_teaches_only_what_was_changed(run, before, tmp_path):
    edited, changed = before.copy(), [3, 230, 231, 234]
    wanted = ["no" if before["prediction"][row] == "yes" else "yes" for row in changed]
    edited.loc[changed, "prediction"] = wanted
    edited["probability"] = pd.to_numeric(edited["probability"]).round(2)
    edited = edited.drop([0, 9]).sort_values("body")
    edited.to_csv(
        tmp_path / "a.csv", sep=";", decimal=",", encoding="cp1252", errors="replace", index=False
    )
    with pytest.raises(tw.TellwhyError, match="--encoding cp1252"):
        tw.learn(run, tmp_path / "a.csv")
    windows = tw.ReadOptions(encoding="cp1252")
    table = tw.learn(run, tmp_path / "a.csv", out=tmp_path / "new", reading=windows)
    assert table["prediction"][changed].tolist() == wanted
    assert table.attrs["results"]["labelled"] == 4 and table.attrs["results"]["refused"] == 0
    with pytest.raises(tw.TellwhyError, match="not that of this run"):
        tw.learn(tmp_path / "new", tmp_path / "a.csv", reading=windows)


def test_answers_from_before_or_after_an_audit_are_not_taken_for_corrections(run, before, tmp_path):
    audit = tw.review(run, rows=3, audit=True)
    audit["label"] = before["prediction"][audit["row"] - 1].map({"yes": "no", "no": "yes"}).values
    after = tw.learn(run, audit, out=tmp_path)
    for folder, answers in (tmp_path, before), (run, after):
        with pytest.raises(tw.TellwhyError, match="not that of this run"):
            tw.learn(folder, answers)


def test_texts_that_differ_in_case_keep_their_own_answers_in_an_edited_file(tiny_folder, tmp_path):
    texts = ["a refund", "A REFUND", "my tent", "MY TENT", "a lamp"]
    edited = ask(texts, out=tmp_path, embedding_model=tiny_folder("bert"))
    assert edited["prediction"].tolist() == ["yes", "no", "no", "no", "no"]
    edited.loc[1, "prediction"] = "yes"
    assert tw.learn(tmp_path, edited)["prediction"][:2].tolist() == ["yes", "yes"]


def test_an_audit_that_lost_part_of_its_run_column_is_refused(run):
    audit = filled(tw.review(run, rows=40, audit=True))
    with pytest.raises(tw.TellwhyError, match=f"give each line {audit['run'][0]} if"):
        tw.learn(run, audit.assign(run=audit["run"][:9]))


def test_corrections_alone_change_no_other_answer(run, before, capsys):
    answered = before.dropna(subset="prediction")
    errors = answered[answered["prediction"] != truth(answered["body"])]
    edited = before.copy()
    edited.loc[errors.index, "prediction"] = truth(errors["body"])
    sheet = filled(tw.review(run, rows=80))
    in_sheet = sheet[sheet["label"] != sheet["prediction"]]
    for file, source, expected in (
        (edited, "volunteered", 0),
        (filled(pd.DataFrame({"text": errors["body"]})), "imported", 0),
        (in_sheet, "volunteered", (~errors["body"].isin(in_sheet["text"])).sum()),
    ):
        table = tw.learn(run, file)
        results = table.attrs["results"]
        assert wrong(table) == expected
        assert results["label_sources"][source] == results["labelled"] > 5
        assert "change no other answer" in " ".join(capsys.readouterr().err.split())


def test_an_edited_prediction_is_used_or_named(run, capsys):
    sheet = tw.review(run, rows=5)
    flipped = sheet.loc[1, "prediction"] = {"yes": "no", "no": "yes"}[sheet["prediction"][1]]
    table = tw.learn(run, sheet)
    assert table["prediction"][sheet["row"][1] - 1] == flipped
    assert table.attrs["results"]["labelled"] == 1
    download = sheet.assign(run=sheet["run"].str[:14], label=[*[None] * 4, "no"])
    assert tw.learn(run, download).attrs["results"]["labelled"] == 1
    assert "is not used" in " ".join(capsys.readouterr().err.split())


def test_texts_that_a_spreadsheet_rewrote_are_matched_or_passed_over(tiny_folder, tmp_path):
    texts = ["a refund", "00123", "123", "1/2", "1e3", "my tent"]
    edited = ask(texts, out=tmp_path, embedding_model=tiny_folder("bert"))
    edited["text"] = ["a refund", "123", "123", "2024-01-02", "1000", "my tent"]
    edited.loc[[3, 5], "prediction"] = "yes"
    labelled = tw.learn(tmp_path, edited)["answered_by"] == "person"
    assert np.flatnonzero(labelled).tolist() == [3, 5]


def test_labelled_texts_from_another_file_teach_and_carry_on(run, before, tmp_path):
    examples = filled(pd.DataFrame({"text": "Hello. " + tickets(80)["text"]}).drop_duplicates())
    tw.write(examples.assign(run="run-0123456789"), tmp_path / "old.csv")
    arguments = "--examples", str(tmp_path / "old.csv"), "--out", str(tmp_path / "1")
    assert main(["learn", str(run), *arguments]) == 0
    table = tw.learn(tmp_path / "1", examples[:10])
    assert wrong(table) < wrong(before) / 2 and "person" not in set(table["answered_by"])
    assert table.attrs["results"]["label_sources"]["imported"] == len(examples)


def test_an_audited_trial_has_an_interval_for_the_whole_file(tiny_folder, tmp_path):
    texts = [*ROWS["body"][:230], *["Where is my parcel?"] * 770]
    ask(texts, out=tmp_path, limit=60, embedding_model=tiny_folder("bert"))
    results = tw.learn(tmp_path, filled(tw.review(tmp_path, audit=True))).attrs["results"]
    low, _, high = results["estimates"]["share"]["yes"]
    assert low < truth(texts).count("yes") / len(texts) < high < 0.3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.assign(label=["no", "maybe"]), r"'maybe' is not one of the answers"),
        (lambda s: s.assign(run="run-0123456789"), "from another run"),
        (lambda s: s.assign(text="Other", row=999), "no such text"),
        (lambda s: s.assign(text=s["text"][0], label=["no", "yes"]), "as both 'no' and 'yes'"),
        (lambda s: s.assign(label=None), "no label or correction"),
        (lambda s: s.drop(columns="label"), "no column 'label'"),
    ],
)
def test_a_wrong_file_is_refused_and_nothing_is_written(run, change, message, tmp_path):
    with pytest.raises(tw.TellwhyError, match=message):
        tw.learn(run, change(filled(tw.review(run, rows=2))), out=tmp_path / "new")
    assert not list(tmp_path.iterdir())


def test_the_files_own_labels_teach_only_where_they_were_edited(tiny_folder, tmp_path):
    rows = pd.DataFrame({"text": [*ROWS["body"][:9], ""], "label": "no", "run": "x", "row": 7})
    ask(rows, out=tmp_path, embedding_model=tiny_folder("bert"))
    edited = tw.read(tmp_path / "answers.csv")
    edited.loc[2, "label"] = "yes"
    assert (tw.learn(tmp_path, edited)["answered_by"] == "person").tolist() == list(rows.index == 2)


def test_an_audit_of_chosen_rows_is_not_trusted_but_one_that_stops_early_is(run):
    sheet = filled(tw.review(run, rows=120, audit=True))
    early = tw.learn(run, sheet[:60]).attrs["results"]
    chosen = tw.learn(run, sheet[sheet["label"] == "no"]).attrs["results"]
    assert "left blank" in chosen["summary"] and "left blank" not in early["summary"]
    for results in early, chosen:
        low, _, high = results["estimates"]["share"]["yes"]
        assert low <= truth(ROWS["body"]).count("yes") / 233 <= high


def test_a_small_file_learns_without_its_readers(tiny_entailment, tmp_path):
    own = shutil.copytree(tiny_entailment, tmp_path / "judge")
    rows = ROWS[:30].assign(day=datetime.date(2024, 3, 1))
    options = {"readers": ["entailment"], "entailment_model": str(own), "answers_format": "xlsx"}
    first = ask(rows, text="body", out=tmp_path / "0", **options)
    own.rename(tmp_path / "away")
    table = tw.learn(tmp_path / "0", filled(tw.review(tmp_path / "0", rows=15)), out=tmp_path / "1")
    assert wrong(table) < wrong(first)
    assert (table["evidence"] != "").equals(table["prediction"] == "yes")
    assert tw.read(tmp_path / "1/answers.xlsx")["day"][0] == datetime.date(2024, 3, 1)
    (tmp_path / "away").rename(own)
    served = tw.predict(tmp_path / "1", rows)
    unlabelled = table["answered_by"] != "person"
    assert np.allclose(
        served["probability"][unlabelled], table["probability"][unlabelled], atol=1e-3
    )


class Mentions(Words):
    def score(self, question, rows):
        word = question.text.split()[-1].rstrip("?")
        return [[0, self.log_odds(text, () if word == "zebra" else [word])] for text in rows.texts]


def test_tags_are_asked_served_scored_and_corrected_together(tmp_path, capsys):
    rows, tags = tickets(200).drop(columns="label"), {"tent": None, "a/b": "refund", "zebra": None}
    rows["tent_label"] = rows["text"].str.contains("tent")
    options = {"readers": [Mentions("a"), Mentions("b")], "highlighter": small.highlighter()}
    table = ask(rows, "Does it say {tag}?", tags=tags, out=tmp_path / "0", **options)
    results = table.attrs["results"]
    assert (table["a/b_prediction"] == "yes").equals(rows["text"].str.contains("refund"))
    assert results["tags"]["tent"]["scores"]["answers, all rows"]["accuracy"] == 1
    assert table["zebra_prediction"].isna().all() and results["verdict"] == "doubtful"
    assert results["summary"].startswith("For zebra, no reader")
    assert "--force" in results["tags"]["zebra"]["next_step"]

    sheet = tw.review(tmp_path / "0", rows=4)
    assert list(sheet)[2:] == [
        "tent_prediction",
        "tent_label",
        "a/b_prediction",
        "a/b_label",
        "run",
    ]
    new = tw.learn(tmp_path / "0", sheet.assign(**{"a/b_label": "yes"}), out=tmp_path / "1")
    assert set(new["a/b_prediction"][sheet["row"] - 1]) == {"yes"}
    assert new["tent_probability"].equals(table["tent_probability"])
    assert list(tw.load(tmp_path / "1")) == ["tent", "a/b"]
    assert tw.evaluate(tmp_path / "1", rows[:40])["tags"]["tent"]["auroc"] > 0.95
    tw.write(pd.concat([rows[:40], pd.DataFrame({"text": [GERMAN]})]), tmp_path / "new.csv")
    assert main(["predict", str(tmp_path / "1"), str(tmp_path / "new.csv")]) == 0
    shown = capsys.readouterr().out.replace("[", "").replace("]", "")
    assert all(each in shown for each in ("tent (", "no tag: ", f"no answer: {GERMAN}"))
    assert all(text in shown for text in rows["text"][:40])


@pytest.mark.parametrize(
    ("question", "options", "message"),
    [
        ("Is it {tag}?", {}, "Give the --tags"),
        ("Is it late?", {"tags": ["a"]}, "needs {tag}"),
        ("Is it {tag}?", {"tags": ["a", "A"]}, "must differ"),
        ("Is it {tag}?", {"tags": ["a"], "answers": ["x", "y"]}, "Leave out --answers"),
        ("Is it late?", {"by": "shop"}, "no column 'shop'.*--by"),
    ],
)
def test_wrong_tags_and_groups_are_refused_before_the_work(question, options, message):
    with pytest.raises(tw.TellwhyError, match=message):
        tw.ask(ROWS, question, text="body", model="not/there", **options)
