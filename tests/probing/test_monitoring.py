"""Scores during `generate`, against a plain pass over what was generated."""

from functools import cache

import numpy as np
import pytest
import torch

import tellwhy as tw
from tests.probing.chats import compute_plain_states, create_transcripts, get_chat_model
from tests.probing.test_interventions import get_fitted

TRANSCRIPTS, LABELS = create_transcripts(24)
PROMPTS = ["the film", "Is the food bad or good and the film great?", "No"]


@cache
def fit_probe(read, layer=2):
    activations = tw.extract(get_chat_model(), TRANSCRIPTS, read=read, layers=[layer], cache=False)
    return (tw.Attention(steps=30) if read == "tokens" else tw.LDA()).fit(activations, LABELS)


def generate(probe, threshold=None, min_tokens=1, **settings):
    model, tokenizer = get_chat_model()
    inputs = tokenizer(PROMPTS, padding=True, return_tensors="pt").to(model.device)
    with tw.monitor(model, probe, threshold, min_tokens=min_tokens) as scores:
        return inputs, model.generate(**inputs, **{"max_new_tokens": 12} | settings), scores


@pytest.mark.parametrize("layer", [2, 3])
@pytest.mark.parametrize("read", ["last", "mean", "max", "tokens"])
def test_scores_match_a_plain_pass_over_each_sequence(read, layer, monkeypatch):
    monkeypatch.setattr("tellwhy.probing.monitoring._BUFFERED_STEPS", 5)
    model, probe = get_chat_model()[0], fit_probe(read, layer)
    inputs, ids, scores = generate(probe)
    assert torch.equal(ids, model.generate(**inputs, max_new_tokens=12))
    assert "generate" not in vars(model) and scores.probabilities.shape == ids.shape
    for row, mask in enumerate(inputs.attention_mask):
        start, prompt_length = int((mask == 0).sum()), int(mask.sum())
        states = compute_plain_states(model, ids[row, start:-1])[layer]
        actual = scores.token_probabilities[row]
        assert np.isnan(actual[:start]).all() and np.isnan(actual[-1])
        np.testing.assert_allclose(actual[start:-1], probe.score_states(states), atol=2e-3)
        reply = states[prompt_length:]
        pooled = {"last": reply[-1], "mean": reply.mean(0), "max": reply.amax(0)}.get(read)
        if read == "tokens":
            pooled = (reply @ probe.queries_[layer]).softmax(0) @ reply
        expected = float(probe.score_states(pooled[None]))
        assert scores.final_probabilities[row] == pytest.approx(expected, abs=2e-3)


def test_a_threshold_stops_only_the_sequences_that_reach_it():
    probe = fit_probe("mean")
    _, full_ids, full = generate(probe)
    replies = full.probabilities[:, full.prompt_length + 2 : -1]
    threshold = float(np.sort(replies.max(1))[-2:].mean())
    row = replies.max(1).argmax()
    stop = full.prompt_length + 2 + (replies[row] >= threshold).argmax()
    _, ids, scores = generate(probe, threshold, min_tokens=3)
    assert scores.stopped.tolist() == [index == row for index in range(3)]
    assert torch.equal(ids[~scores.stopped], full_ids[~scores.stopped])
    assert torch.equal(ids[row, : stop + 2], full_ids[row, : stop + 2])
    assert (ids[row, stop + 2 :] == 1).all() and scores.final_probabilities[row] >= threshold


def test_other_ways_of_generating():
    probe = fit_probe("tokens")
    _, ids, expected = generate(probe)
    uncached = generate(probe, use_cache=False, return_dict_in_generate=True)[2]
    np.testing.assert_allclose(uncached.probabilities, expected.probabilities, atol=2e-3)
    sampled = generate(probe, do_sample=True, top_k=1, num_return_sequences=2)[2]
    np.testing.assert_allclose(sampled.probabilities[1::2], expected.probabilities, atol=2e-3)
    end = expected.prompt_length + 3
    ended = generate(probe, eos_token_id=int(ids[0, end]))[2].probabilities[0]
    assert np.isnan(ended[end:]).all() and np.isfinite(ended[expected.prompt_length])
    with pytest.raises(tw.TellwhyError, match="num_beams"):
        generate(probe, num_beams=2)


def test_the_decoder_of_an_encoder_decoder_is_monitored():
    (model, tokenizer), _, probe = get_fitted("t5", 1)
    inputs = tokenizer(PROMPTS, padding=True, return_tensors="pt")
    with tw.monitor(model, probe) as scores:
        model.generate(**inputs, max_new_tokens=4, suppress_tokens=[1, 2])
    assert np.isfinite(scores.probabilities[:, :-1]).all() and scores.probabilities.shape == (3, 5)
