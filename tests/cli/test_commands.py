import contextlib
import inspect
import json
import subprocess
import sys

import pytest

import tellwhy as tw
from tellwhy.cli import main
from tellwhy.io.runs import Run
from tests.workflows.small import REVIEWS

ASKING = ["--template", r"{text}\nAnswer: {answer}", "--answers", "negative", "positive"]
QUICK = ["--encoder", "gru", "--epochs", "1", "--warm-start", "0"]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tw.write(REVIEWS[:50], "rows.csv")


def test_help_imports_nothing_heavy():
    script = "import sys, tellwhy.cli as c; c.main(['--help']); print(*sys.modules)"
    shown = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    )
    assert "highlight" in shown.stdout
    assert not {"torch", "pandas", "numpy"} & set(shown.stdout.split())


@pytest.mark.parametrize(
    "command",
    [
        "demo",
        "ask",
        "probe",
        "highlight",
        "predict",
        "evaluate",
        "steer",
        "tokens",
        "report",
        "sweep",
        "cache",
    ],
)
def test_each_command_has_help(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"Usage: tellwhy {command}" in capsys.readouterr().out


def test_every_public_name_exists_and_shows_its_signature():
    for each in filter(callable, (getattr(tw, name) for name in tw.__all__)):
        methods = [own for name, own in inspect.getmembers(each, callable) if name[0] != "_"]
        for function in (each, *filter(inspect.isfunction, methods)):
            with contextlib.suppress(ValueError):  # an exception's class has none
                assert inspect.signature(function)


def test_probe_then_predict_in_a_new_process_then_evaluate(tiny_folder, capsys):
    options = ["--model", tiny_folder("gpt2"), "--hidden", "4", "--scale", "--layers", "1", "-1"]
    assert main(["probe", "rows.csv", *ASKING, *options, "--out", "run"]) == 0
    shown = capsys.readouterr().out
    assert all(word in shown for word in ("calibrated zero-shot", "logistic", "AUROC", "Verdict:"))
    probe = tw.load("run")
    assert probe == tw.CCS(hidden=4, scale=True) and list(probe.fits_) == [1, 3]
    command = [sys.executable, "-m", "tellwhy", "predict", "run", "rows.csv", "--out", "out.xlsx"]
    assert (
        "leaked" not in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    )
    answered = tw.read("out.xlsx")
    assert main(["evaluate", "run", "rows.csv", "--json"]) == 0
    assert (
        json.loads(capsys.readouterr().out)["accuracy"]
        == (answered["prediction"] == answered["label"]).mean()
    )
    assert main(["evaluate", "run", "rows.csv", "--stock", "sentiment"]) == 0
    assert "Accuracy" in capsys.readouterr().out


def test_the_notebook_preset_sets_the_recipe_and_the_reading(tiny_folder):
    options = ["--model", tiny_folder("t5"), "--preset", "notebook", "--epochs", "9"]
    assert main(["probe", "rows.csv", *ASKING, *options, "--out", "run"]) == 0
    assert tw.load("run") == tw.CCS.notebook(epochs=9)
    assert {"read": "eos", "side": "encoder"}.items() <= tw.load("run").origin_[
        "extraction"
    ].items()


def test_highlight_with_seeds_and_hostile_text_in_the_terminal(capsys):
    assert (
        main(
            ["highlight", "rows.csv", "--method", "fr", *QUICK, "--seeds", "0", "1", "--out", "run"]
        )
        == 0
    )
    assert "mean of 2 seeds" in capsys.readouterr().out
    assert [seed["seed"] for seed in Run.open("run").results["seeds"]] == [0, 1]
    tw.write(tw.read(["\x1b[2J[/bold] the cake", " "]), "new.jsonl")
    assert main(["predict", "run", "new.jsonl"]) == 0
    shown = capsys.readouterr().out
    assert "\x1b" not in shown and r"\x1b" in shown and "/bold" in shown
    assert shown.splitlines()[1].startswith("no answer:")
    assert main(["report", "run"]) == 0
    assert main(["highlight", "rows.csv", "--method", "mcd", *QUICK, "--out", "run"]) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_the_cache_is_listed_and_cleared(tiny_folder, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("TELLWHY_CACHE", str(tmp_path / "cache"))
    tw.extract(tiny_folder("gpt2"), [("a b", "a c")])
    for command, told in {"list": "1 entries", "clear": "Removed 1"}.items():
        assert main(["cache", command]) == 0
        assert told in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["probe", "absent.csv", *ASKING], "no file absent.csv"),
        (["probe", "rows.csv", "--answers", "a", "b"], "--template"),
        (["probe", "rows.csv", *ASKING, "--text", "body"], "no column 'body'"),
        (
            ["probe", "rows.csv", *ASKING, "--method", "tpc", "--hidden", "9"],
            "not a setting of tpc",
        ),
        (["probe", "rows.csv", *ASKING, "--held-out", "2"], "between 0 and 1"),
        (["probe", "rows.csv", *ASKING, "--model", "./absent"], "model directory"),
        (["ask", "rows.csv", "--question", "Why?", "--answers", "one"], "from 2 to 100"),
        (["highlight", "rows.csv", "--keep", "15"], "keep must be a share"),
        (["predict", "nowhere", "rows.csv"], "not a run directory"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_nothing(command, cause, capsys, tmp_path):
    assert main([*command, "--out", "out.csv"]) == 1
    shown = capsys.readouterr()
    assert cause in shown.err and shown.err.count("\n") == 1 and not shown.out
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]
