"""Run directories of `ask` that are written directly, so that a page's test takes no model."""

from collections import Counter

import tellwhy as tw
from tellwhy.asking.results import AskResults
from tellwhy.core.checks import Check
from tellwhy.core.files import jsonable
from tellwhy.io.runs import open_run_writer
from tellwhy.report import write_report

HOSTILE = "😀 </script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'> $x^$"


def build_results(predictions, answers=("no", "yes"), **changes):
    counts = [Counter(predictions)[answer] for answer in answers]
    defaults = {
        "question": "Is it late?",
        "answers": list(answers),
        "verdict": "unverified",
        "summary": "It looks fine; read some rows.",
        "reasons": [],
        "checks": [Check("signal", "pass", 0.9, "They agree.")],
        "rows": len(predictions),
        "rows_read": len(predictions),
        "counts": counts,
        "shares": [count / max(sum(counts), 1) for count in counts],
        "answered_by": {"readers": sum(counts)} if any(counts) else {},
        "run_id": "abc123",
    }
    return AskResults(**defaults | changes)


def write_ask_report(
    directory, texts, predictions=None, run_results=None, settings=None, **columns
):
    predictions = predictions or ["yes"] * len(texts)
    rows = {"row": list(range(1, len(texts) + 1)), "text": texts, "prediction": predictions}
    rows |= {"probability": [answer and 0.9 for answer in predictions]} | columns
    sources = Counter(columns.get("answered_by", ()))
    defaults = {"answered_by": dict(sources)} if sources else {}
    run_results = run_results or build_results(predictions, **defaults)
    with open_run_writer(directory, write_report=write_report) as run_writer:
        run_writer.finish("ask", {}, jsonable(run_results), rows, settings)
    return directory / "report.html"


def list_row_numbers(page):
    """The numbers of the rows that are displayed."""
    return page.locator(".where").evaluate_all(
        "all => all.map((node) => Number(node.firstChild.data.replace(/\\D/g, '')))"
    )


def click_download(page, button):
    with page.expect_download() as download_info:
        page.click(f"[name={button}]")
    return download_info.value


def download_table(page, button, directory):
    click_download(page, button).save_as(directory / "saved.csv")
    return tw.read(directory / "saved.csv")
