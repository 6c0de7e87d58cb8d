"""The reports of probe, highlight and sweep, in headless Chromium."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tellwhy as tw
from tellwhy.asking.numerals import percent
from tellwhy.io.runs import Run
from tests.report.runs import HOSTILE, list_row_numbers
from tests.test_stored_formats import FIXTURES
from tests.workflows.small import PROMPT, REVIEWS, highlighter

STORED = FIXTURES / "format-1"


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_folder):
    directory = tmp_path_factory.mktemp("runs")
    rows = REVIEWS[:60].replace({"label": {"positive": HOSTILE}})
    test = [
        {"text": "", "label": "negative"},
        {"text": HOSTILE, "label": "negative", "spans": [[2, 11]]},
    ]
    tw.highlight(rows, test=test, method=highlighter(), seeds=[0, 1], out=directory / "highlight")
    prompt = tw.Prompt(PROMPT.templates, ["negative", HOSTILE])
    tw.probe(rows, prompt, model=tiny_folder("gpt2"), out=directory / "gpt2")
    return directory


def test_hostile_text_stays_text_and_spans_count_code_points(visit, runs):
    page = visit(runs / "highlight/report.html")
    assert page.locator(".rows li p").text_content() == HOSTILE and list_row_numbers(page) == [2]
    assert "".join(page.locator(".rows li .gold").all_text_contents()) == "</script>"
    spans = Run.open(runs / "highlight").rows["highlight"][0]
    assert "".join(page.locator(".rows li mark").all_text_contents()) == "".join(
        HOSTILE[a:b] for a, b in spans
    )
    titles = set(page.locator("figcaption").all_text_contents())
    assert "The total loss" in titles
    assert page.get_by_role("heading", name="Each seed").is_visible()


def test_a_probes_page_shows_the_verdict_the_layers_and_where_the_model_differs(visit, runs):
    page, run = visit(runs / "gpt2/report.html"), Run.open(runs / "gpt2")
    assert page.locator(".verdict .pill").text_content().lower() == run.results["verdict"]
    assert page.locator("figure > svg").count() == 4
    hovers = page.locator(".states circle title").all_text_contents()
    rows = zip(run.rows["text"], run.rows["label"], strict=True)
    assert hovers == [f"{text[:300]}\nlabel: {label}" for text, label in rows]
    assert (
        REVIEWS["text"][list_row_numbers(page)[0] - 1]
        == page.locator(".rows li p").first.text_content()
    )
    differing = sum(a != b for a, b in zip(run.rows["prediction"], run.rows["other"], strict=True))
    page.select_option("[name=show]", "The model's own answer differs")
    assert f"of {differing} rows" in page.locator(".count").text_content()


def test_ten_compared_probes_are_drawn_in_ten_ways(visit, tmp_path):
    directories = [
        shutil.copytree(STORED / "probe", tmp_path / f"{'long' * 20}{n}") for n in range(10)
    ]
    page = visit(tw.write_report(directories, tmp_path / "all.html"))
    legend = page.locator(".compared + .charts .legend li")
    assert legend.all_text_contents() == list(map(str, directories))
    styles = "all => all.map(getComputedStyle).map((s) => s.stroke + s.strokeDasharray)"
    assert len(set(legend.locator("path").evaluate_all(styles))) == 10


def test_runs_of_format_1_show_their_rows_and_no_table_runs_off_a_phone(visit, tmp_path):
    kinds = ("ask", "probe", "highlight", "sweep")
    page = visit(tw.write_report([STORED / kind for kind in kinds], tmp_path / "all.html"))
    page.evaluate("document.querySelectorAll('details').forEach((node) => node.open = true)")
    counts = [text.split(" of ")[1] for text in page.locator(".count").all_text_contents()]
    assert counts == ["24 rows", "10 rows", "2 rows"]
    assert not page.locator("select.chip").count()  # those runs cannot learn
    hidden = "all => all.filter((node) => node.scrollWidth > node.clientWidth).length"
    assert page.locator("table").count() and not page.locator(".scroll").evaluate_all(hidden)


@given(st.integers(1, 10**7), st.integers(1, 10**7), st.integers(0, 1))
def test_a_share_between_none_and_all_is_shown_between_them(some, rest, digits):
    displayed = float(percent(some / (some + rest), digits).removesuffix("%"))
    assert 0 < displayed < 100 and displayed == pytest.approx(100 * some / (some + rest), abs=0.5)
