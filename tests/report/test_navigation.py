"""The keyboard's focus, the URL, the comparison page and the suggested commands."""

import shlex

import pytest
from playwright.sync_api import expect

import tellwhy as tw
from tellwhy.asking.results import Estimates
from tellwhy.cli import main
from tests.report.runs import HOSTILE, build_results, list_row_numbers, write_ask_report


def test_the_focus_follows_a_bar_the_next_page_and_a_long_text(visit, tmp_path):
    page = visit(write_ask_report(tmp_path, [f"{n} " + "word " * 200 for n in range(45)]))
    for control, focused in [(".bar", "li"), ("[name=next]", "li"), (".more", "li p")]:
        page.locator(control).first.press("Enter")
        expect(page.locator(f".rows {focused}").first).to_be_focused()
        expect(page.locator(":focus")).to_be_in_viewport()
    assert list_row_numbers(page)[0] == 21


def test_a_link_to_a_section_keeps_the_filter_in_the_url(visit, tmp_path):
    page = visit(write_ask_report(tmp_path, ["late", "early"]))
    page.fill("[name=search]", "early")
    for name, section in {"Method": "#method-1", "Rows": "#rows-1"}.items():
        page.locator("header nav").get_by_role("link", name=name).press("Enter")
        expect(page.locator(section)).to_be_focused()
    page.reload()
    assert list_row_numbers(page) == [2]


def test_a_comparison_names_the_run_in_view_and_lists_the_changed_rows(visit, tmp_path):
    texts, old, new = [f"text {n}" for n in range(30)], tmp_path / "old", tmp_path / "new"
    write_ask_report(old, texts)
    write_ask_report(new, texts, ["yes"] * 27 + ["no", "yes", "no"])
    page = visit(tw.write_report([old, new], tmp_path / "both.html"))
    page.locator(".compared article").nth(1).locator(".bar").first.click()
    page.locator("#rows-2 li").nth(12).scroll_into_view_if_needed()
    expect(page.get_by_role("heading", name=f"The rows of {new}")).to_be_in_viewport()
    page.get_by_role("link", name=f"2 rows have another answer in {old}").first.click()
    expect(page.locator("#rows-2 .where")).to_have_text(["row 28", "row 30"])
    assert f"{old}: yes" in page.locator("#rows-2 li").first.text_content()


@pytest.mark.parametrize(
    ("share", "expected"), [(0.34, "within noise"), (0.6, "rose"), (None, "not measured")]
)
def test_a_change_in_share_is_judged_by_both_audits(tmp_path, capsys, share, expected):
    for name, yes in {"march": 0.3, "april": share}.items():
        estimates = None
        if yes:
            shares = {"yes": [yes - 0.05, yes, yes + 0.05], "no": [0.95 - yes, 1 - yes, 1.05 - yes]}
            estimates = Estimates(
                share=shares, accuracy=[0.8, 0.9, 1], precision=shares, recall=shares
            )
        results = build_results(["yes", "no"], run_id=name, estimates=estimates)
        write_ask_report(tmp_path / name, [f"{name} 1", f"{name} 2"], ["yes", "no"], results)
    out = tmp_path / "both.html"
    assert main(["report", f"{tmp_path}/march", f"{tmp_path}/april", "--out", str(out)]) == 0
    for text in (capsys.readouterr().out, out.read_text()):
        assert expected in text and "another answer in" not in text
        assert ("-3.1 to +11.1" in text) == (share == 0.34)  # 4 points ± hypot(5, 5)


def test_the_suggested_commands_are_complete_and_quoted(visit, tmp_path):
    directory, answers = tmp_path / "May's run", ["late", HOSTILE]
    step = {"verdict": "doubtful", "next_step": "say what the answers mean with --describe"}
    results = build_results(["late"], answers, **step)
    settings = {"data": "my file.csv", "text": "body", "reading": {"sheet": "Q 1"}}
    page = visit(write_ask_report(directory, ["a"], ["late"], results, settings))
    ask, serve, learn, *_ = map(shlex.split, page.locator(".advice pre").all_text_contents())
    assert ask == [
        *("tellwhy", "ask", "my file.csv", "--question", "Is it late?", "--answers", *answers),
        *("--text", "body", "--sheet=Q 1", "--describe", *(f"{a}=WHAT IT MEANS" for a in answers)),
        *("--out", f"{directory}-again"),
    ]
    assert serve == ["tellwhy", "review", str(directory), "--serve"]
    assert learn[2:] == [str(directory), "corrections.csv", "--out", f"{directory}-learned"]
