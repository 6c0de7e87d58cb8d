"""Excerpts, candidates, skipped texts and evidence, with teachers that look for words."""

import numpy as np
import pytest

import tellwhy as tw
from tellwhy.asking.documents import Document, create_documents
from tellwhy.asking.embedder import ENGLISH, Embedder
from tellwhy.asking.scoring import score_with_teachers
from tellwhy.asking.task import Task
from tellwhy.asking.teacher_evidence import select_deciding_passages
from tellwhy.asking.teachers.base import score_alternatives
from tellwhy.modeling.models import ModelRef
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.workflows.demo import tickets
from tests.asking.words import Words, ask

REQUEST = "Please send my money back to my card."
FILLER = " ".join(f"The garden had {count} roses in bloom that spring." for count in range(60))


@pytest.fixture(scope="module")
def create_task():
    embedder = Embedder.load(ModelRef.locate(ENGLISH), RuntimeConfig())

    def create(text="Is the customer asking for a refund?", answers=("no", "yes")):
        return Task(tw.Question.from_choices(text, answers), embedder, multilingual=False)

    return create


def test_the_excerpt_of_a_long_text_has_its_relevant_sentence(create_task):
    task, texts = create_task(), [f"{FILLER} {REQUEST} {FILLER}", "A short one. It is read whole."]
    batch = task.add_excerpts(task.create_batch(create_documents(zip(texts))))
    assert REQUEST in batch.excerpts[0] and len(batch.excerpts[0].split()) <= 90
    assert batch.excerpts[1] == texts[1] and batch.texts == texts


def test_an_excerpt_names_each_column_and_keeps_its_first_sentence(create_task):
    task = create_task()
    documents = create_documents([("Hello", f"Dear team. {FILLER}")], ["subject", "body"])
    [excerpt] = task.add_excerpts(task.create_batch(documents)).excerpts
    assert excerpt.startswith("subject: Hello\nbody: Dear team. The garden")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Does it mention tax or rent?", [1, 1, 0]),
        ("Is tax not mentioned?", [0, 1, 1]),
        ("Does it mention neither tax nor rent?", [0, 0, 1]),
    ],
)
def test_alternatives_give_the_union_and_the_complement(text, expected):
    def score(plain):
        return np.array(
            [
                [float((answer == "yes") == (word in plain.text)) for answer in plain.answers]
                for word in ("tax", "rent", "cats")
            ]
        )

    scores = score_alternatives(tw.Question.from_choices(text, ["no", "yes"]), score)
    assert scores.argmax(1).tolist() == expected


def test_an_answer_outside_the_nearest_six_can_be_given(create_task):
    answers = ["cat", "kitten", "dog", "puppy", "pet", "lion", "tiger", "fur", "invoice"]

    class Invoices(tw.Reader):
        name, scores_answers_separately = "invoices", True

        def score(self, question, rows):
            return np.tile([9.0 if name == "invoice" else -9 for name in answers], (len(rows), 1))

    task = create_task("What is it about?", answers)
    batch = task.create_batch([Document("My cat and my dog", "My cat and my dog")])
    assert not batch.candidate_mask[0, -1]
    scores, batch = score_with_teachers(task, [Invoices()], batch)
    assert np.nanargmax(scores["invoices"]) == 8 and batch.candidate_mask.sum() == 6


def test_an_expensive_teacher_skips_decided_texts_without_changing_answers():
    class ExpensiveWords(Words):
        is_expensive = True

    rows, expensive = tickets(400).drop_duplicates("text"), ExpensiveWords("b")
    table = ask(rows, readers=[Words("a"), expensive])
    assert 120 <= len(expensive.seen) < 0.6 * len(rows)
    assert (table["prediction"] == table["label"]).all()


def test_evidence_is_the_shortest_passage_that_gives_the_answer(create_task):
    class BothWords(Words):
        def log_odds(self, text, words):
            return 5 if "money" in text and "back" in text else -5

    texts = [
        "The box was quite nice, but I want my money back. Thanks.",
        "Hello there, dear team. You have my money. Give it back. Bye.",
        f"{FILLER} {REQUEST} {FILLER}",
    ]
    documents, answers = create_documents(zip(texts)), np.ones(3, int)
    spans = select_deciding_passages(create_task(), BothWords("a"), documents, answers)
    assert [text[start:end] for text, [(start, end)] in zip(texts, spans, strict=True)] == [
        "but I want my money back.",
        "You have my money. Give it back.",
        REQUEST,
    ]
