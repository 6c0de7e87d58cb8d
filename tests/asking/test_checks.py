import numpy as np
import pytest
from sklearn.metrics import f1_score

import tellwhy as tw
from tellwhy.asking import advice, checks
from tellwhy.asking.active_learning import ActiveLearner, Budget
from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.documents import create_documents
from tellwhy.asking.embedder import Embedder
from tellwhy.asking.task import Task
from tellwhy.modeling.models import ModelRef
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.workflows.demo import tickets
from tests.asking.words import REFUND_WORDS, Words

PRAISE = ("delicious", "fresh", "superb", "tasty", "lovely", "wonderful", "perfect", "excellent")
TICKETS, REVIEWS = tickets(140)["text"].tolist(), tw.toy_corpus(60)["text"].tolist()


class ByTone(Words):
    """Answers every question, the control too, by whether a text has praise in it."""

    answers_any_question = True

    def score(self, question, rows):
        return [[0, self.log_odds(text, (*PRAISE, "positive"))] for text in rows.texts]


@pytest.fixture
def judged(tiny_folder):
    def judge(texts, readers, question="Is it so?", answers=("no", "yes")):
        asked = tw.Question.from_choices(question, answers)
        embedder = Embedder.load(ModelRef.locate(tiny_folder("bert")), RuntimeConfig())
        texts = list(dict.fromkeys(texts))
        indices = np.arange(len(texts))
        dataset = TextDataset(
            create_documents(zip(texts)), len(texts), *[indices] * 4, embedder.embed(texts)
        )
        budget = Budget.from_texts(texts, None, 1)
        learner = ActiveLearner(Task(asked, embedder, False), readers, dataset, budget, 0)
        found = checks.run_teacher_checks(learner, checks.check_signal(learner))
        return found.level, advice.summary(found, advice.next_step(found, answered=True))

    return judge


def test_readers_that_agree_are_unverified_and_one_alone_is_not(judged):
    assert judged(TICKETS, [Words("a"), Words("b")])[0] == "unverified"
    level, sentence = judged(TICKETS, [Words("a")])
    assert level == "doubtful" and "independent" in sentence


def test_a_rare_answer_is_not_hidden_by_agreement_on_the_rest(judged):
    first, second = Words("a", REFUND_WORDS[:2], 0.1), Words("b", REFUND_WORDS[::2], 0.1)
    same = [
        (first.log_odds(t, first.words) > 0) == (second.log_odds(t, second.words) > 0)
        for t in TICKETS
    ]
    level, sentence = judged(TICKETS, [first, second])
    assert np.mean(same) > 0.85
    assert level == "doubtful" and "'yes'" in sentence


def test_a_count_that_depends_on_the_threshold_is_doubtful(judged):
    class Hesitant(Words):
        def log_odds(self, text, words):
            return super().log_odds(text, words) / 8

    level, sentence = judged(TICKETS, [Hesitant("a"), Hesitant("b")])
    assert level == "doubtful" and "threshold" in sentence


def test_no_yes_at_all_is_an_answer_and_noise_is_not(judged):
    level, sentence = judged(TICKETS, [Words("a", ["zebra"]), Words("b", ["zebra"])])
    assert level == "doubtful" and "every row read got 'no'" in sentence
    level, sentence = judged(TICKETS, [Words("a", ()), Words("b", ())])
    assert level == "nothing found" and sentence.startswith("No reader could answer")
    assert "--force" not in sentence  # its rows have answers, so it was forced already


def test_sentiment_may_answer_only_a_question_about_sentiment(judged):
    readers = [ByTone("a"), ByTone("b")]
    level, sentence = judged(REVIEWS, readers, "Does it mention the waiter?")
    assert level == "doubtful" and "how good or bad" in sentence
    assert judged(REVIEWS, readers, "How is it?", ["negative", "positive"])[0] == "unverified"


def test_agreement_is_each_answers_f1():
    first, second = np.random.default_rng(0).integers(0, 4, (2, 90))
    expected = f1_score(first, second, average=None)
    np.testing.assert_allclose(checks.compute_f1_by_answer(first, second, 4), expected)
