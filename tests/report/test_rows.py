"""The list of rows, in headless Chromium."""

from playwright.sync_api import expect

from tests.report.runs import (
    HOSTILE,
    build_results,
    download_table,
    list_row_numbers,
    write_ask_report,
)

TEXTS = [
    "The app crashed",
    "I am happy",
    "Cold pasta, again",
    "I don't know",
    "😀 Café Größe",
    "They don’t\nknow (yet)",
    "我的app坏了",
    "Cafe\u0301 au lait",
]


def test_search_is_by_whole_words_trimmed_and_folded_with_the_hit_marked(visit, tmp_path):
    page = visit(write_ask_report(tmp_path, TEXTS))
    for search, rows, hits in [
        ("app", [1, 7], ["app", "app"]),
        (" PASTA ", [3], ["pasta"]),
        ("don’t", [4, 6], ["don't", "don’t"]),
        ("cafe", [5, 8], ["Café", "Cafe\u0301"]),
        ("grosse café", [5], ["Café", "Größe"]),
        ('"don\'t know"', [4, 6], ["don't know", "don’t\nknow"]),
        ("(yet)", [6], ["(yet)"]),
        ("坏", [7], ["坏"]),
        ("row:2", [2], []),
        (".*", [], []),
    ]:
        page.fill("[name=search]", search)
        assert (list_row_numbers(page), page.locator(".hit").all_text_contents()) == (rows, hits), (
            search
        )
    page.fill("[name=search]", "app")
    page.check("[name=partial]")
    assert list_row_numbers(page) == [1, 2, 7]


def test_the_url_keeps_the_filter_and_the_page_and_back_agrees_with_it(visit, tmp_path):
    predictions = ["no", "yes"] * 500
    probabilities = [1 - n / 2000 for n in range(1000)]
    path = write_ask_report(
        tmp_path, ["a late parcel"] * 1000, predictions, probability=probabilities
    )
    page = visit(path)
    page.fill("[name=search]", "late")
    page.select_option("[name=answer]", "yes")
    page.select_option("[name=show]", "Least sure first")
    page.fill("[name=page]", "25")
    page.press("[name=page]", "Enter")
    link, last = page.url, list(range(40, 0, -2))
    assert list_row_numbers(page) == last
    for return_to_page in (page.go_back, lambda: page.goto(link)):
        page.goto("about:blank")
        return_to_page()
        expect(page.locator(".count")).to_have_text("481 to 500 of 500 rows")
        assert page.input_value("[name=search]") == "late" and list_row_numbers(page) == last
    page.click(".bar:has(.name:text-is('no'))")
    expect(page.locator("[name=search]")).to_have_value("")
    assert list_row_numbers(page) == list(range(1, 41, 2))
    page.go_back()
    expect(page.locator("[name=search]")).to_have_value("late")
    assert list_row_numbers(page) == last


def test_a_long_text_shows_its_highlight_and_its_hit_and_opens_whole(visit, tmp_path):
    text = "word " * 450 + "needle " + "word " * 440 + "arrived late. The end"
    start = text.index("arrived")
    page = visit(write_ask_report(tmp_path, [text], highlight=[[[start, start + 12]]]))
    paragraph = page.locator(".rows li p")
    assert paragraph.locator("mark").text_content() == "arrived late"
    assert paragraph.bounding_box()["height"] < 400 and "needle" not in paragraph.text_content()
    page.fill("[name=search]", "needle")
    assert paragraph.locator(".hit").text_content() == "needle"
    paragraph.locator(".more").first.click()
    assert paragraph.text_content() == text


def test_corrections_outlive_the_page_and_download_as_text(visit, tmp_path):
    texts = ['=1+1, "quoted"\nand on', HOSTILE, "third", ""]
    page = visit(write_ask_report(tmp_path, texts, ["yes", "no", "no", None], row=[3, 5, 8, 9]))
    assert not page.is_visible(".pending") and page.locator(".confirm").count() == 3
    page.locator(".chip").first.select_option("no")
    page.locator(".confirm").nth(1).click()
    page.locator(".confirm").nth(2).click()
    page.locator(".confirm").nth(2).click()
    page.reload()
    assert download_table(page, "corrections", tmp_path).drop(columns="sure").values.tolist() == [
        [3, f"'{texts[0]}", "yes", "no", "abc123"],
        [5, HOSTILE, "no", "no", "abc123"],
    ]
    page.select_option("[name=answer]", "no")
    assert download_table(page, "download", tmp_path)["row"].tolist() == [5, 8]


def test_a_correction_does_not_turn_into_another_answer_on_another_page(visit, tmp_path):
    page = visit(write_ask_report(tmp_path / "first", ["late"], ["yes"]))
    page.click(".confirm")
    reordered = build_results(["yes"], ("yes", "no"))
    page = visit(write_ask_report(tmp_path / "second", ["late"], ["yes"], reordered))
    assert page.locator(".chip").input_value() == "yes"


def test_a_page_that_lists_a_part_says_so_and_counts_the_whole(visit, tmp_path):
    file_results = build_results(["no"] * 299_990 + ["yes"] * 10)
    predictions = ["no"] * 20_000 + ["yes"] * 10
    page = visit(
        write_ask_report(tmp_path, ["a text"] * len(predictions), predictions, file_results)
    )
    assert "10 of 300,000 rows (0.003%)" in page.text_content(".lead")
    assert "lists 20,010 of the file's 300,000 rows" in page.text_content(".rows .notice")
    page.fill("[name=search]", "text")
    assert page.text_content(".count") == "1 to 20 of 20,010 rows that this page lists"


def test_a_row_shows_its_query(visit, tmp_path):
    page = visit(write_ask_report(tmp_path, ["It rained."], query=[HOSTILE]))
    assert page.text_content(".query") == f"Query: {HOSTILE}"
