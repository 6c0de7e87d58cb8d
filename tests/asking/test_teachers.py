"""Each reader against the plain use of its model."""

import numpy as np
import pytest
import torch
import transformers as tf

import tellwhy as tw
from tellwhy.asking.embedder import Embedder, normalize_vectors
from tellwhy.asking.teachers.entailment import EntailmentScorer
from tellwhy.asking.teachers.language_model import LogProbabilityScorer
from tellwhy.modeling.models import ModelRef
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.probing import LanguageModel
from tests import tiny

TEXTS = ["good", "the film was bad and the food was awful " * 4, "yes </s> no"]
QUESTION = tw.Question.from_choices("How was it?", ["good", "bad", "awful"])
RUNTIME = RuntimeConfig(cache=False)


def rows(texts=TEXTS, candidate_mask=None):
    candidate_mask = (
        np.ones((len(texts), 3), bool) if candidate_mask is None else np.array(candidate_mask, bool)
    )
    return tw.ScoringBatch(texts, np.zeros((len(texts), 3, 4)), candidate_mask)


@torch.no_grad()
@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (("entailment", "other"), {}),
        (("contra", "neutral", "ENTAILMENT"), {}),
        (("entailment", "other"), {"position_buckets": 64, "max_relative_positions": 64}),
        (("entailment", "other"), {"architecture": "gpt2", "pad_token_id": None}),
    ],
)
def test_entailment_gives_the_plain_log_odds(labels, options, tmp_path):
    folder = tiny.save_entailment(tmp_path, labels, **options)
    found = EntailmentScorer(ModelRef.locate(folder), RUNTIME).score_batch(QUESTION, rows())
    model = tf.AutoModelForSequenceClassification.from_pretrained(folder)
    words = tf.AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
    place = [label.lower() for label in labels].index("entailment")
    for text, scores in zip(TEXTS, found, strict=True):
        inputs = (words(text, said, return_tensors="pt") for said in QUESTION.statements)
        plain = [model(**each).logits.softmax(1)[0, place].logit() for each in inputs]
        np.testing.assert_allclose(scores, plain, atol=1e-4)


def test_the_end_of_a_long_text_is_read(tiny_entailment, tiny_folder):
    long = "the film was good " * 300
    texts = [long + "awful " * 40, long + "yes " * 40]
    embeddings = Embedder.load(ModelRef.locate(tiny_folder("bert")), RUNTIME).embed(texts)
    assert not np.allclose(*embeddings, atol=1e-4)
    judge = EntailmentScorer(ModelRef.locate(tiny_entailment), RUNTIME)
    windows, starts = judge.encoder.encode(texts, ["It is bad."] * 2)
    assert starts[1] > 4 and windows[starts[1] - 1] != windows[-1]
    assert judge.compute_log_odds(texts, ["It is bad."] * 2)[0] == windows[: starts[1]].max()


def test_cached_statements_need_no_model(tiny_entailment):
    first, second = (
        EntailmentScorer(ModelRef.locate(tiny_entailment), RuntimeConfig()) for _ in "ab"
    )
    np.testing.assert_array_equal(
        first.score_batch(QUESTION, rows()), second.score_batch(QUESTION, rows())
    )
    assert "model" in vars(first.encoder) and "model" not in vars(second.encoder)


def test_a_classifier_of_something_else_is_refused(tmp_path):
    ref = ModelRef.locate(tiny.save_entailment(tmp_path, ("negative", "positive")))
    with pytest.raises(tw.TellwhyError, match="not an entailment model"):
        EntailmentScorer(ref, RUNTIME).score_batch(QUESTION, rows())


@torch.no_grad()
def test_embeddings_are_the_plain_means_of_three_layers(tiny_folder):
    folder = tiny_folder("bert")
    model = tf.AutoModel.from_pretrained(folder)
    words = tf.AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
    for text, found in zip(
        TEXTS, Embedder.load(ModelRef.locate(folder), RUNTIME).embed(TEXTS), strict=True
    ):
        tokens = words(text.strip(), return_tensors="pt")
        states = model(**tokens, output_hidden_states=True).hidden_states
        plain = np.stack([states[layer][0].mean(0) for layer in (1, 1, 3)])
        np.testing.assert_allclose(found, normalize_vectors(plain), atol=1e-5)


@pytest.mark.parametrize("architecture", ["t5", "gpt2"])
def test_a_shortlist_is_scored_as_a_question_with_those_answers(architecture, tiny_folder):
    reader = LogProbabilityScorer(
        LanguageModel(tiny_folder(architecture), tw.Extraction(cache=False)), QUESTION
    )
    found = reader.score_batch(QUESTION, rows(TEXTS[:2], [[1, 0, 1], [0, 1, 1]]))
    assert np.isnan(found).tolist() == [[False, True, False], [True, False, False]]
    two = tw.Question.from_choices(QUESTION.text, ["bad", "awful"])
    # With two answers a score is the mean over an answer's tokens, and with more their sum.
    names = [" " * reader.model.is_causal + name for name in two.names]
    token_counts = [len(reader.model.tokenizer.tokenize(name)) for name in names]
    expected = reader.score_batch(two, rows(TEXTS[1:2], [[1, 1]]))[0] * token_counts
    np.testing.assert_allclose(found[1, 1:], expected, 1e-4)


def test_a_reader_of_the_wrong_shape_is_named():
    class Flat(tw.Reader):
        name = "flat"

        def score(self, question, rows):
            return [0.0] * len(rows)

    with pytest.raises(tw.TellwhyError, match=r"reader flat .* \(3, 3\)"):
        Flat().score_batch(QUESTION, rows())
