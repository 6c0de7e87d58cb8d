"""What an earlier release stored must open and answer as it did. Never rewrite these fixtures."""

import json
from pathlib import Path

import numpy as np
import pytest

import tellwhy as tw
from tellwhy.modeling.models import ModelRef

FIXTURES = Path(__file__).parent / "fixtures"
SERVING = tw.Serving(model=str(FIXTURES / "format-1/model"))
EXPECTED = {
    folder.name: json.loads((folder / "expected.json").read_text())
    for folder in sorted(FIXTURES.glob("format-*"))
}


EXPECTED_OF_ASK = json.loads((FIXTURES / "format-2/expected-ask.json").read_text())


@pytest.mark.parametrize(
    ("stored", "kind"), [(stored, kind) for stored, kinds in EXPECTED.items() for kind in kinds]
)
def test_a_run_gives_the_answers_that_it_gave(stored, kind, fixture_models):
    rows = tw.read(FIXTURES / stored / "rows.csv")[:3]
    found = tw.predict(
        FIXTURES / stored / kind, rows, serving=None if kind == "exported" else SERVING
    )
    for name, values in EXPECTED[stored][kind].items():
        assert found[name].tolist() == (
            pytest.approx(values, abs=1e-3) if name == "probability" else values
        )


@pytest.fixture
def fixture_models(monkeypatch):
    """The stored runs name their base models as /models/NAME."""
    locate = ModelRef.locate
    paths = {f"/models/{path.name}": path for path in (FIXTURES / "models").iterdir()}
    paths["/models/tiny"] = FIXTURES / "format-1/model"
    monkeypatch.setattr(
        ModelRef, "locate", staticmethod(lambda name, *args: locate(paths.get(name, name), *args))
    )


@pytest.mark.parametrize("kind", EXPECTED_OF_ASK)
def test_every_kind_of_ask_run_predicts_as_it_did(kind, fixture_models):
    table = tw.predict(FIXTURES / "format-2" / kind, tw.read(FIXTURES / "format-2/rows.csv")[:12])
    for name, values in EXPECTED_OF_ASK[kind].items():
        expected = pytest.approx(values, abs=1e-3) if name.endswith("probability") else values
        assert table[name].tolist() == expected


@pytest.mark.parametrize("kind", EXPECTED_OF_ASK)
def test_every_kind_of_ask_run_keeps_its_rows_and_labels(kind, fixture_models):
    directory, column = FIXTURES / "format-2" / kind, "soup_" * (kind == "ask-tags")
    before, sheet = tw.read(directory / "answers.csv"), tw.review(directory, rows=1)
    after = tw.learn(directory, sheet.assign(**{f"{column}label": "yes"}))
    assert after["text"].tolist() == before["text"].tolist()
    labelled = before[f"{column}answered_by"] == "person"
    assert (after[f"{column}prediction"] == before[f"{column}prediction"])[labelled].all()
    assert (after[f"{column}answered_by"] == "person").sum() > labelled.sum()
    assert bool(after.attrs["results"].get("estimates")) == (kind == "ask-audited")


def test_every_kind_of_run_gets_a_report(tmp_path):
    folders = [path.parent for path in sorted(FIXTURES.glob("format-*/*/run.json"))]
    folders = [folder for folder in folders if folder.name != "exported"]
    assert (
        f"{len(folders)} runs compared"
        in tw.write_report(folders, tmp_path / "all.html").read_text()
    )


@pytest.mark.parametrize("stored", [name for name, kinds in EXPECTED.items() if "probe" in kinds])
def test_activations_open_and_a_probe_reads_them(stored):
    activations = tw.load(FIXTURES / stored / "activations.safetensors")
    assert activations.anchors.log_probs is not None
    p = tw.load(FIXTURES / stored / "probe").predict_proba(activations).max(1)
    np.testing.assert_allclose(p[:3], EXPECTED[stored]["probe"]["probability"], atol=1e-3)


def test_a_run_of_format_2_can_learn(tmp_path):
    sheet = tw.review(FIXTURES / "format-2/ask", rows=2).assign(label="yes")
    answers = tw.learn(FIXTURES / "format-2/ask", sheet, out=tmp_path / "run", serving=SERVING)
    assert answers["prediction"][sheet["row"] - 1].tolist() == ["yes", "yes"]
