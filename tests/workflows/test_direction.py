"""A probe of statements from the command line, and what is then done with its direction."""

import numpy as np
import pytest
from rich.console import Console
from sklearn.decomposition import PCA

import tellwhy as tw
from tellwhy.cli import main
from tellwhy.io.runs import Run
from tests import tiny
from tests.workflows.small import REVIEWS

ROWS = REVIEWS[:40].assign(text=lambda rows: rows["text"].str[:20] + rows.index.astype(str))
ROWS = ROWS[["text"]].assign(label=["valid", "invalid"] * 20)
ANSWERS = ["--answers", "valid=true", "invalid=false"]


@pytest.fixture(scope="module")
def run(tiny_folder, tmp_path_factory):
    directory = tmp_path_factory.mktemp("facts")
    tw.write(ROWS, directory / "rows.csv")
    options = ["--stock", "true-false", *ANSWERS, "--model", tiny_folder("gpt2")]
    assert (
        main(["probe", str(directory / "rows.csv"), *options, "--out", str(directory / "run")]) == 0
    )
    return directory / "run"


def test_results_name_what_was_used_and_predict_repeats_it(run):
    results, held_out = Run.open(run).results, Run.open(run).rows
    assert (results["method"], results["reads"]) == ("self-trained", "statements")
    assert (results["sign"]["start"], results["sign"]["anchor_rows"]) == ("anchors", 640)
    assert {"ccs", "calibrated zero-shot", "logistic"} < set(results["scores"])
    assert results["verdict"] != "reliable"
    again = tw.predict(run, held_out["text"])
    assert again["prediction"].tolist() == held_out["prediction"]
    np.testing.assert_allclose(again["probability"], held_out["probability"], atol=2e-4)


def test_the_components_are_scikit_learns(run, tiny_folder):
    results, texts = Run.open(run).results, Run.open(run).rows["text"]
    states = tw.extract(tiny_folder("gpt2"), texts, anchors=False).states[:, 0, 0, results["layer"]]
    oracle = PCA(2).fit(states)
    actual = np.abs(results["components"]["points"])
    np.testing.assert_allclose(actual, np.abs(oracle.transform(states)), atol=5e-3)
    assert results["components"]["variance"] == pytest.approx(
        oracle.explained_variance_ratio_, 1e-3
    )


def test_steer_reports_the_change_that_the_context_manager_makes(run, tmp_path, capsys):
    options = ["--strengths", "-2", "5", "--random", "3", "--out", str(tmp_path)]
    assert main(["steer", str(run), str(run.parent / "rows.csv"), *options]) == 0
    assert "projected out" in capsys.readouterr().out
    steered = Run.open(tmp_path).results["steered"]
    assert [trial["strength"] for trial in steered] == [-2, 5, None]
    loaded, prompt = tiny.model("gpt2"), tw.stock_prompt("true-false")
    pairs = tw.Prompt(prompt.templates[0], ["true", "false"]).fill(ROWS)
    before = tw.extract(loaded, pairs).own_logits().diff()
    with tw.steering(loaded[0], tw.load(run), 5):
        differences = tw.extract(loaded, pairs).own_logits().diff() - before
    assert steered[1]["shift"] == pytest.approx(float(differences.mean()), abs=1e-4)
    assert steered[1]["change"] == pytest.approx(float(differences.abs().mean()), abs=1e-4)
    assert steered[1]["beats"] == sum(
        steered[1]["change"] > trial for trial in steered[1]["random"]
    )
    with pytest.raises(tw.TellwhyError, match="Give a run of probe"):
        tw.steer(tmp_path, ROWS, out=tmp_path / "again")


def test_a_template_of_ones_own_can_be_a_single_statement(tiny_folder, tmp_path, capsys):
    tw.write(ROWS.assign(label=[0, 1] * 20), tmp_path / "rows.csv")
    given = [str(tmp_path / "rows.csv"), "--template", "Claim: {text}", "--single", "--answers"]
    given += ["false", "true", "--model", tiny_folder("gpt2"), "--out", str(tmp_path / "run")]
    assert main(["probe", *given]) == 1
    assert "--method mass-mean" in capsys.readouterr().err
    assert main(["probe", *given, "--method", "mass-mean"]) == 0
    assert Run.open(tmp_path / "run").results["reads"] == "statements"
    trials = tw.Trials(strengths=(), random=1)
    actual = tw.steer(tmp_path / "run", ROWS["text"][:4], out=tmp_path / "steer", trials=trials)
    assert actual["template"].startswith("Claim: {text}\nIs this statement true")


def test_token_colours_keep_a_text_as_text(run, tmp_path):
    text = "<b>[red]x</s> \x1b[31m"
    actual = tw.tokens(run, text, generate=2, out=tmp_path)
    assert "".join(actual.tokens[: actual.given]) == text
    assert "<b>" not in actual._repr_html_()
    assert actual._repr_html_() in (tmp_path / "report.html").read_text()
    console = Console(force_terminal=True, color_system="truecolor", record=True)
    console.print(actual)
    assert console.export_text().startswith("<b>[red]x</s> \\x1b[31m")
    assert "\x1b" not in str(actual)
