import fnmatch
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch

import tellwhy as tw
from tellwhy.asking.dataset import get_label_key
from tellwhy.cli import main
from tellwhy.exporting.graphs import WEIGHTS, GraphWriter, Traced
from tellwhy.workflows.demo import tickets
from tests import tiny
from tests.asking.words import Words, ask

SECRET = "zanzibar"
TOY = tw.toy_corpus(60)
TOY = TOY.assign(body=TOY["text"] + f" {SECRET}", topic=["food", "the wine"] * 30).drop(
    columns="text"
)
TICKETS = [f"{text} {SECRET}" for text in tickets(260)["text"].drop_duplicates()[:170]]
ODD = ["", "?!", "@ann", "</s> <mask> money", "好吃极了", "a \ud83d b", "refund " * 90, "x" * 400]
GERMAN = "Ich habe die Jacke letzte Woche bestellt und möchte jetzt mein Geld zurück."
NEW = pd.DataFrame(
    {"body": [*tw.toy_corpus(20, seed=1)["text"], *tickets(20, seed=1)["text"], GERMAN, *ODD]},
    dtype=object,
).assign(topic="food")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """It reads Latin letters alone, so that some texts are refused."""
    directory = tmp_path_factory.mktemp("private") / "base"
    tiny.write([tiny.model("bert", num_hidden_layers=2)[0], tiny.latin_tokenizer()], directory)
    (directory / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    return str(directory)


@pytest.fixture(scope="module")
def highlighted(tmp_path_factory, base):
    run, out = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("out")
    method = tw.Sieve(encoder=base, epochs=6, rounds=0, learning_rate=0.01)
    tw.highlight(TOY, out=run, method=method, text="body", query="topic")
    assert main(["export", str(run), "--out", str(out)]) == 0
    return run, out


@pytest.fixture(scope="module")
def asked(tmp_path_factory, base):
    first, run, out = (tmp_path_factory.mktemp(name) for name in ("first", "run", "out"))
    ask(
        pd.DataFrame({"body": TICKETS, "store": SECRET}),
        "Does it <b>mention</b> the {tag}?",
        tags=["money", "refund"],
        text="body",
        by="store",
        embedding_model=base,
        highlighter=tw.Sieve(epochs=1, rounds=0),
        out=first,
    )
    sheet = tw.review(first, first.parent / "sheet.csv", rows=4)
    tw.write(sheet.assign(money_label="yes"), first.parent / "labelled.csv")
    tw.learn(first, first.parent / "labelled.csv", out=run)
    return run, tw.export(run, out)


@pytest.fixture(params=["highlighted", "asked"])
def both(request):
    return request.getfixturevalue(request.param)


def test_it_gives_the_answers_and_highlights_of_its_run(both):
    expected, actual = (tw.predict(directory, NEW) for directory in both)
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)
    only_in_run = {"shares", "novel_share"}  # they need the embeddings of the run's texts
    assert actual.attrs == {key: v for key, v in expected.attrs.items() if key not in only_in_run}
    probabilities, evidence = (
        actual.filter(like=name).iloc[:, -1] for name in ("probab", "evidence")
    )
    assert (
        probabilities.nunique() > 10 and probabilities.isna().sum() >= 2 and evidence.nunique() > 3
    )


def test_tags_share_one_encoder_and_one_graph(asked):
    students = tw.load(asked[0]).values()
    assert len({id(student.highlighter.network_.states) for student in students}) == 1
    assert len(list(asked[1].glob("highlighter*.onnx"))) == 1


def test_predict_replaces_an_existing_file_only_with_overwrite(highlighted, tmp_path, capsys):
    tw.write(TOY[:2], rows := tmp_path / "rows.csv")
    (out := tmp_path / "review.csv").write_text("labels")
    command = ["predict", str(highlighted[1]), str(rows), "--out", str(out)]
    assert main(command) == 1 and "--overwrite" in capsys.readouterr().err
    assert out.read_text() == "labels"
    assert main([*command, "--overwrite"]) == 0 and len(tw.read(out)) == 2


def test_it_is_scored_as_its_run_is_but_for_evalx(highlighted):
    expected, actual = (tw.evaluate(directory, TOY[:12]) for directory in highlighted)
    assert set(expected) - set(actual) == {"evalx_accuracy", "evalx_probability"}
    for name in ("accuracy", "highlight_f1", "sufficiency"):
        assert actual[name] == pytest.approx(expected[name], abs=1e-4)


def test_it_is_served_without_pytorch_or_its_base_model(highlighted, asked, base, tmp_path):
    tw.write(TOY[:3], rows := tmp_path / "rows.csv")
    code = """
import sys
import tellwhy as tw
from tellwhy.cli import main

one, other, rows = sys.argv[1:]
assert not any(main(line) for line in [
    ["predict", one, rows],
    ["evaluate", one, rows],
    ["predict", other, rows, "--out", rows + ".csv"]
])
assert tw.load(one).explain("good soup", "food").spans
assert tw.load(other)["money"].explain("I want my money back.").label
assert not {"torch", "transformers", "onnx", "scipy", "sklearn"} & set(sys.modules)
"""
    away = Path(base).rename(tmp_path / "away")
    try:
        subprocess.run([sys.executable, "-c", code, highlighted[1], asked[1], rows], check=True)
    finally:
        away.rename(base)


def test_it_holds_no_text_no_hash_of_one_and_no_path(both, base):
    run, out = (b"".join(path.read_bytes() for path in directory.iterdir()) for directory in both)
    private = [SECRET, str(Path(base).parent.parent), *map(get_label_key, TICKETS)]
    private += [json.loads((both[0] / "results.json").read_text()).get("run_id", 'evalx":')]
    assert sum(secret.encode() in run for secret in private) >= 3
    private += [sys.prefix, str(Path(tw.__file__).parent)]
    assert [secret for secret in private if secret.encode() in out] == []


def test_the_card_tells_what_it_does_and_what_it_is_made_of(highlighted, asked):
    card, results = (
        (asked[1] / "README.md").read_text(),
        json.loads((asked[0] / "results.json").read_text()),
    )
    assert r"Does it \<b\>mention\</b\> the {tag}?" in card and "money, refund" in card
    assert f"Verdict: {results['verdict']}" in card and results["summary"] in card
    assert "| base |" in card and "| cc-by-4.0 | In the folder |" in card
    scores = json.loads((highlighted[0] / "results.json").read_text())["scores"]
    assert f"| Accuracy | {scores['accuracy']:.3f} |" in (highlighted[1] / "README.md").read_text()


def test_what_cannot_be_exported_is_refused(tmp_path, base, highlighted, monkeypatch):
    monkeypatch.setattr("tellwhy.highlighting.training._FEWEST_STEPS", 1)
    tw.MCD(encoder="gru", epochs=1, warm_start=0).fit(TOY["body"], TOY["label"]).save(
        tmp_path / "mcd"
    )
    readers = [Words("a"), Words("b")]
    ask(TICKETS[:12], readers=readers, embedding_model=base, out=tmp_path / "small")
    refusals = {
        tmp_path / "mcd": "Only the default method",
        tmp_path / "small": "too small to train",
        highlighted[1]: "only predicts",
    }
    for run, message in refusals.items():
        with pytest.raises(tw.TellwhyError, match=message):
            tw.export(run, tmp_path / "out")
    for name in ("ask", "highlight", "probe", "sweep"):
        with pytest.raises(tw.TellwhyError, match=r"Export a run of highlight|Only the default"):
            tw.export(Path(__file__).parents[1] / "fixtures/format-1" / name, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_it_replaces_no_run_and_no_file_of_the_users(highlighted, tmp_path, monkeypatch):
    run, out = highlighted
    (tmp_path / "README.md").write_text("mine")
    for taken in (run, tmp_path):
        with pytest.raises(tw.TellwhyError, match="holds other files"):
            tw.export(run, taken, overwrite=True)
    with pytest.raises(tw.TellwhyError, match="--overwrite"):
        tw.export(run, out)
    again = tw.export(run, shutil.copytree(out, tmp_path / "again"), overwrite=True)
    assert (again / "run.json").read_bytes() == (out / "run.json").read_bytes()
    with pytest.raises(tw.TellwhyError, match="runs on the CPU"):
        tw.load(out, device="cuda")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for use in (lambda: tw.load(out), lambda: tw.export(run, tmp_path / "new")):
        with pytest.raises(tw.TellwhyError, match=r"tellwhy\[onnx\]"):
            use()


def test_graphs_share_their_weights_and_one_that_depends_on_the_shape_is_refused(tmp_path):
    table, graphs = torch.nn.Embedding(64, 32), GraphWriter(tmp_path)
    batches = [{"ids": np.ones(shape, np.int64)} for shape in [(2, 5), (1, 9)]]

    def add(role, function):
        graphs.add(
            role, "it", Traced(table, lambda b: [function(b["ids"])], ["ids"], ["y"]), batches
        )

    add("one", table)
    add("other", lambda ids: -table(ids))
    assert (tmp_path / WEIGHTS).stat().st_size == 64 * 32 * 4
    with pytest.raises(tw.TellwhyError, match="other results than in PyTorch"):
        add("branching", lambda ids: table(ids) if ids.shape[1] < 7 else -table(ids))


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Repositories in memory, which download as the client lays them out: as links to blobs."""
    repos = {}

    def create_repo(name, *, private, exist_ok):
        repos.setdefault(name, SimpleNamespace(private=private, files={}))
        repos[name].siblings = [SimpleNamespace(rfilename=file) for file in repos[name].files]
        return huggingface_hub.RepoUrl(f"https://huggingface.co/{name}")

    def upload_folder(*, repo_id, folder_path, allow_patterns, delete_patterns):
        for name in fnmatch.filter(list(repos[repo_id].files), delete_patterns):
            del repos[repo_id].files[name]
        repos[repo_id].files |= {n: (folder_path / n).read_bytes() for n in allow_patterns}

    def snapshot_download(name, *, revision):
        directory, blobs = tmp_path / "cache/snapshots/commit", tmp_path / "cache/blobs"
        for secret in (directory, blobs):
            secret.mkdir(parents=True, exist_ok=True)
        for number, (file, content) in enumerate(repos[name].files.items()):
            (blobs / str(number)).write_bytes(content)
            (directory / file).unlink(missing_ok=True)
            (directory / file).symlink_to(f"../../blobs/{number}")
        return str(directory)

    def hf_hub_download(name, file, *, revision):
        return f"{snapshot_download(name, revision=revision)}/{file}"

    for function in (create_repo, upload_folder, snapshot_download, hf_hub_download):
        monkeypatch.setattr(huggingface_hub, function.__name__, function)
    monkeypatch.setattr(huggingface_hub, "repo_info", repos.__getitem__)
    monkeypatch.chdir(tmp_path)
    return repos


def test_the_same_folder_goes_to_the_hub_and_comes_back(highlighted, hub):
    run, out = highlighted
    shutil.copytree(out, "mine")
    Path("mine/answers.csv").write_text(SECRET)
    Path("mine/README.md").write_text("My own card.")
    hub["ann/soup"] = SimpleNamespace(private=True, files={"run.json": b"", "stale.onnx": b""})
    hub["ann/llm"] = SimpleNamespace(private=True, files={"model.safetensors": b""})
    assert tw.push_to_hub("mine", "ann/soup") == "https://huggingface.co/ann/soup"
    assert hub["ann/soup"].private and hub["ann/soup"].files["README.md"] == b"My own card."
    assert set(hub["ann/soup"].files) == {path.name for path in out.iterdir()}
    assert tw.load("ann/soup").explain("good soup", "food") == tw.load(out).explain(
        "good soup", "food"
    )
    assert len(tw.predict("ann/soup@main", TOY[:2])) == 2

    tw.push_to_hub(out, "ann/open", private=False)
    refusals = {
        "exists and is public": lambda: tw.push_to_hub(out, "ann/open"),
        "exists and is private": lambda: tw.push_to_hub(out, "ann/soup", private=False),
        "holds other files": lambda: tw.push_to_hub(out, "ann/llm"),
        "holds your texts": lambda: tw.push_to_hub(run, "ann/run"),
        "neither a directory here nor": lambda: tw.load("ann/absent"),
        "not a run directory": lambda: tw.load("mine/mistyped"),
    }
    for message, use in refusals.items():
        with pytest.raises(tw.TellwhyError, match=message):
            use()
    assert set(hub) == {"ann/soup", "ann/open", "ann/llm"}
