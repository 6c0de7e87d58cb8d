import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tellwhy.asking import embedder
from tellwhy.asking.embedder import Embedder
from tellwhy.asking.lexical import LexicalModel, find_min_margin
from tellwhy.modeling.models import ModelRef
from tellwhy.modeling.predictions import compute_margins, has_scores, softmax
from tellwhy.modeling.runtime import RuntimeConfig

VOCABULARY_SIZE = 300
RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(VOCABULARY_SIZE, 16)).astype(np.float32)
TEXTS = [RNG.integers(2, VOCABULARY_SIZE, RNG.integers(5, 15)).tolist() for _ in range(900)]


def fit_model(texts, log_odds):
    return LexicalModel.fit(texts, VECTORS, np.c_[np.zeros(len(texts)), log_odds], 0.02)


def compute_linear_log_odds(texts):
    return np.array([3 * VECTORS[ids, 0].sum() / len(ids) ** 0.5 - 3 for ids in texts])


MODEL = fit_model(TEXTS[:600], compute_linear_log_odds(TEXTS[:600]))


def test_it_imitates_a_head_that_tokens_explain_and_keeps_its_count():
    probabilities, expected = MODEL.predict_proba(TEXTS[600:]), compute_linear_log_odds(TEXTS[600:])
    is_decided = has_scores(probabilities)
    assert 0.8 < is_decided.mean() < 1
    assert (probabilities.argmax(1) == (expected > 0))[is_decided].mean() > 0.97
    count = MODEL.compute_logits(TEXTS[600:]).argmax(1).sum()
    assert count == pytest.approx((expected > 0).sum(), rel=0.15)


def test_it_defers_to_a_head_that_tokens_do_not_explain():
    model = fit_model(TEXTS[:600], np.random.default_rng(1).choice([-5, 5], 600))
    assert has_scores(model.predict_proba(TEXTS[600:])).mean() < 0.15


def test_bigrams_tell_word_orders_apart():
    texts = [[*ids[:3], *([0, 1] if n % 2 else [1, 0]), *ids[3:]] for n, ids in enumerate(TEXTS)]
    answers = np.arange(len(texts)) % 2
    model = fit_model(texts[:600], 8 * answers[:600] - 4)
    assert (model.compute_logits(texts[600:]).argmax(1) == answers[600:]).mean() > 0.95


@given(st.lists(st.lists(st.integers(0, VOCABULARY_SIZE - 1), max_size=5), min_size=1, max_size=6))
def test_a_text_is_scored_alike_in_any_batch(texts):
    alone = np.concatenate([MODEL.compute_logits([ids]) for ids in texts])
    np.testing.assert_array_equal(MODEL.compute_logits(texts), alone)


def test_no_bucket_pattern_shows_which_ngrams_occurred():
    model = fit_model(TEXTS[:150], compute_linear_log_odds(TEXTS[:150]))
    assert model.bucket_weights.any(1).mean() > 0.95


def test_the_margin_is_the_lowest_that_keeps_the_expected_f1():
    rng = np.random.default_rng(2)
    logits = rng.normal(size=(500, 3)) * 3
    estimates, probabilities = logits + rng.normal(size=logits.shape) * 1.5, softmax(logits)

    def compute_expected_f1(margin):
        is_decided = compute_margins(estimates) > margin
        one_hot = np.eye(3)[np.where(is_decided, estimates.argmax(1), logits.argmax(1))]
        return np.mean(2 * (one_hot * probabilities).sum(0) / (one_hot + probabilities).sum(0))

    margin = find_min_margin(estimates, probabilities, 0.02)
    required = compute_expected_f1(np.inf) - 0.02
    assert compute_expected_f1(margin) >= required > compute_expected_f1(margin * 0.8)


def test_tokens_are_those_of_the_words_and_a_static_model_lends_its_vectors(
    tiny_folder, monkeypatch
):
    name = str(tiny_folder("bert"))
    monkeypatch.setitem(embedder.STATIC_MODELS, embedder.ENGLISH, name)
    loaded = Embedder.load(ModelRef.locate(embedder.ENGLISH), RuntimeConfig())
    tokenizer, static = loaded.encoder.tokenizer.tokenizer, loaded.static_embedder.encoder
    expected = tokenizer.encode("The xylophones were good.", add_special_tokens=False).ids
    for _ in range(2):  # the second time from the cache
        texts = ["@shop The xylophones were good. https://example.com", ""]
        assert loaded.tokenize(texts) == [expected, []]
    indices = static.tokenizer.tokenizer.get_vocab()
    token = min(indices.keys() & tokenizer.get_vocab().keys())
    vector = static.get_token_vectors()[indices[token]]
    np.testing.assert_array_equal(loaded.token_vectors[tokenizer.token_to_id(token)], vector)
    assert not loaded.token_vectors[tokenizer.token_to_id("philadelphia")].any()
