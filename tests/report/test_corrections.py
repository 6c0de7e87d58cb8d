"""Labels given on the offline page are neither lost nor reverted."""

import json

from playwright.sync_api import expect

import tellwhy as tw
from tests.report.runs import download_table, list_row_numbers, write_ask_report

TEXTS = ["first", "second", "third", "fourth"]


def write_learned_report(directory, label):
    """A run in which a person gave `label` to the first row."""
    sources = ["person", *["readers"] * 3]
    return write_ask_report(directory, TEXTS, [label, "yes", "yes", "yes"], answered_by=sources)


def list_answers(root):
    return root.locator(".chip").evaluate_all("chips => chips.map((chip) => chip.value)")


def test_two_runs_on_one_page_keep_each_others_corrections(visit, tmp_path):
    write_ask_report(tmp_path / "old", TEXTS)
    write_learned_report(tmp_path / "new", "yes")
    page = visit(tw.write_report([tmp_path / "old", tmp_path / "new"], tmp_path / "both.html"))
    open_all = "document.querySelectorAll('details').forEach((node) => node.open = true)"
    page.evaluate(open_all)
    for section, row in [(2, 0), (1, 1), (2, 2), (1, 3)]:
        page.locator(f"#rows-{section} .chip").nth(row).select_option("no")
    page.reload()
    assert list_answers(page.locator("#rows-1")) == list_answers(page.locator("#rows-2"))
    assert list_answers(page.locator("#rows-1")) == ["no"] * 4


def test_a_learned_label_replaces_the_browsers_older_one(visit, tmp_path):
    page = visit(write_ask_report(tmp_path / "asked", TEXTS))
    for row in (0, 1):
        page.locator(".chip").nth(row).select_option("no")
    visit(write_learned_report(tmp_path / "relabelled", "yes"))
    assert list_answers(page) == ["yes", "no", "yes", "yes"]
    assert download_table(page, "corrections", tmp_path)["row"].tolist() == [2]
    page.locator(".chip").first.select_option("no")
    page.reload()
    assert list_answers(page)[0] == "no"
    visit(write_learned_report(tmp_path / "relabelled-again", "yes"))
    assert list_answers(page)[0] == "yes"


def test_equal_texts_share_one_label(visit, tmp_path):
    page = visit(write_ask_report(tmp_path, ["Too  late", "other", "too late"]))
    page.locator(".confirm").first.click()
    page.locator(".chip").last.select_option("no")
    assert list_answers(page) == ["no", "yes", "no"]
    saved = download_table(page, "corrections", tmp_path)
    assert saved[["row", "label"]].values.tolist() == [[1, "no"]]


def test_a_double_click_confirms(visit, tmp_path):
    page = visit(write_ask_report(tmp_path, TEXTS))
    page.locator(".confirm").first.dblclick()
    expect(page.locator(".pending b")).to_have_text("You labelled 1 row.")


def test_corrections_that_an_older_page_stored_are_migrated_once(visit, tmp_path):
    page = visit(write_ask_report(tmp_path, TEXTS))
    key = json.dumps(["tellwhy", "abc123", [[None, ["no", "yes"]]]], separators=(",", ":"))
    page.evaluate("""key => localStorage[key] = '{"2": {"0": 0}}'""", key)
    page.reload()
    assert list_answers(page) == ["yes", "no", "yes", "yes"]
    page.get_by_role("button", name="Undo").click()
    page.reload()
    assert list_answers(page) == ["yes"] * 4


def test_a_persons_labels_are_counted_and_filtered(visit, tmp_path):
    page = visit(write_learned_report(tmp_path, "no"))
    page.get_by_role("link", name="A person labelled 1 row.").click()
    expect(page.locator(".count")).to_have_text("1 to 1 of 1 row")
    assert list_row_numbers(page) == [1]
