"""`probe --messages` from the command line, and what is then done with its run."""

import numpy as np
import pandas as pd
import pytest

import tellwhy as tw
from tellwhy.cli import main
from tellwhy.io.runs import Run
from tests import tiny
from tests.probing.chats import create_chat_model, create_transcripts

TRANSCRIPTS, LABELS = create_transcripts(120)
ROWS = pd.DataFrame({"chat": [*TRANSCRIPTS, TRANSCRIPTS[0][:1]], "label": [*LABELS, "fine"]})


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    directory = tmp_path_factory.mktemp("transcripts")
    ROWS.to_json(directory / "chats.jsonl", orient="records", lines=True)
    model = tiny.write(create_chat_model(initializer_range=0.02), directory / "model")
    return [str(directory / "chats.jsonl"), "--messages", "chat", "--model", model]


def test_an_attention_probe_is_the_default_and_shows_its_evidence(arguments, tmp_path, capsys):
    assert main(["probe", *arguments, "--layer", "1", "--out", str(tmp_path / "run")]) == 0
    output, run = capsys.readouterr().out, Run.open(tmp_path / "run")
    assert "Recall at 1% FPR" in output and "bag of words" in output
    results, rows = run.results, run.rows
    assert (results["method"], results["answers"]) == ("attention", ["fine", "bad"])
    assert results["data"]["without_text"] == 1 and results["scores"]["attention"]["auroc"] > 0.97
    prompts = pd.Series(rows["text"]).str.split("\n").str[0]
    assert (prompts.value_counts() == 2).all()  # both replies to a prompt are on one side
    for text, spans, label in zip(rows["text"], rows["highlight"], rows["label"], strict=True):
        assert all(start > text.index("assistant:") for start, _ in spans)
        assert label == "fine" or "awful" in " ".join(text[start:end] for start, end in spans)

    predictions = tw.predict(run.directory, ROWS)
    held_out = predictions.iloc[np.array(rows["row"]) - 1]
    np.testing.assert_allclose(held_out["probability"], rows["probability"], atol=2e-3)
    assert "awful" in predictions["evidence"][0] and predictions["prediction"].iloc[-1] is None
    assert (
        main(["predict", str(run.directory), arguments[0], "--out", str(tmp_path / "a.csv")]) == 0
    )
    assert "awful" in capsys.readouterr().out and len(tw.read(tmp_path / "a.csv")) == len(ROWS)
    assert tw.evaluate(run.directory, ROWS)["recall_at_fpr"] > 0.9
    with pytest.raises(tw.TellwhyError, match=r"tw\.steering"):
        tw.steer(run.directory, ROWS, out=tmp_path / "steer")


def test_pooling_over_a_role_with_a_chosen_rate(arguments, tmp_path):
    options = ["--read", "mean", "--false-positive-rate", "0.1", "--answers", "bad", "fine"]
    aurocs = {}
    for role in ("reply", "user"):
        out = tmp_path / role
        assert main(["probe", *arguments, *options, "--role", role, "--out", str(out)]) == 0
        results = Run.open(out).results
        assert (
            results["answers"] == ["bad", "fine"] and results["sign"]["false_positive_rate"] == 0.1
        )
        aurocs[role] = [results["scores"][name]["auroc"] for name in ("logistic", "bag of words")]
    assert min(aurocs["reply"]) > 0.9 > max(aurocs["user"])


def test_a_sweep_compares_probes_of_transcripts(arguments, tmp_path):
    dataset = tw.Dataset(data=arguments[0], messages="chat", limit=40)
    methods = [tw.Attention(steps=10), "mass-mean"]
    plan = tw.Sweep(datasets={"a": dataset, "b": dataset}, methods=methods, models=(arguments[-1],))
    table = tw.sweep(plan, out=tmp_path)
    assert table[["recall_at_fpr", "bag_of_words"]].notna().all(axis=None)
    accuracies = [cell["accuracy"] for cell in Run.open(tmp_path).results["transfer"]]
    assert accuracies[::2] == accuracies[1::2] and len(accuracies) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", ""], "learns from labels"),
        (["--role", "tool"], "Name another role"),
        (["--stock", "sentiment"], "Leave out --template"),
        (["--method", "attention", "--read", "mean"], "goes with --read tokens"),
        (["--distractor"], "transcripts have none"),
    ],
)
def test_mistakes_are_named(arguments, options, message, tmp_path, capsys):
    assert main(["probe", *arguments, *options, "--out", str(tmp_path / "run")]) == 1
    assert message in capsys.readouterr().err
