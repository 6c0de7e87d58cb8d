"""`ask` from a codebook, with examples, and from an earlier run."""

import numpy as np
import pandas as pd
import pytest

import tellwhy as tw
from tellwhy.cli import main
from tellwhy.io.runs import Run
from tellwhy.workflows.demo import tickets
from tests.asking.words import REFUND_WORDS, Words

TEXTS = tickets(240)["text"].drop_duplicates()
IS_REFUND = TEXTS.str.contains("|".join(REFUND_WORDS))
CODEBOOK = """
[[questions]]
name = "refund"
text = "Does it say invoice?"
wordings = ["Does it say refund?"]
examples = ["Hello, please send my money back."]

[[questions]]
name = "product"
text = "Which product?"
answers = ["tent", "lamp", "other"]
"""


class Keywords(Words):
    """Looks for the last word of a yes-or-no question, or else for each answer."""

    def score(self, question, rows):
        if not question.is_polar:
            return [
                [5 * (name in text) + (name == "other") for name in question.names]
                for text in rows.texts
            ]
        word = question.text.split()[-1].rstrip("?")
        words = REFUND_WORDS if word == "refund" else [word]
        return [[0, self.log_odds(text, words)] for text in rows.texts]


def label_texts(texts):
    table = pd.DataFrame({"text": texts})
    return table.assign(
        label=np.where(table["text"].str.contains("|".join(REFUND_WORDS)), "yes", "no")
    )


def create_month(refund_count, other_count):
    texts = [*TEXTS[IS_REFUND][:refund_count], *TEXTS[~IS_REFUND][:other_count]]
    stores = np.resize(["North", "South"], len(texts))
    return pd.DataFrame({"body": [f"{text} Regards, Kim" for text in texts], "store": stores})


@pytest.fixture(scope="module")
def audited_run(tmp_path_factory):
    directory, readers = tmp_path_factory.mktemp("source"), [Words("a"), Words("b")]
    tw.ask(
        TEXTS.to_frame("body"), "Is it a refund?", text="body", readers=readers, out=directory / "0"
    )
    sheet = tw.review(directory / "0", audit=True)
    sheet["label"] = label_texts(sheet["text"])["label"]
    assert tw.learn(directory / "0", sheet, out=directory / "1").attrs["verdict"] == "reliable"
    return directory / "1"


def test_a_codebook_asks_each_question_in_its_best_wording(tmp_path):
    (tmp_path / "codebook.toml").write_text(CODEBOOK)
    examples = label_texts([*TEXTS[:15], *("Hi. " + TEXTS[15:30])])
    tw.write(examples.rename(columns={"label": "refund_label"}), tmp_path / "examples.csv")
    table = tw.ask(
        TEXTS,
        codebook=tmp_path / "codebook.toml",
        examples=tmp_path / "examples.csv",
        reading=tw.ReadOptions(data_row=4),  # for the data alone
        readers=[Keywords("a"), Keywords("b")],
        out=tmp_path / "run",
    )
    results = table.attrs["results"]["tags"]
    best, worst = results["refund"]["wordings"]
    assert list(results) == ["refund", "product"]
    assert results["refund"]["question"] == best["text"] == "Does it say refund?"
    assert worst["difference"][2] < 0 < worst["differing_count"] and best["example_count"] == 31
    assert set(np.flatnonzero(IS_REFUND) + 1) <= set(worst["differing_rows"])
    assert results["refund"]["label_sources"]["imported"] == 31
    assert (table["refund_answered_by"] == "person").sum() == 15
    assert ((table["refund_prediction"] == "yes") == IS_REFUND).mean() > 0.98

    tw.review(tmp_path / "run", tmp_path / "review.xlsx", rows=2)
    sheet = tw.read(tmp_path / "review.xlsx").assign(product_label="lamp", refund_label="no")
    learned = tw.learn(tmp_path / "run", sheet).attrs["results"]["tags"]
    assert learned["product"]["label_sources"]["requested"] == 2


def test_from_run_answers_a_new_file_that_can_be_audited_and_compared(
    audited_run, tmp_path, capsys
):
    month = create_month(36, 9)
    tw.write(month, tmp_path / "month.csv")
    arguments = "--from-run", str(audited_run), "--by", "store", "--out", str(tmp_path / "0")
    assert main(["ask", str(tmp_path / "month.csv"), *arguments]) == 0
    results = Run.open(tmp_path / "0").results
    assert results["verdict"] == "unverified" and results["estimates"] is None
    assert results["shares"][1] == pytest.approx(0.8, abs=0.03)

    sheet = tw.review(tmp_path / "0", rows=40, audit=True)
    sheet["label"] = label_texts(sheet["text"])["label"]
    audited = tw.learn(tmp_path / "0", sheet, out=tmp_path / "1").attrs["results"]
    assert all(group["intervals"][1][0] > 0.5 for group in audited["by"]["groups"])

    # The labels of the first file stand again in the month after.
    table = tw.ask(TEXTS.to_frame("body"), from_run=tmp_path / "1")
    assert (table["answered_by"] == "person").sum() >= 100


def test_predict_claims_nothing_for_a_new_file_and_notices_other_texts(audited_run):
    familiar = tw.predict(audited_run, create_month(5, 95)).attrs
    assert familiar["verdict"] == "unverified" and "%" not in familiar["summary"]
    assert familiar["shares"]["yes"] == pytest.approx(0.05, abs=0.02)
    reviews = tw.toy_corpus(40).rename(columns={"text": "body"})[["body"]]
    for attributes in (
        tw.predict(audited_run, reviews).attrs,
        tw.ask(reviews, from_run=audited_run).attrs,
    ):
        assert attributes["verdict"] == "doubtful" and "shares" not in attributes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of"),
        ({"question": "Is it?", "from_run": "run"}, "exactly one of"),
        ({"from_run": "run", "answers": ["a", "b"]}, "Leave out --answers"),
        ({"from_run": "run", "limit": 5}, "Leave out --limit"),
        ({"question": "Is it?", "examples": pd.DataFrame({"text": ["a"]})}, "no column 'label'"),
        ({"question": "Is it?", "examples": label_texts(["a"]).assign(label="x")}, "not one of"),
        ({"codebook": "codebook.toml"}, "needs 10 examples"),
    ],
)
def test_wrong_sources_are_refused_before_the_work(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "codebook.toml").write_text(CODEBOOK)
    with pytest.raises(tw.TellwhyError, match=message):
        tw.ask(TEXTS, model="not/there", **options)
