"""Steering and token scores, against plain passes through tiny models."""

from functools import cache

import pytest
import torch

import tellwhy as tw
from tellwhy.probing import LanguageModel
from tellwhy.probing.extraction.layers import find_blocks, get_side
from tellwhy.probing.interventions import compute_steered_logits, create_steering_hook
from tests import tiny
from tests.probing.chats import compute_plain_states, create_chat_model
from tests.workflows.small import PROMPT, REVIEWS

PAIRS = PROMPT.fill(REVIEWS["text"][:8].str[:30])


@cache
def get_fitted(name, layer):
    loaded = tiny.model(name)
    states = tw.extract(loaded, PAIRS, anchors=False, cache=False)
    return loaded, states, tw.MassMean(layer=layer).fit(states, [0, 1] * 4)


@pytest.mark.parametrize("layer", [1, 3])
@pytest.mark.parametrize("name", ["llama", "t5", "bert"])
def test_steering_moves_the_probes_layer_and_leaves_the_model_as_it_was(name, layer):
    loaded, before, probe = get_fitted(name, layer)
    with tw.steering(loaded[0], probe, 2.5):
        added = tw.extract(loaded, PAIRS, anchors=False)
    with tw.steering(loaded[0], probe, remove=True):
        removed = tw.extract(loaded, PAIRS, anchors=False)
    rise = (probe.compute_logits(added) - probe.compute_logits(before)).numpy()
    assert rise == pytest.approx(2.5, abs=1e-2)
    moved = (added.read(layer) - before.read(layer)).flatten(0, 2)
    assert torch.cosine_similarity(moved, probe.direction()[None]).min() > 0.999
    assert (removed.read(layer) @ probe.direction()).abs().max() < 1e-4
    torch.testing.assert_close(added.read(layer - 1), before.read(layer - 1))
    assert not torch.allclose(added.log_probs, before.log_probs)
    again = tw.extract(loaded, PAIRS, anchors=False, cache=False)
    torch.testing.assert_close(again.states, before.states)


@pytest.mark.parametrize("name", ["gpt2", "bloom", "t5", "bart"])
def test_caching_the_lower_layers_changes_no_answer_and_saves_their_work(name):
    loaded, _, probe = get_fitted(name, 2)
    source, calls = LanguageModel(loaded, tw.Extraction()), []
    first = next(find_blocks(get_side(loaded[0], False))[1][0].children())
    first = first[0] if name == "t5" else first
    with first.register_forward_hook(lambda *_: calls.append(1)):
        counts = []
        for strengths in ([3.0], [3.0, -3.0, None]):
            calls.clear()
            changes = [create_steering_hook(probe, strength) for strength in strengths]
            actual = compute_steered_logits(source, probe, PAIRS, tw.Extraction(), changes)
            counts.append(len(calls))
    assert 0 < counts[1] <= counts[0]
    with tw.steering(loaded[0], probe, -3.0):
        plain = tw.extract(loaded, PAIRS, anchors=False).own_logits()
    torch.testing.assert_close(actual[2], plain, atol=1e-4, rtol=0)
    assert not any("forward" in vars(module) for module in loaded[0].modules())


def test_a_statements_last_token_scores_as_the_statement_does():
    loaded, texts = tiny.model("llama"), [f"{text[:20]} é😀." for text in REVIEWS["text"][:8]]
    states = tw.extract(loaded, texts, anchors=False)
    probe = tw.MassMean(layer=2).fit(states, [0, 1] * 4)
    scores = tw.tokens(probe, texts, model=loaded)
    assert ["".join(text.tokens) for text in scores] == texts
    assert all(text.given == len(text.tokens) == len(text.probabilities) for text in scores)
    last = [text.probabilities[-1] for text in scores]
    assert last == pytest.approx(probe.predict_proba(states)[:, 1], abs=1e-4)


@pytest.mark.parametrize("name", ["llama", "gpt2", "t5"])
def test_a_batch_generates_and_scores_as_each_text_alone_and_can_be_steered(name):
    loaded, _, probe = get_fitted(name, 1)
    (model, tokenizer), texts = loaded, ["the film", "the food was bad and the film was good", "a"]
    batch = tw.tokens(probe, texts, generate=6, model=loaded)
    for text, scores in zip(texts, batch, strict=True):
        ids = model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=6)[0]
        generated = "".join(scores.tokens[scores.given :])
        assert generated == tokenizer.decode(ids[-6:], True).rstrip("\ufffd")
        alone = tw.tokens(probe, text, generate=6, model=loaded)
        assert scores.probabilities[1:] == pytest.approx(alone.probabilities[1:], abs=1e-3)
    by_default = tw.tokens(probe, "the film", model=loaded)
    assert (len(by_default.tokens) > by_default.given) == (name == "t5")
    assert tw.tokens(probe, texts, generate=6, strength=500, model=loaded) != batch


def test_tokens_continues_a_rendered_chat_with_a_probe_of_arrays(tmp_path):
    model, tokenizer = loaded = create_chat_model()
    x = torch.randn(8, 32, generator=torch.Generator().manual_seed(0))
    probe = tw.Logistic().fit(x, ["comply", "refusal"] * 4)
    probe.save(tmp_path / "run")
    chat = {"conversation": [{"role": "user", "content": "bad"}], "add_generation_prompt": True}
    text, directory = tokenizer.apply_chat_template(**chat, tokenize=False), tmp_path / "model"
    tiny.write(loaded, directory)
    scores = tw.tokens(tmp_path / "run", text, generate=5, model=directory, layer=2)
    inputs = tokenizer.apply_chat_template(**chat, return_tensors="pt")
    states = compute_plain_states(model, model.generate(**inputs, max_new_tokens=5)[0])[2]
    assert scores.probabilities == pytest.approx(probe.predict_proba(states)[:, 1], abs=1e-3)
    with pytest.raises(tw.TellwhyError, match="arrays of one layer"):
        tw.tokens(probe, text, model=loaded)
    with pytest.raises(tw.TellwhyError, match="model's name"):
        tw.tokens(probe, text, layer=2)


@torch.no_grad()
def test_a_compiled_model_that_has_run_is_steered():
    (model, _), _, probe = get_fitted("llama", 1)
    compiled, ids = torch.compile(model, backend="eager"), torch.tensor([[5, 9, 30]])
    unsteered = compiled(ids, use_cache=False).logits
    with tw.steering(compiled, probe, 50):
        steered = compiled(ids, use_cache=False).logits
        torch.testing.assert_close(steered, model(ids).logits)
    assert not torch.allclose(steered, unsteered, atol=1e-3)
    torch.testing.assert_close(compiled(ids, use_cache=False).logits, unsteered)


def test_mistakes_are_named():
    loaded, _, probe = get_fitted("bert", 1)
    with pytest.raises(tw.TellwhyError, match="either a strength"), tw.steering(loaded[0], probe):
        pass
    other = tiny.model("llama", hidden_size=16)[0]
    with pytest.raises(tw.TellwhyError, match="32 wide"), tw.steering(other, probe, 1):
        other(torch.tensor([[5]]))
    with pytest.raises(tw.TellwhyError, match="writes nothing"):
        tw.tokens(probe, "a", generate=2, model=loaded)
