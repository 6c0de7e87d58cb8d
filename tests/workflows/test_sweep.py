import sys

import datasets
import pandas as pd
import pytest

import tellwhy as tw
from tellwhy.cli import main
from tellwhy.core import splits
from tellwhy.io.runs import Run
from tellwhy.probing.extraction import job
from tellwhy.report.exports import format_latex, format_markdown
from tellwhy.workflows import sweep as sweeping
from tests import tiny
from tests.workflows.small import ANSWERS, REVIEWS


@pytest.fixture
def files(tmp_path):
    tw.write(REVIEWS[:40], tmp_path / "first.jsonl")
    tw.write(REVIEWS[40:80], tmp_path / "second.jsonl")
    return tmp_path


def transferred(cell, data, model):
    """The cell's probe, centred on the training rows of `data` and scored on the others."""
    rows = tw.read(data)
    states = tw.extract(model, tw.Prompt("{text} So: {answer}", ANSWERS).fill(rows))
    train, held = splits.split(splits.compute_group_ids(rows["text"], None), 0.4, 0)
    predicted = tw.load(cell).transfer(states[train]).predict(states[held])
    return (predicted == rows["label"].to_numpy()[held]).mean()


def test_probes_share_states_survive_a_failure_and_skip_what_is_finished(
    files, tiny_folder, monkeypatch
):
    datasets = "".join(
        f'[datasets.{name}]\ndata = "{name}.jsonl"\ntemplates = "{{text}} So: {{answer}}"\n'
        'answers = ["negative", "positive"]\n'
        for name in ("first", "second", "absent")
    )
    plan = files / "plan.toml"
    plan.write_text(
        f'models = "{tiny_folder("gpt2")}"\nmethods = ["ccs", "lda"]\n'
        f"[settings]\nepochs = 5\n{datasets}"
    )
    shards, read = [], job.ShardReader.read
    monkeypatch.setattr(job.ShardReader, "read", lambda *args: shards.append(1) or read(*args))
    table = tw.sweep(plan, out=files / "out")
    assert len(shards) == 3  # each file, and the anchors
    assert table["error"].notna().tolist() == [False] * 4 + [True] * 2
    assert tw.load(files / "out" / table["folder"][0]).epochs == 5
    assert len(tw.read(files / "out/table.csv")) == 6
    transfer = Run.open(files / "out").results["transfer"]
    found = {(each["data"], each["method"], each["target"]): each["accuracy"] for each in transfer}
    assert len(found) == 8
    for cell in table[:4].itertuples():
        other = {"first": "second", "second": "first"}[cell.data]
        assert found[cell.data, cell.method, cell.data] == cell.accuracy
        expected = transferred(
            files / "out" / cell.folder, files / f"{other}.jsonl", tiny_folder("gpt2")
        )
        assert found[cell.data, cell.method, other] == pytest.approx(expected)
    assert len(set(found.values())) > 2
    assert "Transfer accuracy: lda" in (files / "out/report.html").read_text()
    matrix = pd.read_csv(files / "out/table.transfer.csv")
    assert matrix["layer"].tolist() == table["layer"][:4].tolist()
    for line in matrix.to_dict("records"):
        expected = found[line["fitted on"], line["method"], "second"]
        assert line["on second"] == pytest.approx(expected)
    for suffix in ("md", "tex"):
        assert f"{expected:.3f}" in (files / f"out/table.transfer.{suffix}").read_text()

    tw.write(REVIEWS[80:120], files / "absent.jsonl")
    ran, probe = [], sweeping.probe
    monkeypatch.setattr(
        sweeping, "probe", lambda data, *a, **k: ran.append(data) or probe(data, *a, **k)
    )
    again = tw.sweep(plan, out=files / "out")
    assert ran == [str(files / "absent.jsonl")] * 2
    assert "error" not in again and again["accuracy"][:4].tolist() == table["accuracy"][:4].tolist()


@pytest.mark.parametrize(
    ("settings", "prompt"),
    [
        ('methods = "tpc"', 'templates = "{text} {answer}"\nanswers = ["negative", "positive"]'),
        ('methods = "fr"\n[settings]\nepochs = 1\nwarm_start = 0', ""),
    ],
)
def test_a_retrained_model_is_a_new_cell(settings, prompt, files):
    plan, folders = files / "plan.toml", []
    plan.write_text(f'models = "model"\n{settings}\n[datasets.a]\ndata = "first.jsonl"\n{prompt}')
    for seed in (0, 1, 0):
        tiny.save("bert", files / "model", seed=seed)
        folders.append(tw.sweep(plan, out=files / "out")["folder"][0])
    assert folders[0] == folders[2] != folders[1]


def test_a_folder_of_rows_is_known_by_its_files(files):
    dataset = tw.Dataset(data=str(files))
    before = sweeping._identify_dataset(dataset)
    tw.write(REVIEWS[1:41], files / "first.jsonl")
    assert sweeping._identify_dataset(dataset) != before


def test_rationalizers_from_flags(files):
    sources = [str(files / "first.jsonl"), str(files / "second.jsonl")]
    plan = tw.Sweep.from_arguments(
        sources, {"keep": 0.2}, {"epochs": 1, "warm_start": 0}, models=("gru",), methods=("fr",)
    )
    table = tw.sweep(plan, out=files / "out")
    assert table["data"].tolist() == ["first", "second"]
    assert table["highlight_f1"].notna().all()
    assert len(Run.open(files / "out").results["transfer"]) == 4
    with pytest.raises(tw.TellwhyError, match="one of its cells"):
        tw.load(files / "out")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("methods = [", "not a sweep"),
        ('modles = ["a"]', "modles"),
        ('methods = ["ccs", "mcd"]\n[datasets.a]\ndata = "a"', "each family"),
        ('methods = "mcd"\n[settings]\nhidden = 3\n[datasets.a]\ndata = "a"', "'hidden'"),
        ('methods = "mcd"\n[datasets.a]\ndata = "a.csv"', "Every cell failed"),
    ],
)
def test_a_mistake_is_named(text, cause, tmp_path):
    (tmp_path / "plan.toml").write_text(text)
    with pytest.raises(tw.TellwhyError, match=cause):
        tw.sweep(tmp_path / "plan.toml", out=tmp_path / "out")


def test_exported_text_stays_text():
    table = pd.DataFrame({"data": ["a|<b>\n_50%"], "accuracy": [0.5]})
    assert format_markdown(table).splitlines()[2] == r"| a\|\<b\> \_50% | 0.500 |"
    assert r"\_50\%" in format_latex(table)


def test_changed_rows_behind_a_split_are_not_finished_already(tmp_path, tiny_folder):
    (tmp_path / "data").mkdir()
    dataset = tw.Dataset(data=f"{tmp_path / 'data'}:train", stock="sentiment")
    plan = tw.Sweep(datasets={"own": dataset}, methods=("tpc",), models=(tiny_folder("gpt2"),))
    folders = []
    for rows in (REVIEWS[:12], REVIEWS[:12], REVIEWS[12:24]):
        tw.write(rows[["text", "label"]], tmp_path / "data/train.csv")
        folders.append(tw.sweep(plan, out=tmp_path / "out")["folder"][0])
    assert folders[0] == folders[1] != folders[2]


def test_a_dataset_that_changed_on_the_hub_is_another(monkeypatch):
    def identity(text):
        rows = datasets.Dataset.from_dict({"text": [text]})
        monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: rows)
        return sweeping._identify_dataset(tw.Dataset(data="owner/reviews"))

    assert identity("good") == identity("good") != identity("bad")


OWN = """
from dataclasses import dataclass
import tellwhy as tw

@dataclass(frozen=True, kw_only=True)
class Tidy(tw.RNP):
    def penalties(self):
        return [tw.Sparsity(), tw.Contiguity(weight={weight})]
"""
QUICK = {"encoder": tw.GRUEncoder(width=8, units=6), "warm_start": 0, "epochs": 1}


def test_objects_and_subclasses_are_compared_over_seeds(files, monkeypatch):
    monkeypatch.setattr("tellwhy.highlighting.training._FEWEST_STEPS", 1)
    dataset = tw.Dataset(
        data=str(files / "first.jsonl"), test=str(files / "second.jsonl"), keep=0.2
    )

    def swept(weight):
        exec(OWN.format(weight=weight), names := {"__name__": __name__})
        methods = [tw.RNP(keep=0.5), names["Tidy"]]
        plan = tw.Sweep(datasets={"a": dataset}, methods=methods, seeds=(0, 1), settings=QUICK)
        return tw.sweep(plan, out=files / "out")

    table = swept(1)
    assert [tw.load(files / "out" / folder).keep for folder in table["folder"]] == [
        0.5,
        0.5,
        0.2,
        0.2,
    ]
    means = pd.read_csv(files / "out/table.means.csv", index_col="method")
    assert means.index.tolist() == ["rnp", "Tidy", "random words", "every word"]
    for name in ("accuracy", "highlight_f1"):
        first, second = table[name].to_numpy(float).reshape(2, 2)
        own = means.loc["Tidy", [name, f"{name}_sd", f"{name}_difference"]].tolist()
        assert own == pytest.approx([second.mean(), second.std(ddof=1), (second - first).mean()])
        assert means[f"{name}_p"].notna().tolist() == [False, True, False, False]
    lines = table[["random_words_f1", "every_word_f1"]][:2].mean().tolist()
    assert means["highlight_f1"][2:].tolist() == pytest.approx(lines)
    shown = "{:.3f} ± {:.3f}".format(*means.loc["Tidy", ["highlight_f1", "highlight_f1_sd"]])
    assert shown in (files / "out/table.means.md").read_text()

    assert swept(1)["folder"].tolist() == table["folder"].tolist()
    assert (swept(2)["folder"] == table["folder"]).tolist() == [True, True, False, False]


def test_a_class_from_a_file_on_the_command_line(files, tiny_folder, monkeypatch, capsys):
    monkeypatch.setattr("sys.path", [*sys.path])
    (files / "own_probe.py").write_text("import tellwhy as tw\nclass Mine(tw.TPC): pass")
    flags = ["--models", tiny_folder("gpt2"), "--stock", "sentiment", "--seeds", "0", "1"]
    command = [
        "sweep",
        str(files / "first.jsonl"),
        *flags,
        "--out",
        str(files / "out"),
        "--methods",
    ]
    assert main([*command, "tpc", f"{files}/own_probe.py:Mine"]) == 0
    mine = Run.open(files / "out").results["means"][1]
    assert (mine["method"], mine["accuracy_difference"], mine["accuracy_p"]) == ("Mine", 0, 1)
    (files / "json.py").touch()
    for wrong, cause in {
        "own_probe": "not define",
        "absent": "no file",
        "json": "another name",
    }.items():
        assert main([*command, f"{files}/{wrong}.py:Other"]) != 0
        assert cause in " ".join(capsys.readouterr().err.split())


def test_methods_get_labels_that_tell_them_apart(tmp_path):
    def plan(*methods, **more):
        return tw.Sweep(**{"datasets": {"a": tw.Dataset(data="a")}, "methods": methods} | more)

    methods = (
        tw.RNP(epochs=1),
        tw.RNP(epochs=1, extra_losses=(tw.Contiguity(weight=2),)),
        "fr",
        tw.FR,
    )
    assert list(plan(*methods).entries) == ["rnp", "rnp(extra_losses=Contiguity(weight=2))", "fr"]
    assert list(plan(methods={"ours": tw.FR}).entries) == ["ours"]
    (path := tmp_path / "plan.toml").write_text(
        '[methods.fr]\n[methods.long]\nmethod = "fr"\nepochs = 7\n'
        '[settings]\nepochs = 2\n[datasets.a]\ndata = "a"'
    )
    read = tw.Sweep.read(path)
    assert [read.method(n, None, read.datasets["a"], 3) for n in ("fr", "long")] == [
        tw.FR(epochs=epochs, seed=3) for epochs in (2, 7)
    ]
    path.write_text('[settings]\nwarm_start = 0\n[datasets.a]\ndata = "a"')
    assert list(tw.Sweep.from_arguments([str(path)], {}, {}, methods=("fr",)).entries) == ["fr"]
    for cause, wrong in {
        "own seed": {"methods": [tw.FR(seed=4)]},
        "own encoder": {"methods": [tw.FR(encoder="gru")], "models": ("other",)},
        "not a probe or a rationalizer": {"methods": [tw.Sparsity()]},
        "must be a list": {"methods": tw.FR()},
        "both be shown": {"methods": [type("Twin", (tw.FR,), {}) for _ in range(2)]},
        "not have the settings": {"methods": [{"method": "fr", "epoch": 1}]},
    }.items():
        with pytest.raises(tw.TellwhyError, match=cause):
            plan(**wrong)
