"""The page of `review --serve`, in headless Chromium and by keyboard alone."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

import tellwhy as tw
from tellwhy.io.runs import Run
from tellwhy.workflows.demo import tickets
from tests.asking.words import ask
from tests.report.runs import HOSTILE
from tests.review_client import get_true_answer, serve_in_thread


@pytest.fixture
def open_tab(browser):
    context, errors = browser.new_context(viewport={"width": 360, "height": 740}), []
    context.on("weberror", lambda error: errors.append(error.error))

    def open_url(url):
        page = context.new_page()
        page.goto(url)
        page.wait_for_selector(".current")
        return page

    yield open_url
    for page in context.pages:
        assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 360]
    context.close()
    assert not errors


@contextmanager
def start_server(*arguments):
    """Yields the URL. The server is killed, so it has no chance to save anything."""
    command = [sys.executable, "-m", "tellwhy", "review", "--serve", "--no-browser"]
    with subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline().decode())[0]
        finally:
            process.kill()


def press(page, key):
    with page.expect_response("**/action"):
        page.keyboard.press(key)
    page.wait_for_selector("#review[aria-busy=false]")


def label_row(page):
    """Returns the row's number."""
    number = int(page.get_attribute(".current", "aria-label").removeprefix("Row "))
    press(page, "ny"[get_true_answer(page.text_content("#text"))])
    return number


def test_from_the_first_label_to_the_margin_with_a_kill_and_two_tabs(open_tab, tmp_path):
    ask(tickets(60)[["text"]], out=tmp_path / "run")
    with start_server(tmp_path / "run", "--rows", 6, "--port", 0) as url:
        first, second = open_tab(url), open_tab(url)
        assert "The model says" in first.text_content(".current")
        taught = [label_row(first), label_row(first)]
        expect(second.locator(".progress h2")).to_have_text("The count after 2 labels")
        undone = label_row(second)
        press(second, "u")
        assert second.get_attribute(".current", "aria-label") == f"Row {undone}"
        press(second, "s")
        taught.append(label_row(second))
        assert undone not in taught and second.locator(".trend").count() == 1
    expect(first.locator("#message")).to_contain_text("The server does not answer")

    with start_server(tmp_path / "run", "--rows", 6, "--port", url.split(":")[2].strip("/")):
        expect(first.locator("#message")).to_be_hidden()
        expect(first.locator(".progress h2")).to_have_text("The count after 3 labels")
        press(first, "a")
        assert not first.locator("#review :is(mark, .bar, [data-default])").count()
        assert "model says" not in first.text_content("#review")
        audited = [label_row(first) for _ in range(6)]
        expect(second.locator(".lead")).to_contain_text("(between")
        first.get_by_role("link", name="Open its report").wait_for(timeout=300_000)
        headline = first.text_content(".lead")
        first.goto(f"{url}report")
        assert first.text_content(".lead") == headline

    saved = tmp_path / "run-reviewed"
    results, answers = Run.open(saved).results, tw.read(saved / "answers.csv")
    assert (results["labelled"], results["audited"]) == (3, 6)
    labelled = answers.iloc[[number - 1 for number in taught + audited]]
    assert labelled["answered_by"].eq("person").all()
    assert (labelled["prediction"] == "yes").tolist() == labelled["text"].map(
        get_true_answer
    ).tolist()


def test_tags_are_toggled_by_number_and_text_stays_text(open_tab, tmp_path):
    texts = [f"{text} {HOSTILE}" for text in tickets(12)["text"]]
    ask(texts, "Is it about {tag}?", tags=["money", "<i>mail"], out=tmp_path / "run", force=True)
    with serve_in_thread(tmp_path / "run", audit=True) as client:
        page = open_tab(client.url)
        assert page.text_content("#text") in texts and not page.locator(":checked").count()
        page.keyboard.press("2")
        press(page, "Enter")
        event = json.loads((tmp_path / "run-reviewed/review.jsonl").read_text().splitlines()[-1])
        assert (event["answers"], event["source"]) == ([0, 1], "audit")
    assert client.labels[["money_label", "<i>mail_label"]].values.tolist() == [["no", "yes"]]
