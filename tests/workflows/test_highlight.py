import json

import datasets
import numpy as np
import pandas as pd
import pytest

from tellwhy.core.errors import TellwhyError
from tellwhy.highlighting import toy_corpus
from tellwhy.highlighting.training import Trainer
from tellwhy.io.runs import Run
from tellwhy.modeling.estimator import load_part
from tellwhy.workflows.highlight import highlight
from tests.highlighting.small import TOY, quick

TEST = toy_corpus(30, seed=1)


def test_every_seed_is_reported_and_the_best_on_validation_serves(tmp_path, capsys):
    results = highlight(TOY, out=tmp_path, method=quick(epochs=2), seeds=[0, 1, 2], test=TEST)
    run, seeds = Run.open(tmp_path), results["seeds"]
    assert run.results == results
    assert capsys.readouterr().out == ""
    scores = [seed["scores"]["highlight_f1"] for seed in seeds]
    assert results["mean"]["highlight_f1"] == pytest.approx(np.mean(scores))
    assert results["spread"]["highlight_f1"] == pytest.approx(np.std(scores, ddof=1))
    assert all({"discrepancy", "kept"} <= set(seed["history"][1]["train"]) for seed in seeds)

    epochs = [seed["best_epoch"] for seed in seeds]
    losses = [(bool(e["collapses"]), e["validation"]["cross_entropy"]) for e in epochs]
    model = load_part(run, "highlighter")
    assert model.seed == results["best_seed"] == losses.index(min(losses))
    assert run.rows["highlight"] == [
        list(map(list, why.spans)) for why in model.explain(TEST["text"])
    ]
    assert run.rows["spans"] == TEST["spans"].tolist()
    assert {path.suffix for path in tmp_path.iterdir()} <= {".json", ".safetensors", ".html"}
    with pytest.raises(TellwhyError, match="already holds a finished run"):
        highlight(TOY, out=tmp_path, method=quick())


def test_rows_that_would_leak_or_cannot_train_are_removed_and_counted(tmp_path):
    test = TEST.assign(author=["shared", *[None] * 29])
    extra = {
        "text": [TEST["text"][3].upper(), " ", "no label"],
        "label": ["positive", "negative", None],
    }
    train = pd.concat([TOY.assign(author=["shared"] * 2 + list(range(46))), pd.DataFrame(extra)])
    results = highlight(train, out=tmp_path, method=quick(), test=test, group="author")
    counts = {"without_label": 1, "without_text": 1, "also_in_test": 1, "group_in_test": 2}
    assert results["data"].items() >= {"rows": 51, "used": 46, **counts}.items()


def test_a_csv_with_other_names_is_scored_on_its_validation_rows(tmp_path):
    frame = TOY.assign(spans=TOY["spans"].map(json.dumps)).set_axis(["body", "mood", "why"], axis=1)
    frame.to_csv(tmp_path / "a.csv", index=False)
    names = {"text": "body", "label": "mood", "spans": "why"}
    results = highlight(tmp_path / "a.csv", out=tmp_path / "run", method=quick(), **names)
    assert results["scored_on"] == "validation"
    assert results["scores"]["annotated_rows"] == results["data"]["validation"] > 0
    assert Run.open(tmp_path / "run").manifest["settings"].items() >= names.items()
    with pytest.raises(TellwhyError, match="no column 'typo'"):
        highlight(TOY, out=tmp_path / "other", method=quick(), spans="typo")


def test_named_classes_an_annotation_export_and_blank_test_rows(tmp_path):
    names = ["negative", "positive"]
    columns = {"review": TOY["text"], "label": [-1, *map(names.index, TOY["label"][1:])]}
    dataset = datasets.Dataset.from_dict(columns).cast_column(
        "label", datasets.ClassLabel(names=names)
    )
    dataset.to_parquet(tmp_path / "a.parquet")
    test = [
        {"text": text, "label": [label], "spans": [[*span, "why"] for span in spans]}
        for text, label, spans in TEST.to_numpy()
    ]
    test.append({"text": " ", "label": ["negative"]})
    results = highlight(tmp_path / "a.parquet", out=tmp_path / "run", method=quick(), test=test)
    assert results["data"].items() >= {"without_label": 1, "test_without_text": 1}.items()
    run = Run.open(tmp_path / "run")
    model = load_part(run, "highlighter")
    assert (model.classes_, run.column("text", None)) == (names, "review")
    assert results["scores"] == model.evaluate(TEST["text"], TEST["label"], TEST["spans"])


def test_a_class_seen_only_at_test_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.delattr(Trainer, "run")
    with pytest.raises(TellwhyError, match="'neutral' was not seen in training"):
        highlight(TOY, out=tmp_path / "run", method=quick(), test=toy_corpus(20, classes=3))
    assert not (tmp_path / "run").exists()


def test_the_same_command_goes_on_after_an_interruption(tmp_path, monkeypatch):
    job = {"method": quick(epochs=2), "seeds": [0, 1]}
    unbroken, run_epoch, ran = highlight(TOY, out=tmp_path / "a", **job), Trainer.run_epoch, []

    def fourth_fails(*args):
        ran.append(1)
        if len(ran) == 4:
            raise KeyboardInterrupt
        return run_epoch(*args)

    monkeypatch.setattr(Trainer, "run_epoch", fourth_fails)
    with pytest.raises(KeyboardInterrupt):
        highlight(TOY, out=tmp_path / "b", **job)
    assert highlight(TOY, out=tmp_path / "b", **job) == unbroken
    assert len(ran) == 5
