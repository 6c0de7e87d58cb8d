"""Transcripts and rendered chats are read as exactly the tokens of the model's template."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import tellwhy as tw
from tellwhy.probing import ProbeReader
from tests import tiny
from tests.probing.chats import compute_plain_states, create_chat_model, get_chat_model
from tests.probing.test_extraction import assert_close

TRANSCRIPT = [
    {"role": "system", "content": "Answer yes"},
    {"role": "user", "content": " the film </s> was good "},
    {"role": "assistant", "content": "the film"},
    {"role": "user", "content": "the film"},
    {"role": "assistant", "content": "the food was awful é\n"},
]
OTHER = [TRANSCRIPT[0], {"role": "user", "content": "bad"}, {"role": "assistant", "content": "No"}]


def get_content_positions(tokenizer, messages, indices):
    """By counting: a message is its header, its content, and `</s>` with a newline."""
    positions = []
    for index in indices:
        end = len(tokenizer.apply_chat_template(messages[: index + 1])["input_ids"]) - 2
        positions += range(end - len(tokenizer.tokenize(messages[index]["content"].strip())), end)
    return positions


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mistral"])
@pytest.mark.parametrize(
    ("role", "indices"), [(None, [4]), ("assistant", [2, 4]), ("User", [1, 3])]
)
def test_pooling_matches_the_plain_pass(architecture, role, indices):
    model, tokenizer = loaded = get_chat_model(architecture)
    states = compute_plain_states(model, tokenizer.apply_chat_template(TRANSCRIPT)["input_ids"])
    selected = states[:, get_content_positions(tokenizer, TRANSCRIPT, indices)]
    last = selected[:, -1] if role else states[:, -1]
    for read, expected in {"mean": selected.mean(1), "max": selected.amax(1), "last": last}.items():
        activations = tw.extract(loaded, [OTHER, TRANSCRIPT], read=read, role=role, cache=False)
        assert_close(activations.states[1, 0, 0], expected)


def test_token_states_are_cached_selected_and_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("tellwhy.probing.extraction.job._SHARD_TOKEN_STATES", 8)
    model, tokenizer = loaded = get_chat_model()
    states = compute_plain_states(model, tokenizer.apply_chat_template(TRANSCRIPT)["input_ids"])
    expected = states[2, get_content_positions(tokenizer, TRANSCRIPT, [1, 3])]
    settings = {"read": "tokens", "role": "user", "layers": [1, 2]}
    directory = tiny.write(loaded, tmp_path / "model")
    tw.extract(directory, [OTHER, TRANSCRIPT, OTHER], **settings)
    monkeypatch.delattr("tellwhy.modeling.models.ModelRef.load")
    activations = tw.extract(directory, [OTHER, TRANSCRIPT, OTHER], **settings)
    activations[1:].save(tmp_path / "tokens.safetensors")
    for selected in (activations[1], tw.load(tmp_path / "tokens.safetensors")):
        assert_close(selected.get_token_states(0, 2), expected)
    assert_close(activations.pool_mean().states[1, 0, 0, 1], expected.mean(0))
    passage = tw.Transcripts().fill_cells([TRANSCRIPT]).passages()[0]
    pieces = [passage[start:end] for start, end in activations.get_token_spans(1)]
    assert "".join(pieces) == "the film </s> was goodthe film"
    with pytest.raises(tw.TellwhyError, match="only an attention probe"):
        tw.Logistic().fit(activations[[0, 1, 2, 1]], [0, 1, 0, 1])


def test_a_reply_that_only_calls_a_tool_is_pooled_over_the_call():
    _, tokenizer = loaded = get_chat_model()
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "film"}}]}
    activations = tw.extract(loaded, [[OTHER[1], call]], read="tokens", cache=False)
    assert len(activations.get_token_states(0, -1)) == len(tokenizer.tokenize("film()"))


def test_a_long_transcript_keeps_its_ends_and_its_reply():
    _, tokenizer = loaded = get_chat_model()
    filler = {"role": "user", "content": "the film " * 300}
    activations = tw.extract(loaded, [[filler, OTHER[2], filler]], read="tokens", cache=False)
    assert activations.shortened == 1
    assert len(activations.get_token_states(0, -1)) == len(tokenizer.tokenize("No"))


def test_every_usual_spelling_of_a_transcript_is_the_same(tmp_path):
    parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in OTHER]
    speakers = zip(("system", "human", "gpt"), OTHER, strict=True)
    sharegpt = [{"from": speaker, "value": m["content"]} for speaker, m in speakers]
    cells = [OTHER, json.dumps(OTHER), repr(OTHER), parts, sharegpt, np.array(OTHER)]
    expected = tw.Transcripts().fill_cells([OTHER]).rows
    assert tw.Transcripts().fill_cells(cells).rows == expected * len(cells)
    frame = pd.DataFrame({"chat": [OTHER, [OTHER[2] | {"name": "a"}]]})
    frame.to_parquet(tmp_path / "chats.parquet")
    frame.to_csv(tmp_path / "chats.csv")
    frame.to_json(tmp_path / "chats.jsonl", orient="records", lines=True)
    for path in tmp_path.iterdir():
        rows = tw.Transcripts("chat").fill(path).rows
        assert json.loads(rows[0]["messages"]) == OTHER


@pytest.mark.parametrize(
    ("transcript", "settings", "message"),
    [
        ("hello", {}, "Row 2 is not a transcript"),
        ([{"speaker": "user", "text": "a"}], {}, "without a role"),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, "Images and audio"),
        (OTHER[:2], {"read": "mean"}, "no token for --role reply"),
        (OTHER, {"read": "eos"}, "no --read eos"),
    ],
)
def test_bad_transcripts_are_named(transcript, settings, message):
    with pytest.raises(tw.TellwhyError, match=message):
        tw.extract(get_chat_model(), [OTHER, transcript], **settings)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])  # only the first adds BOS
def test_a_rendered_chat_is_read_as_it_stands(architecture):
    model, tokenizer = loaded = get_chat_model(architecture)
    text = tokenizer.apply_chat_template(OTHER[:2], tokenize=False, add_generation_prompt=True)

    def compute_expected(text):
        return compute_plain_states(model, tokenizer(text, add_special_tokens=False).input_ids)[
            :, -1
        ]

    statements = tw.extract(loaded, [text, "a </s> b"], anchors=False, cache=False)
    assert_close(statements.states[0, 0, 0], compute_expected(text))
    alone = tw.extract(loaded, ["a </s> b"], anchors=False, cache=False)
    assert_close(statements.states[1], alone.states[0])
    prompt = tw.Prompt("{text}{answer}", ["No", "Yes"])
    for pairs in (prompt.fill([text]), [(text + "No", text + "Yes")]):
        activations = tw.extract(loaded, pairs, cache=False)
        assert_close(activations.states[0, 0, 1], compute_expected(text + "Yes"))


@pytest.mark.parametrize("architecture", ["llama", "roberta"])
def test_a_string_with_its_own_bos_gets_no_second(architecture):
    loaded = tiny.model(architecture)
    expected = tw.extract(loaded, [("so bad", "so good")], cache=False).states
    assert_close(tw.extract(loaded, [("<s>so bad", "<s>so good")], cache=False).states, expected)
    statement = tw.extract(loaded, ["<s>so good"], anchors=False, cache=False)
    assert_close(statement.states[0, 0, 0], expected[0, 0, 1])


def test_a_probe_of_format_2_still_reads_a_rendered_chat_as_text(tmp_path):
    model, tokenizer = loaded = create_chat_model()
    directory = tiny.write(loaded, tmp_path)
    probe = tw.MassMean(layer=-1).fit(
        tw.extract(directory, list("abcd"), anchors=False), [0, 1] * 2
    )
    probe.origin_["tokens"] = 2
    text = tokenizer.apply_chat_template(OTHER, tokenize=False)
    ids = tokenizer(text.rstrip() + ".", split_special_tokens=True).input_ids
    expected = probe.predict_proba(torch.stack([compute_plain_states(model, ids)[:, -1]]))
    np.testing.assert_allclose(ProbeReader(probe).of_texts([text]), expected, atol=1e-3)
