import shutil

import numpy as np
import pandas as pd
import pytest

import tellwhy as tw
from tellwhy.asking.documents import Document
from tellwhy.asking.embedder import Embedder
from tellwhy.cli import main
from tellwhy.io.runs import Run
from tellwhy.probing import LanguageModel
from tellwhy.workflows.demo import QUESTION, demo, tickets
from tests.asking.words import REFUND_WORDS, Words, ask
from tests.workflows import small
from tests.workflows.small import ANSWERS, REAL_MODEL, REVIEWS

TICKETS = tickets(200)
ADDED = ["prediction", "probability", "highlight", "evidence", "answered_by"]
GERMAN = "Ich habe die Jacke letzte Woche bestellt und möchte jetzt mein Geld zurück."


@pytest.fixture
def tiny_models(tiny_folder, tiny_entailment):
    models = {"model": tiny_folder("t5"), "embedding_model": tiny_folder("bert")}
    return models | {"entailment_model": tiny_entailment, "force": True}


def test_the_demo_finds_the_refunds_and_serves_without_the_readers(tmp_path, monkeypatch, capsys):
    table = demo(tmp_path, REAL_MODEL, readers=["language-model", "probe", "similarity"])
    assert (table["prediction"] == table["label"]).mean() > 0.9
    assert tw.read(tmp_path / "answers.csv")["prediction"].tolist() == table["prediction"].tolist()
    assert table["disagree"].eq(table["prediction"] != table["probe_prediction"]).all()
    monkeypatch.setattr(LanguageModel, "__init__", None)
    new = tickets(60, seed=1)
    assert tw.evaluate(tmp_path, new)["auroc"] > 0.95
    tw.write(new, tmp_path / "new.csv")
    assert main(["predict", str(tmp_path), str(tmp_path / "new.csv")]) == 0
    shown, yes = capsys.readouterr().out, (tw.load(tmp_path).predict(new["text"]) == "yes").sum()
    attrs = tw.predict(tmp_path, new).attrs
    assert attrs["counts"]["yes"] == yes
    assert attrs["summary"] in shown and f"{attrs['shares']['yes']:.1%}" in shown


def test_a_large_file_is_read_where_it_teaches_and_every_row_keeps_its_place(tmp_path):
    rows, readers = tickets(700).drop_duplicates("text"), [Words("a"), Words("b")]
    odd = ["", None, GERMAN, "🙂🙂", rows["text"].iloc[0]]
    table = ask([*rows["text"], *odd], readers=readers, limit=180, out=tmp_path)
    results, answered = table.attrs["results"], table[: len(rows)]
    assert (answered["prediction"] == rows["label"].tolist()).mean() > 0.98
    assert results["verdict"] == "unverified"

    read = answered["answered_by"] == "readers"
    assert set(answered["text"][read]) == set(readers[1].seen) and read.sum() == 180
    assert set(answered["answered_by"][~read]) == {"small model"}
    served = tw.predict(tmp_path, answered["text"][~read])
    pd.testing.assert_frame_equal(served[ADDED], answered[~read][ADDED], atol=1e-4)

    assert table[-5:-1].drop(columns="text").isna().all(axis=None)
    assert table[ADDED].iloc[-1].tolist() == table[ADDED].iloc[0].tolist()
    assert (results["blank"], results["refused"], sum(results["counts"])) == (2, 2, len(rows) + 1)
    assert results["shares"][1] == (table["prediction"] == "yes").sum() / (len(rows) + 1)
    assert tw.predict(tmp_path, odd).attrs["counts"][None] == 4

    yes = answered[answered["prediction"] == "yes"]
    requests = [[[text.index(". ") + 2, len(text)]] for text in yes["text"]]
    assert tw.highlight_scores(yes["text"], yes["highlight"], requests)["highlight_precision"] > 0.9


def test_most_rows_are_not_embedded_before_or_after_learning(tmp_path, monkeypatch):
    rows, embedded = tickets(1300).drop_duplicates("text"), []
    ask(rows[["text"]], limit=150, out=tmp_path)
    sheet = tw.review(tmp_path, rows=10).assign(label="yes")
    table = tw.learn(tmp_path, sheet, out=tmp_path, overwrite=True)
    table, embed = table[table["answered_by"] == "small model"], Embedder.embed
    monkeypatch.setattr(
        Embedder, "embed", lambda self, texts: embedded.extend(texts) or embed(self, texts)
    )
    served = tw.load(tmp_path).predict_proba(table["text"])
    np.testing.assert_allclose(served.max(1), table["probability"], atol=1e-4)
    assert 0 < len(embedded) < len(table) / 2


def test_a_second_question_reuses_the_embeddings(monkeypatch):
    first = ask(TICKETS[:30])
    embedded, embed = [], Embedder.embed
    monkeypatch.setattr(
        Embedder, "embed", lambda self, texts: embedded.append(len(texts)) or embed(self, texts)
    )
    ask(TICKETS[:30], "Is the customer asking about a payment?", readers=[Words("a", ("xyz",))])
    assert max(embedded, default=0) < first["text"].nunique()


def test_the_evidence_of_a_long_text_comes_from_any_part_of_it():
    filler = " ".join(f"The shelf number {n} was fitted on the wall." for n in range(20))
    texts = [f"{filler} Please refund my order. {filler}", filler]
    assert ask(texts)["evidence"].tolist() == ["Please refund my order.", ""]


def test_the_readers_answer_stands_and_its_evidence_follows_it(tmp_path):
    # One reader's secret word, which no similar row could have taught the small model.
    secret = "How should I clean it \ud83d? The xylophone is fine."
    readers = [Words(name, (*REFUND_WORDS, "xylophone")) for name in "ab"]
    table = ask([secret, *TICKETS["text"]], readers=readers, out=tmp_path)
    assert table["prediction"][0] == "yes"
    text = "Where can I find the manual? I would like my money back."
    both = [Document(text, text)] * 2
    model = tw.load(tmp_path)
    for_no, for_yes = model.select_evidence(both, np.arange(2))
    assert model.find_highlights(both, np.arange(2)) == [[], for_yes]  # nothing shows an absence
    assert max(for_no)[1] < text.index("money") < max(for_yes)[1]


def test_markup_and_placeholders_are_not_read_and_evidence_is_a_visible_sentence(tmp_path):
    html = "<div><p>Good day to you.</p><p>Please <b>refund</b> the full&nbsp;amount.</p></div>"
    quoted = "Is there a larger size?\n\n> I would like my money back."
    rows = [html, quoted, "n/a", "", *TICKETS["text"]]
    table = ask(rows, out=tmp_path)
    for result in table[:4], tw.predict(tmp_path, rows[:4]):
        assert result["prediction"].tolist() == ["yes", "no", None, None]
        assert result["evidence"][0] == "Please refund the full amount."
        pieces = [html[start:end] for start, end in result["highlight"][0]]
        assert pieces == ["Please ", "refund", " the full&nbsp;amount."]
    results = table.attrs["results"]
    assert (results["blank"], results["non_answers"], results["refused"]) == (1, 1, 0)
    assert "highlighter" not in Run.open(tmp_path).manifest["parts"]


def test_labels_only_score_and_a_group_is_held_out_whole():
    rows = TICKETS.assign(store=TICKETS["text"].str.contains("tent|kettle"))
    options = {"readers": [Words(name, ["tent", "kettle"]) for name in "ab"]}
    options["highlighter"] = small.highlighter()
    together = ask(rows.assign(label="of another question"), **options)
    assert (together["prediction"] == "yes").tolist() == rows["store"].tolist()
    pd.testing.assert_frame_equal(ask(rows, **options)[ADDED], together[ADDED])
    # Each store has one answer, so a model that has not seen a store cannot know its answer.
    apart = ask(rows, group="store", **options)
    held_out = [
        t.attrs["results"]["agreement"]["with_probe"]["accuracy"] for t in (apart, together)
    ]
    assert held_out[0] < 0.8 and held_out[1] > 0.95


def test_a_question_that_fits_no_row_gets_no_yes():
    readers = [Words("a", ["zebra"]), Words("b", ["zebra"]), "similarity"]
    table = ask(TICKETS["text"], "Is it about zebras?", readers=readers)
    assert set(table["prediction"]) == {"no"} and table.attrs["verdict"] == "doubtful"


def test_nothing_found_answers_nothing_unless_forced(tmp_path):
    noise = {"readers": [Words("a", ()), Words("b", ())]}
    table = ask(TICKETS, out=tmp_path, **noise)
    assert table.attrs["verdict"] == "nothing found" and table[ADDED].isna().all(axis=None)
    with pytest.raises(tw.TellwhyError, match=r"found nothing.*--force"):
        tw.predict(tmp_path, TICKETS)
    forced = ask(TICKETS, force=True, **noise)
    assert forced.attrs["verdict"] == "nothing found" and forced["prediction"].notna().all()


@pytest.mark.parametrize("rows", [20, 2])
def test_a_small_file_gets_the_readers_answers_and_phrases(rows, tmp_path):
    few = REVIEWS[:rows].set_axis(range(100, 100 + rows))
    options = {"model": REAL_MODEL, "readers": ["language-model", "similarity"], "keep": 0.2}
    table = tw.ask(few["text"], small.QUESTION, ANSWERS, out=tmp_path, **options)
    assert set(table["answered_by"]) == {"readers"}
    assert (table["prediction"] == few["label"]).mean() > 0.9
    assert (
        tw.highlight_scores(few["text"], table["highlight"], few["spans"])["highlight_recall"]
        >= 0.5
    )
    again = tw.predict(tmp_path, few["text"][:2])
    pd.testing.assert_frame_equal(again[ADDED], table[ADDED][:2], atol=1e-4)


def test_answers_of_uneven_length_are_not_decided_by_their_length():
    answers = ["a bad review, as far as I can tell", "good"]
    words = ["Awful", "Terrible", "Great", "Excellent"]
    texts = [f"{word} {dish}." for word in words for dish in ("soup", "tea", "pie", "fish", "cake")]
    options = {"model": REAL_MODEL, "readers": ["language-model", "similarity"]}
    table = tw.ask(texts, "What kind of review is this?", answers, **options)
    assert table["prediction"].tolist() == np.repeat(answers, 10).tolist()


def test_several_columns_are_read_as_one_text(tmp_path):
    rows = pd.DataFrame({"subject": "Order", "body": TICKETS["text"], "evidence": "mine"})
    rows.loc[0, ["subject", "body"]] = "=refund", None
    table = ask(rows, text=["subject", "body"], out=tmp_path)
    assert table["prediction"].tolist() == ["yes", *TICKETS["label"][1:]]
    assert set(table["input_evidence"]) == {"mine"}
    tw.predict(tmp_path, rows[:9], tmp_path / "new.csv")
    for saved in map(tw.read, (tmp_path / "answers.csv", tmp_path / "new.csv")):
        assert saved["joined_text"][:2].tolist() == ["'=refund", f"Order\n{TICKETS['text'][1]}"]
        assert saved["highlight"][0] == "[[1, 8]]"


def test_many_answers_with_every_reader_and_a_model_that_has_moved(tiny_models, tmp_path):
    answers = {f"answer {n}": "the food" if n else None for n in range(12)}
    own = shutil.copytree(tiny_models["embedding_model"], tmp_path / "own")
    options = tiny_models | {"embedding_model": str(own), "highlighter": small.highlighter()}
    table = tw.ask(TICKETS["text"], "Which is it?", answers, out=tmp_path / "run", **options)
    names = [reader["name"] for reader in table.attrs["results"]["readers"]]
    assert names == ["entailment", "language-model", "similarity"]
    before, moved = tw.predict(tmp_path / "run", TICKETS[:5]), own.rename(tmp_path / "moved")
    with pytest.raises(tw.TellwhyError, match="missing"):
        tw.predict(tmp_path / "run", TICKETS[:5])
    after = tw.predict(tmp_path / "run", TICKETS[:5], serving=tw.Serving(model=str(moved)))
    pd.testing.assert_frame_equal(before, after)


def test_the_probe_keeps_its_method_and_its_stress_tests(tiny_models, tmp_path):
    options = tiny_models | {"method": tw.TPC(), "highlighter": small.highlighter()}
    results = tw.ask(TICKETS, QUESTION, distractor=True, out=tmp_path, **options).attrs["results"]
    assert results["probe"]["method"] == "tpc" and "distractor" in results["probe"]["stress"]
    assert set(Run.open(tmp_path).manifest["parts"]) == {
        "answerer",
        "highlighter",
        "lexical",
        "probe",
        "readings",
        "record",
        "texts",
    }


def test_another_language_gets_readers_that_read_it(tiny_models, monkeypatch, capsys):
    for module, name in {
        "embedder": "embedding_model",
        "teachers.entailment": "entailment_model",
    }.items():
        monkeypatch.setattr(f"tellwhy.asking.{module}.MULTILINGUAL", tiny_models[name])
    monkeypatch.setattr(
        "tellwhy.asking.teachers.entailment.ENGLISH", tiny_models["entailment_model"]
    )
    table = tw.ask([GERMAN, "Danke"], QUESTION, model=tiny_models["model"])
    names = [reader["name"] for reader in table.attrs["results"]["readers"]]
    assert names == ["entailment", "multilingual-entailment", "language-model", "similarity"]
    assert table["prediction"].notna().all() and "German" in capsys.readouterr().err


def test_texts_and_answers_that_no_model_can_read_are_refused():
    with pytest.raises(tw.TellwhyError, match="cannot read any of these texts"):
        ask(["🙂", "😡😡"])
    with pytest.raises(
        tw.TellwhyError, match=r"cannot read the question or its answers.*--describe"
    ):
        ask(TICKETS, "How is it?", ["🙂", "😡"])


def test_a_workbook_that_cannot_hold_the_rows_is_refused_before_the_work(tmp_path):
    reader = Words("a")
    with pytest.raises(tw.TellwhyError, match="too long for an xlsx cell"):
        ask(["word " * 8000], readers=[reader], answers_format="xlsx", out=tmp_path / "run")
    assert not reader.seen and not list(tmp_path.iterdir())


def test_a_trial_keeps_the_index_and_a_run_never_replaces_its_input(tiny_models, tmp_path):
    rows = REVIEWS[:40].set_axis(pd.Index(range(500, 540), name="id"))
    options = tiny_models | {"out": tmp_path, "overwrite": True}
    table = tw.ask(rows, small.QUESTION, ANSWERS, limit=5, **options)
    assert len(table) == 5 and table["text"].tolist() == rows["text"][table.index].tolist()
    assert tw.read(tmp_path / "answers.csv")["id"].tolist() == table.index.tolist()
    with pytest.raises(tw.TellwhyError, match="one of this command's inputs"):
        tw.ask(tmp_path / "answers.csv", small.QUESTION, ANSWERS, **options)
    with pytest.raises(tw.TellwhyError, match="one of this command's inputs"):
        tw.predict(tmp_path, rows, tmp_path / "answers.csv")
    tw.ask(rows, small.QUESTION, ANSWERS, limit=5, answers_format="jsonl", **options)
    assert [path.name for path in tmp_path.glob("answers.*")] == ["answers.jsonl"]


@pytest.mark.parametrize("answer", ANSWERS)
def test_a_file_with_one_answer_is_not_split_in_half(answer):
    texts = REVIEWS["text"][REVIEWS["label"] == answer][:24]
    prompt = tw.question_prompt(small.QUESTION, ANSWERS, shares_passage=False)
    states = tw.extract(REAL_MODEL, prompt.fill(texts))
    probe = tw.CCS().fit(states)
    assert set(probe.predict(states)) == set(probe.transfer(states).predict(states)) == {answer}
    assert set(tw.CCS(balanced=True).fit(states).predict(states)) == set(ANSWERS)
