"""`discover` and the reasons of `ask`, with the real sentence model and a teacher of keywords."""

import base64
import io
import json
from itertools import product
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import tellwhy as tw
from tellwhy.asking.codebook import Codebook
from tellwhy.asking.teachers import entailment
from tellwhy.cli import main
from tellwhy.core.errors import TellwhyError
from tests.asking.words import Words, ask
from tests.llm_server import MockLLMServer, build_completion, get_text
from tests.report.conftest import browser, visit  # noqa: F401

SENTENCES = {
    "delivery": ["The delivery took weeks.", "Delivery was delayed again.", "My delivery is lost."],
    "battery": ["The battery dies fast.", "Battery life is awful.", "The battery overheats."],
    "large": ["The shoes are too big.", "These shoes are huge.", "My shoes were too large."],
    "small": ["The shoes are too small.", "These shoes are tiny.", "My shoes were too small."],
    "staff": ["The staff were lovely.", "Your staff are helpful.", "The staff were very kind."],
}
HOSTILE = "=1+1 <img src=x onerror='window.ran=1'>"


def create_reviews():
    """Each review has two subjects. Reviews of the battery are all from one store."""
    pairs = [(a, b) for a, b in product(SENTENCES, repeat=2) if a != b]
    rows = [
        (f"{SENTENCES[a][n]} {SENTENCES[b][(n + 1) % 3]}", {a, b})
        for a, b in pairs
        for n in range(3)
    ]
    frame = pd.DataFrame(rows, columns=["text", "subjects"])
    frame["store"] = ["north" if "battery" in subjects else HOSTILE for subjects in frame.subjects]
    frame["id"] = [f"{n:04}" for n in range(len(frame))]
    return frame.drop(columns="subjects"), frame["subjects"]


@pytest.fixture(autouse=True, scope="module")
def keyword_teacher(tiny_entailment):
    """Finds a complaint in all but the praise of the staff, and rejects any other statement."""

    def compute_log_odds(self, texts, statements):
        pairs = zip(texts, statements, strict=True)
        return np.array([9 if "complain" in s and "staff" not in t else -9 for t, s in pairs])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(entailment, "ENGLISH", str(tiny_entailment))
        patch.setattr(entailment.EntailmentScorer, "compute_log_odds", compute_log_odds)
        yield


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("discover")
    frame = create_reviews()[0]
    frame.loc[len(frame)] = ["n/a", "north", "0060"]
    frame.to_csv(directory / "reviews.csv", index=False)
    arguments = ["--by", "store", "--out", str(directory / "run")]
    assert main(["discover", str(directory / "reviews.csv"), *arguments]) == 0
    return directory / "run"


def test_each_subject_has_one_theme_and_a_row_has_several(run_directory):
    answers, subjects = tw.read(run_directory / "answers.csv"), create_reviews()[1]
    results = json.loads((run_directory / "results.json").read_text())
    assert [theme["rows"] for theme in results["themes"]] == [24] * 5
    assert (results["rows"], results["rows_with_text"], results["grouped_rows"]) == (61, 60, 60)
    for row, expected in zip(answers.itertuples(), subjects, strict=False):
        assert {name for name in SENTENCES if name in row.themes.lower()} == expected
        assert row.themes.startswith(row.theme) and row.evidence in row.text
    assert not answers["theme"].iloc[-1]
    for quote in (quote for theme in results["themes"] for quote in theme["quotes"]):
        row = answers.iloc[quote["row"] - 1]
        assert quote["before"] + quote["evidence"] + quote["after"] == row["text"]
        assert quote["columns"]["id"] == row["id"]
    difference = results["differences"][0]
    assert difference["theme"].startswith("Battery")
    assert (difference["group"], difference["share"], difference["other_share"]) == ("north", 1, 0)


def test_the_codebook_has_the_themes_and_is_never_replaced_silently(run_directory, tmp_path):
    [question] = Codebook.load(run_directory / "codebook.toml").questions
    themes = json.loads((run_directory / "results.json").read_text())["themes"]
    assert [answer.name for answer in question.answers[:-1]] == [t["title"] for t in themes]
    (tmp_path / "codebook.toml").write_text("mine")
    with pytest.raises(TellwhyError, match=r"could replace .*codebook\.toml"):
        tw.discover(create_reviews()[0], out=tmp_path)
    assert (tmp_path / "codebook.toml").read_text() == "mine"


def test_the_page_links_to_all_rows_of_a_theme_and_has_downloads(run_directory, visit):  # noqa: F811
    page = visit(run_directory / "report.html")
    page.locator(".themes h4 a").first.click()
    expect(page.locator(".count")).to_contain_text("of 24 rows")
    quotes, chart = (
        base64.b64decode(link.get_attribute("href").split(",")[1])
        for link in page.locator(".downloads a").all()
    )
    table = pd.read_csv(io.BytesIO(quotes), dtype=str)
    assert len(table) == 15 and set(table["store"]) == {"north", f"'{HOSTILE}"}
    labels = {element.text for element in ElementTree.fromstring(chart)}
    assert {*table["theme"], "24 (40.0%)"} <= labels


def test_a_question_leaves_out_what_does_not_bear_on_it():
    frame = create_reviews()[0]
    answers = tw.discover(frame, "What are people complaining about?")
    assert len(answers.attrs["results"]["themes"]) == 4
    assert not answers["evidence"].str.contains("staff").any()
    nothing = tw.discover(frame, "What do people say about parking?")
    assert nothing["theme"].isna().all() and nothing.attrs["results"]["relevant_rows"] == 0


def test_the_user_sets_the_number_of_themes():
    frame = create_reviews()[0]
    assert len(tw.discover(frame, themes=3).attrs["results"]["themes"]) == 3
    with pytest.raises(TellwhyError, match="--themes must be"):
        tw.discover(frame, themes=0)


@pytest.mark.parametrize("texts", [["One text."], ["Late parcel"] * 5, ["the", "a", "!"]])
def test_a_file_with_little_to_group_has_a_page(texts, tmp_path):
    answers = tw.discover(pd.DataFrame({"text": texts}), out=tmp_path)
    assert answers["theme"].notna().all() == (len(texts) == 5)
    assert (tmp_path / "report.html").exists()


def test_the_llm_writes_titles_and_a_repeated_one_is_not_used():
    def intercept(body):
        title = "Power" if "attery" in get_text(body) else "Other"
        return 200, build_completion(json.dumps({"title": title, "definition": "As titled."}))

    with MockLLMServer(intercept=intercept) as server:
        answers = tw.discover(create_reviews()[0], llm="model-1", llm_url=server.url)
    themes = {theme["title"]: theme["definition"] for theme in answers.attrs["results"]["themes"]}
    assert len(themes) == 5 and themes["Power"] == themes["Other"] == "As titled."
    assert (answers["themes"].str.contains("Power") == answers["text"].str.contains("attery")).all()


def test_the_reasons_of_ask_keep_opposites_apart_and_appear_once():
    endings = ["", " Really.", " Sorry.", " Again.", " Honestly."]
    texts = [text + end for group in SENTENCES.values() for text in group for end in endings]
    readers = [Words(name, ("shoes", "attery"), noise=0.1) for name in "ab"]
    answers = ask(pd.DataFrame({"text": texts}), "Is it about a product?", readers=readers)
    reasons = answers.attrs["results"]["themes"][1]
    assert [theme["rows"] for theme in reasons["found"]] == [15] * 3
    titles = " ".join(theme["title"].lower() for theme in reasons["found"])
    assert all(titles.count(word) == 1 for word in ("battery", "large", "small"))
