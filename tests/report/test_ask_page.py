"""What the report of `ask` says first, in headless Chromium."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

import tellwhy as tw
from tellwhy.asking.results import (
    Estimates,
    Group,
    Grouping,
    Quote,
    TagsResults,
    Theme,
    Themes,
    WordingResult,
)
from tellwhy.cli.printing import show_run
from tellwhy.core.checks import Check
from tellwhy.core.files import jsonable
from tellwhy.workflows.demo import tickets
from tests.asking.words import ask
from tests.report.runs import (
    HOSTILE,
    build_results,
    download_table,
    list_row_numbers,
    write_ask_report,
)

NOTHING = {
    "verdict": "nothing found",
    "next_step": "ask again; or pass --force",
    "checks": [Check("rows", "pass", 9, "Enough."), Check("signal", "fail", 0, "They differ.")],
}


def get_style(page, selector, name="color"):
    return page.eval_on_selector(selector, f"node => getComputedStyle(node).{name}")


def test_a_rare_answer_stays_visible_and_no_count_has_a_margin(visit, tmp_path):
    page = visit(write_ask_report(tmp_path, ["text"] * 1000, ["no"] * 996 + ["yes"] * 4))
    assert page.locator(".bar b").all_text_contents() == ["0.4%", "99.6%"]
    assert page.locator(".fill").first.bounding_box()["width"] >= 3
    assert not page.locator(".margin").count() and "Not measured" in page.text_content(".verdict")
    light = get_style(page, "body", "backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert (light, get_style(page, "body", "backgroundColor")) == (
        "rgb(245, 246, 248)",
        "rgb(15, 18, 23)",
    )


@pytest.mark.parametrize("predictions", [["yes", "no"], [None, None]], ids=["forced", "unforced"])
def test_nothing_found_gives_the_cause_and_a_next_step(visit, tmp_path, predictions):
    page = visit(
        write_ask_report(tmp_path, ["a", "b"], predictions, build_results(predictions, **NOTHING))
    )
    assert page.is_visible(".fail") and "They differ." in page.text_content(".fail")
    assert get_style(page, ".fail b") != get_style(page, ".pass b")
    assert "Ask again; or pass --force." in page.text_content(".steps")
    assert page.locator(".notice.nothing").count() == (2 if predictions[0] else 0)
    assert "% sure" not in page.text_content(".rows ol")
    assert page.locator(".bar").count() == (2 if predictions[0] else 0)


def test_an_audit_groups_and_reasons_lead_to_their_rows(visit, tmp_path):
    predictions, answers = [HOSTILE, "fine", HOSTILE, HOSTILE], ["fine", HOSTILE]
    share = {"fine": [0.5, 0.6, 0.7], HOSTILE: [0.3, 0.4, 0.5]}
    theme = Theme(
        title=HOSTILE, rows=2, quotes=[Quote(row=4, before="", evidence=HOSTILE, after="")]
    )
    run_results = build_results(
        predictions,
        answers,
        audited=3,
        estimates=Estimates(share=share, accuracy=[0.7, 0.8, 0.9], precision=share, recall=share),
        by=Grouping(
            column="store",
            monthly=False,
            groups=[
                Group(name=HOSTILE, rows=3, counts=[1, 2], shares=[1 / 3, 2 / 3]),
                Group(name="", rows=1, counts=[0, 1], shares=[0, 1]),
            ],
        ),
        themes=[
            Themes(with_evidence=0, sampled=0, found=[]),
            Themes(with_evidence=3, sampled=3, found=[theme]),
        ],
    )
    columns = {"theme": [0, None, None, 0], "by": [HOSTILE, HOSTILE, "", HOSTILE]}
    page = visit(write_ask_report(tmp_path, list("abcd"), predictions, run_results, **columns))
    assert "“fine”, with about 60% of the rows (between 50% and 70%)" in page.text_content(".lead")
    assert page.locator(".margin").count() == 2
    assert "No evidence is marked" in page.locator(".reasons").first.text_content()
    for link, rows in {
        ".themes h4 a": [1, 4],
        "blockquote a": [4],
        ".group .bar": [2],
        "a:text-is('(no value)')": [3],
    }.items():
        page.locator(link).first.click()
        expect(page.locator(".where")).to_have_count(len(rows))
        page.wait_for_function(
            f"() => document.querySelector('.where').firstChild.data == 'row {rows[0]}'"
        )
        assert list_row_numbers(page) == rows


def test_each_tag_has_a_bar_its_own_marks_and_its_own_labels(visit, tmp_path):
    predictions = {"food": ["yes", "no"], "price": ["yes", "yes"], "moon": [None, None]}
    tags = {tag: build_results(value) for tag, value in predictions.items()}
    tags["moon"] = replace(tags["moon"], **NOTHING)
    fields = {"verdict": "doubtful", "summary": "One failed; drop it.", "reasons": [], "rows": 2}
    run_results = TagsResults(question="Is the {tag} named?", tags=tags, run_id="abc123", **fields)
    columns = {f"{tag}_prediction": value for tag, value in predictions.items()}
    columns |= {"food_highlight": [[[5, 9]], [[0, 4]]], "price_highlight": [[[0, 4]], [[5, 9]]]}
    page = visit(
        write_ask_report(tmp_path, ["dear soup", "very dear"], None, run_results, **columns)
    )
    assert page.locator(".bar b").all_text_contents() == ["100%", "50.0%"]
    assert "moon: They differ." in page.text_content(".fail")
    assert page.locator(".rows li mark").all_text_contents() == ["dear", "soup", "dear"]
    page.select_option("[name=answer]", "food: yes")
    assert page.locator(".rows li mark").all_text_contents() == ["soup"]
    page.locator(".chip").nth(1).select_option("price: no")
    saved = download_table(page, "corrections", tmp_path)
    assert saved[["row", "food_label", "price_label"]].values.tolist() == [[1, "", "no"]]


def test_compared_runs_show_their_questions_and_shares_on_a_phone(visit, tmp_path):
    directories = [tmp_path / f"{'a-long-name-' * 8}{n}" for n in (1, 2)]
    for yes, directory in enumerate(directories, 1):
        write_ask_report(directory, list("abcd"), ["yes"] * yes + ["no"] * (4 - yes))
    page = visit(tw.write_report(directories, tmp_path / "both.html"))
    second = page.locator(".compared article").nth(1)
    assert all(
        value in second.inner_text() for value in (str(directories[1]), "Is it late?", "50.0%")
    )
    second.locator(".bar").first.click()
    expect(page.locator("#rows-2 .count")).to_have_text("1 to 2 of 2 rows")
    assert page.is_visible("#rows-2") and not page.is_visible("#rows-1")


def test_a_real_runs_reasons_lead_to_rows_and_learn_takes_their_corrections(visit, tmp_path):
    rows = tickets(40)
    rows.loc[0] = ['=2+2, "I want a refund"\nplease 😀', "no"]
    ask(rows, out=tmp_path / "run")
    page = visit(tmp_path / "run/report.html")
    assert page.locator(".chip").first.input_value() == "yes"
    page.locator(".chip").first.select_option("no")  # as the file's own label has it
    page.locator(".confirm").nth(1).click()
    reason = page.locator(".themes h4 a").first
    reason.click()
    expect(page.locator(".count")).to_contain_text(f"of {reason.text_content()}")
    download_table(page, "corrections", tmp_path)
    learned = tw.learn(tmp_path / "run", tmp_path / "saved.csv", out=tmp_path / "new")
    assert learned["prediction"][0] == "no" and learned["answered_by"][:2].eq("person").all()
    page = visit(tmp_path / "new/report.html")
    assert "labelled by a person" in page.locator(".rows li").first.text_content()
    assert not page.is_visible(".pending")


def test_wordings_are_ranked_and_link_to_the_rows_on_which_they_differ(visit, tmp_path, capsys):
    wordings = [
        WordingResult(
            text=text,
            macro_f1=[0.7, 0.9 + difference[1], 0.95],
            difference=difference,
            example_count=40,
            differing_count=len(rows),
            differing_rows=rows,
        )
        for text, difference, rows in [
            ("Is it late?", [0, 0, 0], []),
            (HOSTILE, [-0.1, -0.02, 0.05], [2, 4]),
            ("Was it slow?", [-0.3, -0.2, -0.1], [1]),
        ]
    ]
    results = build_results(["yes"] * 4, wordings=wordings)
    page = visit(write_ask_report(tmp_path, list("abcd"), None, results))
    assert page.locator("td[data-name='Against the best']").all_text_contents() == [
        "best, and used",
        "-0.02 (-0.10 to +0.05), within noise",
        "-0.20 (-0.30 to -0.10)",
    ]
    page.locator("td a").first.click()
    expect(page.locator(".where")).to_have_text(["row 2", "row 4"])
    show_run("ask", jsonable(results), tmp_path)
    assert "-0.02 (-0.10 to +0.05), within noise" in capsys.readouterr().out


def test_an_audit_gives_each_group_its_margin(visit, tmp_path, capsys):
    intervals = [[0.4, 0.7, 0.9], [0.1, 0.3, 0.6]]
    group = Group(name="north", rows=2, counts=[1, 1], shares=[0.5, 0.5], intervals=intervals)
    results = build_results(
        ["no", "yes"], by=Grouping(column="shop", monthly=False, groups=[group])
    )
    page = visit(write_ask_report(tmp_path, ["a", "b"], ["no", "yes"], results))
    assert page.inner_text(".group .bar").split() == ["yes", "10%", "to", "60%", "30%"]
    assert page.locator(".group .margin").count() == 1
    show_run("ask", jsonable(results), tmp_path)
    assert "30.0% (10.0% to 60.0%)" in capsys.readouterr().out


def test_a_stored_reliable_verdict_without_an_audit_shows_as_unverified(visit, tmp_path):
    page = visit(
        write_ask_report(tmp_path, ["a"], None, build_results(["yes"], verdict="reliable"))
    )
    assert page.text_content(".verdict .pill") == "Unverified"


def test_a_run_from_an_earlier_one_names_it_and_its_correction(visit, tmp_path):
    checks = [Check("new texts", "pass", 0, "Alike."), Check("balance", "pass", 0, "Now 5%.")]
    results = build_results(["yes"], checks=checks)
    page = visit(write_ask_report(tmp_path, ["a"], None, results, {"from_run": "march"}))
    assert "with the model of march" in page.text_content("header")
    assert "Now 5%." in page.inner_text(".finding")
    assert "does not measure this one" in page.inner_text(".verdict")
