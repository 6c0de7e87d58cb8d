import json
import shutil

import numpy as np
import pandas as pd
import pytest
from transformers import AutoModel, AutoTokenizer

import tellwhy as tw
from tellwhy.inference.probe import ProbePredictor
from tellwhy.io.runs import Run
from tellwhy.modeling.models import ModelRef
from tellwhy.probing.stress import StressTests
from tests import tiny
from tests.probing.planted import planted
from tests.workflows.small import ANSWERS, PROMPT, REVIEWS

ROWS = REVIEWS[["text", "label"]][:60]


@pytest.fixture(scope="module")
def run(tiny_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("probe") / "run"
    tw.probe(ROWS, PROMPT, model=tiny_folder("gpt2"), out=out)
    return out


def test_results_hold_every_baseline_every_layer_and_what_was_used(run):
    results = Run.open(run).results
    for name in ("self-trained", "ccs", "zero-shot", "calibrated zero-shot", "tpc", "logistic"):
        assert {"accuracy", "interval", "auroc", "calibration_error"} <= set(
            results["scores"][name]
        )
    assert [note["layer"] for note in results["layers"]] == [0, 1, 2, 3]
    assert results["sign"]["source"] == ["anchors"]
    assert results["data"] == {
        "rows": 60,
        "without_text": 0,
        "train": 36,
        "held_out": 24,
        "shortened": 0,
        "labels_used": 0,
    }
    assert results["verdict"] != "reliable"
    files = {"run.json", "results.json", "rows.json", "probe.safetensors", "report.html"}
    assert {path.name for path in run.iterdir()} == files


def test_labels_change_nothing_but_the_scores(run, tiny_folder, tmp_path):
    tw.probe(ROWS[["text"]], PROMPT, model=tiny_folder("gpt2"), out=tmp_path)
    assert (tmp_path / "probe.safetensors").read_bytes() == (run / "probe.safetensors").read_bytes()


def test_a_second_run_does_not_load_the_model(run, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(ModelRef, "load", None)
    again = tw.probe(ROWS, PROMPT, model=tiny_folder("gpt2"), out=tmp_path)
    assert again == Run.open(run).results


def test_predict_repeats_the_held_out_answers_for_many_rows_or_one(run):
    held_out = Run.open(run).rows
    many = tw.predict(run, held_out["text"])
    assert many["prediction"].tolist() == held_out["prediction"]
    np.testing.assert_allclose(many["probability"], held_out["probability"], atol=2e-4)
    one = tw.predict(run, held_out["text"][3:4])
    assert one["probability"][0] == pytest.approx(many["probability"][3], abs=1e-4)
    scores = tw.evaluate(run, pd.DataFrame(held_out)[["text", "label"]])
    assert scores["accuracy"] == Run.open(run).results["scores"]["self-trained"]["accuracy"]


def test_no_text_or_group_is_on_both_sides(tiny_folder, tmp_path):
    doubled = pd.concat([ROWS, ROWS]).assign(shop=[n % 60 // 3 for n in range(120)])
    tw.probe(doubled, PROMPT, model=tiny_folder("gpt2"), out=tmp_path, group="shop")
    held_out = doubled[doubled["text"].isin(Run.open(tmp_path).rows["text"])]
    assert len(held_out) == len(Run.open(tmp_path).rows["text"])
    assert set(held_out["shop"].value_counts()) == {6}


def test_baselines_for_two_answers_are_left_out_by_name(tiny_folder, tmp_path):
    prompt = tw.Prompt(PROMPT.templates, [*ANSWERS, "neutral"])
    results = tw.probe(ROWS, prompt, model=tiny_folder("t5"), out=tmp_path)
    assert set(results["left_out"]) == {"tpc", "logistic", "calibrated zero-shot"}


def test_answers_may_name_columns_and_labels_their_index(tiny_folder, tmp_path):
    rows = pd.DataFrame(
        {"text": ROWS["text"], "a": "good", "b": [f"bad {n}" for n in range(60)], "label": 1}
    )
    prompt = tw.Prompt("{text} {answer}", ["{a}", "{b}"])
    results = tw.probe(rows, prompt, model=tiny_folder("gpt2"), out=tmp_path)
    assert results["scores"]["self-trained"]["accuracy"] == results["shares"][1]


def test_shots_a_few_labels_and_stress_tests_are_recorded(tiny_folder, tmp_path):
    study = tw.Study(
        shots=1, use_labels="calibrate", few=8, distractor=True, misleading_prefix=True
    )
    rows = ROWS.assign(text=ROWS["text"].str[:15] + ROWS.index.astype(str))
    model = tiny.save("gpt2", tmp_path / "model", n_positions=512)
    results = tw.probe(rows, PROMPT, model=model, out=tmp_path / "run", study=study)
    assert results["data"]["labels_used"] == 9
    assert results["data"]["train"] == 35
    assert results["sign"]["source"] == ["labels"]
    assert set(results["stress"]) == {"distractor", "misleading_prefix"}
    assert "Answer: " in tw.load(tmp_path / "run").origin_["prompt"]["prefixes"][0]


@pytest.mark.parametrize(
    ("captured", "follows", "status"), [(True, 1, "doubt"), (False, 0.5, "pass")]
)
def test_the_distractor_test_tells_a_captured_probe_from_a_sound_one(captured, follows, status):
    states, truth = planted(400)
    train, held_out = np.split(np.arange(400), 2)

    def read(pairs):
        """States that hold the added word in place of the answer, or the same states."""
        words = [int(row["text"].endswith("Shed.")) for row in pairs.rows]
        like = [np.flatnonzero(truth == word)[row % 150] for row, word in enumerate(words)]
        return states[np.array(like)] if captured else states

    pairs = PROMPT.fill([f"review {row}" for row in range(400)])
    tests = StressTests(tw.CCS().fit(states[train]), pairs, states, train, held_out, truth, read)
    check, actual = tests.distractor()
    assert actual["follows_distractor"] == pytest.approx(follows, abs=0.1)
    assert check.status == status


def test_blank_texts_change_nothing_and_are_counted(run, tiny_folder, tmp_path):
    blank = pd.DataFrame({"text": ["", " ", None], "label": "negative"})
    rows = pd.concat([blank, ROWS]).rename(columns={"text": "review"})
    results = tw.probe(rows, PROMPT, model=tiny_folder("gpt2"), out=tmp_path)
    clean = Run.open(run).results
    assert results == clean | {"data": clean["data"] | {"without_text": 3}}
    assert Run.open(tmp_path).column("text", None) == "review"


def test_a_moved_run_opens_and_a_missing_or_changed_model_is_named(tmp_path):
    model = tiny.save("gpt2", tmp_path / "model")
    tw.probe(ROWS, PROMPT, model=model, out=tmp_path / "old")
    before = tw.predict(tmp_path / "old", ROWS[:3])
    run = shutil.move(tmp_path / "old", tmp_path / "new")
    shutil.move(model, tmp_path / "elsewhere")
    with pytest.raises(tw.TellwhyError, match=r"missing.*--model"):
        tw.predict(run, ROWS[:3])
    serving = tw.Serving(model=str(tmp_path / "elsewhere"))
    pd.testing.assert_frame_equal(tw.predict(run, ROWS[:3], serving=serving), before)
    tiny.save("gpt2", model, seed=1)
    with pytest.raises(tw.TellwhyError, match="has changed"):
        tw.predict(run, ROWS[:3])


def test_an_interrupted_predict_writes_nothing_and_goes_on(run, tmp_path, monkeypatch):
    monkeypatch.setattr(ProbePredictor, "chunk_size", 16)
    tw.predict(run, ROWS, tmp_path / "whole.jsonl")
    calls, predict = [], ProbePredictor.predict

    def interrupted_once(self, table):
        calls.append(len(table.frame))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return predict(self, table)

    monkeypatch.setattr(ProbePredictor, "predict", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        tw.predict(run, ROWS, tmp_path / "out.jsonl")
    assert not (tmp_path / "out.jsonl").exists()
    tw.predict(run, ROWS, tmp_path / "out.jsonl")
    assert calls == [16, 16, 16, 16, 12]
    assert (tmp_path / "out.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()
    assert {path.name for path in tmp_path.iterdir()} == {"out.jsonl", "whole.jsonl"}


def test_predict_keeps_the_users_columns_and_files(run, tmp_path):
    source = tmp_path / "new.csv"
    source.write_text("id;Text;prediction\n007;=1+1;mine\n010;NA;\n011;;x\n")
    tw.predict(run, source, tmp_path / "out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(r["id"], r["Text"], r["input_prediction"]) for r in rows] == [
        ("007", "=1+1", "mine"),
        ("010", "NA", ""),
        ("011", "", "x"),
    ]
    for out in (source, run / "results.json"):
        with pytest.raises(tw.TellwhyError, match="one of this command's inputs"):
            tw.predict(run, source, out)


def test_a_model_loaded_as_another_class_is_the_same_and_bare_texts_need_no_column(
    tiny_folder, tmp_path
):
    directory = tiny_folder("bert")
    loaded = AutoModel.from_pretrained(directory), AutoTokenizer.from_pretrained(directory)
    tw.probe(ROWS.rename(columns={"text": "body"}), PROMPT, text="body", model=loaded, out=tmp_path)
    held_out = Run.open(tmp_path).rows
    assert tw.predict(tmp_path, held_out["text"])["prediction"].tolist() == held_out["prediction"]
