"""Runs the examples of the README, the docs and the notebook, on smaller models."""

import re
import shlex
from pathlib import Path

import nbformat
import pytest
import transformers
from nbclient import NotebookClient

import tellwhy as tw
from tellwhy.cli import main
from tellwhy.modeling.models import ModelRef
from tellwhy.workflows.demo import tickets
from tests import tiny
from tests.asking.words import EMBEDDER
from tests.probing.chats import create_chat_model
from tests.review_client import complete_review
from tests.workflows.small import REAL_MODEL

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def smaller_models(monkeypatch, tmp_path, tiny_folder, tiny_entailment):
    monkeypatch.setattr("tellwhy.highlighting.training._FEWEST_STEPS", 1)
    monkeypatch.setattr("tellwhy.highlighting.sieve.training._FEWEST_STEPS", 1)
    locate, chat_model = ModelRef.locate, tiny.write(create_chat_model(), tmp_path / "chat-model")
    load_decoder = transformers.AutoModelForCausalLM.from_pretrained
    load_tokenizer = transformers.AutoTokenizer.from_pretrained

    def redirect(load):
        return lambda name, **options: load(
            chat_model if "SmolLM" in str(name) else name, **options
        )

    monkeypatch.setattr(
        transformers.AutoModelForCausalLM, "from_pretrained", redirect(load_decoder)
    )
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", redirect(load_tokenizer))

    def smaller(name, revision=None):
        if "deberta" in str(name).lower():
            name = tiny_entailment
        elif "SmolLM" in str(name):
            name = chat_model
        elif not Path(name).exists() and name != EMBEDDER:
            name = REAL_MODEL if "flan" in name else tiny_folder("bert")
        return locate(name, revision)

    monkeypatch.setattr(ModelRef, "locate", staticmethod(smaller))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch, smaller_models):
    monkeypatch.chdir(tmp_path)
    tw.write(tw.toy_corpus(160)[["text", "label"]], "reviews.csv")
    tw.write(tw.toy_corpus(20, seed=1)[["text", "label"]], "new.csv")
    tw.write(tickets(170), "tickets.csv")
    tw.write(tickets(200)[160:], "january.csv")
    monkeypatch.setattr("webbrowser.open", complete_review)
    names = {"__name__": __name__}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path(code.split()[1]).write_text(code)
        else:
            for line in filter(None, code.replace("\\\n", " ").splitlines()):
                program, *arguments = shlex.split(line, comments=True) or ["tellwhy", "--version"]
                assert program == "tellwhy"
                assert main(arguments) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_notebook_runs(tmp_path, tiny_folder, tiny_entailment):
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    choice = next(cell for cell in notebook.cells if cell.source.startswith("MODEL"))
    choice.source = f"MODEL, ENCODER = {tiny_folder('t5')!r}, {tiny_folder('bert')!r}"
    choice.source += "\nfrom tellwhy.asking.teachers import entailment"
    choice.source += f"\nentailment.ENGLISH = {tiny_entailment!r}"
    choice.source += f"\nDECODER = {tiny_folder('gpt2')!r}"
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)
    assert "<mark>" in nbformat.writes(notebook)
