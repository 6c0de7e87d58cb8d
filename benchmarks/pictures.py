"""The pictures in docs/images, of real runs on generated texts.

python -m benchmarks.pictures

It needs Chromium. The pictures in the docs were made with the font Inter installed.
"""

import io
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import tellwhy as tw
from tellwhy.workflows.demo import MODEL, QUESTION, tickets
from tests.review_client import serve_in_thread

IMAGES = Path(__file__).parents[1] / "docs/images"
TICKET_COUNT = 2000
REPORTS = {
    "report": ("runs/refunds-audited", ".themes > *"),
    "highlight": ("runs/highlight", ".rows li:nth-child(3)"),
}


def write_runs(directory):
    """The generator's labels stand in for a person's audit."""
    rows, run = tickets(TICKET_COUNT), directory / "runs/refunds"
    tw.write(rows[["text"]], directory / "tickets.csv")
    tw.ask(directory / "tickets.csv", QUESTION, model=MODEL, out=run)
    audit = tw.review(run, audit=True)
    audit["label"] = rows["label"].to_numpy()[audit["row"] - 1]
    results = tw.learn(run, audit, out=directory / "runs/refunds-audited").attrs["results"]
    print(results["counts"], results["audited"], results["estimates"]["share"])
    tw.write(tw.toy_corpus(600), directory / "reviews.csv")
    test = tw.toy_corpus(200, seed=1)
    tw.highlight(directory / "reviews.csv", test=test, out=directory / "runs/highlight")


def save_screenshot(page, name, last_selector):
    box = page.locator(last_selector).first.bounding_box()
    clip = {"x": 0, "y": 0, "width": 1180, "height": box["y"] + box["height"] + 12}
    picture = Image.open(io.BytesIO(page.screenshot(full_page=True, clip=clip))).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(IMAGES / f"{name}.png", optimize=True)


def take_screenshots(directory):
    with sync_playwright() as playwright, chdir(directory):  # the page shows the run's path
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1180, "height": 800})
        for name, (run, last_selector) in REPORTS.items():
            if Path(run).exists():
                page.goto(tw.write_report([run]).resolve().as_uri())
                save_screenshot(page, name, last_selector)
        shutil.rmtree("runs/refunds-reviewed", ignore_errors=True)
        with serve_in_thread("runs/refunds") as client:
            client.label_rows(14)
            while not client.state["row"]["highlight"]:
                client.label_rows(1)
            page.goto(client.url)
            save_screenshot(page, "review", ".review")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        runs = Path(sys.argv[1] if sys.argv[1:] else scratch)  # a directory keeps the runs
        if not (runs / "runs/refunds/run.json").exists():
            write_runs(runs)
        take_screenshots(runs)
