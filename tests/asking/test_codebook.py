import pytest

from tellwhy import TellwhyError
from tellwhy.asking.codebook import Codebook, CodebookAnswer, CodebookQuestion

DOCUMENT = """
[[questions]]
name = "refund"
text = "Is the customer asking for a refund?"
wordings = ["Do they want money back?"]
definition = "They ask for money back."
exclusions = "asking about the policy"
examples = ["Please return my payment."]

[[questions]]
name = "topic"
text = "What is it about?"
definition = "Choose the main topic."
answers.billing = "Invoices and charges"
answers."late delivery" = { examples = ["Où est mon colis ?"] }
"""


def load_codebook(directory, content, encoding="utf-8"):
    (directory / "codebook.toml").write_text(content, encoding)
    return Codebook.load(directory / "codebook.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_parses_full_and_short_forms(tmp_path, encoding):
    refund, topic = load_codebook(tmp_path, DOCUMENT, encoding).questions
    yes = CodebookAnswer(
        "yes",
        "They ask for money back.",
        ("asking about the policy",),
        ("Please return my payment.",),
    )
    assert refund.answers == (CodebookAnswer("no"), yes)
    assert (refund.definition, refund.wordings) == ("", ("Do they want money back?",))
    assert topic.definition == "Choose the main topic."
    assert topic.answers == (
        CodebookAnswer("billing", "Invoices and charges"),
        CodebookAnswer("late delivery", examples=("Où est mon colis ?",)),
    )


def test_save_round_trips_any_text(tmp_path):
    text = 'a "quote", a \\ and\na\x07 [table] 你好'
    answers = (CodebookAnswer(text, text, (text,), (text, "b")), CodebookAnswer("a.b"))
    codebook = Codebook((CodebookQuestion(text, answers, "x"), CodebookQuestion("Why?", name="y")))
    codebook.save(tmp_path / "saved.toml")
    assert Codebook.load(tmp_path / "saved.toml") == codebook


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", r"\[\[questions\]\]"),
        ("[[questions]]\ntext = Why?", "not valid TOML.*line 2"),
        ("[[questions]]\nname = 'a'", "has no 'text'"),
        ("[[questions]]\ntext = 'a'\nexample = []", "unknown key 'example'"),
        ("[[questions]]\ntext = 'a'\nexamples = [1]", "list of strings"),
        ("[[questions]]\ntext = 'a'\nanswers = ['x', 'X']", "differ in more than case"),
        ("[[questions]]\ntext = 'a'\nanswers = ['x', 'y']\nexamples = ['b']", "under its answer"),
        ("[[questions]]\ntext = 'a'\n[[questions]]\ntext = 'b'", "a different 'name'"),
    ],
)
def test_invalid_codebook_names_the_cause(tmp_path, content, expected):
    with pytest.raises(TellwhyError, match=expected):
        load_codebook(tmp_path, content)
