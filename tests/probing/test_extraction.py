import copy

import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st

from tellwhy.core.errors import TellwhyError
from tellwhy.probing.extraction import Extraction, LanguageModel, extract
from tellwhy.probing.extraction.forward import Forward, Route
from tellwhy.probing.extraction.packing import build_trees
from tellwhy.probing.extraction.sequences import TokenSequence
from tellwhy.probing.extraction.tokenization import StatementTokenizer
from tellwhy.probing.prompts import Prompt
from tests import tiny
from tests.probing import plain

PROMPT = Prompt("{text}\nIs it true or false? Answer: {answer}", ["false", "true indeed"])
TEXTS = ["good", "the film was bad and the food was awful " * 3, "a </s> b <pad>", "the film", ""]
PAIRS = list(PROMPT.fill(TEXTS))
CHAT = (
    "<s>{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-4, atol=2e-4)


def tokenize_rows(loaded, prompt, texts, **options):
    options, pairs = Extraction(**options), prompt.fill(texts)
    tokenizer = StatementTokenizer(LanguageModel(loaded, options).loaded, pairs, options)
    return tokenizer.tokenize_rows(pairs.rows)[0]


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_a_batch_gives_the_states_of_each_text_alone(architecture):
    model, tokenizer = tiny.model(architecture)
    tokenizer.padding_side = "left"
    expected = plain.pair_states(model, tokenizer, PAIRS)
    actual = extract((model, tokenizer), PAIRS, cache=False).states[:, 0]
    assert_close(actual, expected)
    assert plain.contrast_error(actual, expected) < 1e-3
    for layer in (0, 1, -1):  # stopping early
        one = extract((model, tokenizer), PAIRS, layers=[layer], cache=False)
        assert_close(one.states[:, 0, :, 0], expected[:, :, layer])


@pytest.mark.parametrize("architecture", [*tiny.DECODERS, *tiny.SEQ2SEQ])
@torch.no_grad()
def test_the_answers_token_and_log_probability(architecture):
    model, tokenizer = tiny.model(architecture)
    pairs = PROMPT.fill([text for text in TEXTS if "</s>" not in text])
    actual = extract((model, tokenizer), pairs, cache=False)
    for row, pair in enumerate(pairs):
        for k, (text, answer) in enumerate(zip(pair, PROMPT.answers, strict=True)):
            question = tokenizer(text.removesuffix(" " + answer), return_tensors="pt").input_ids
            if architecture in tiny.SEQ2SEQ:
                ids = torch.tensor(
                    [[model.config.decoder_start_token_id, *tokenizer(answer).input_ids[:-1]]]
                )
                output = model(question, decoder_input_ids=ids, output_hidden_states=True)
                layers, count = output.decoder_hidden_states, len(tokenizer.tokenize(answer))
            else:
                ids = tokenizer(text, return_tensors="pt").input_ids
                output = model(ids, output_hidden_states=True)
                layers, count = output.hidden_states, ids.shape[1] - question.shape[1]
            each = output.logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
            assert_close(actual.states[row, 0, k], torch.stack([layer[0, -1] for layer in layers]))
            assert_close(actual.log_probs[row, 0, k], each[-count:].mean())


@pytest.mark.parametrize(
    ("architecture", "route"),
    [("llama", Route.SHARED), ("bert", Route.HOOKED), ("t5", Route.SHARED), ("bart", Route.HOOKED)],
)
def test_ordinary_models_take_the_fast_route(architecture, route):
    model = LanguageModel(tiny.model(architecture), Extraction())
    extract(model, PROMPT.fill(TEXTS), cache=False)
    assert [[*state.verified_lengths] for state in model.route_states.values()] == [[route]]


@pytest.mark.parametrize("architecture", tiny.SEQ2SEQ)
def test_answers_that_differ_by_row_share_a_decoder_line_exactly(architecture, monkeypatch):
    rows = [
        {"text": "the film", "a": "was good", "b": "was bad and awful", "c": "food"},
        {"text": "the food was awful", "a": "true", "b": "false indeed", "c": "false"},
        {"text": "the film", "a": "was good", "b": "bad", "c": "bad"},
    ]
    pairs = Prompt(["{text} {answer}", "Is {text}? {answer}"], ["{a}", "{b}", "{c}"]).fill(rows)
    loaded = tiny.model(architecture)
    shared = extract(loaded, pairs, cache=False)
    monkeypatch.setattr(Forward, "get_fastest_route", lambda *_: Route.ALONE)
    alone = extract(loaded, pairs, cache=False)
    assert_close((shared.states, shared.log_probs), (alone.states, alone.log_probs))


@pytest.mark.parametrize("architecture", ["mistral", "gpt_neo", "bloom", "mamba"])
def test_attention_that_sharing_breaks_is_caught_even_when_the_config_hides_it(
    architecture, monkeypatch
):
    monkeypatch.setattr(Forward, "get_fastest_route", lambda *_: Route.SHARED)
    loaded = tiny.model(architecture)
    assert_close(
        extract(loaded, PAIRS, cache=False).states[:, 0], plain.pair_states(*loaded, PAIRS)
    )


@pytest.mark.parametrize("pad", [None, "</s>"])
def test_the_end_comes_from_lengths_not_from_ids(pad):
    loaded = tiny.model("gpt2")[0], tiny.tokenizer(pad_token=pad)
    assert_close(
        extract(loaded, PAIRS, cache=False).states[:, 0], plain.pair_states(*loaded, PAIRS)
    )


def test_read_positions():
    early = Prompt("It is {answer}: {text}", ["false", "true"])
    for architecture, prompt, read, token in [
        ("bert", PROMPT, "last", " false"),
        ("bert", PROMPT, "eos", "</s>"),
        ("bert", early, "last", "</s>"),
        ("t5", early, "answer", " false"),
        ("gpt2", early, "last", " good"),
        ("gpt2", early, "eos", "</s>"),
    ]:
        model, tokenizer = loaded = tiny.model(architecture)
        ids = tokenizer(prompt.fill(["was good"])[0][0]).input_ids
        ids += [2] if read == "eos" and ids[-1] != 2 else []
        position = max(n for n, each in enumerate(ids) if tokenizer.decode(each) == token)
        actual = extract(loaded, prompt.fill(["was good"]), read=read, cache=False)
        assert_close(actual.states[0, 0, 0], plain.states(model, ids, position))


def test_an_encoder_decoder_is_read_in_the_encoder_on_request():
    model, tokenizer = loaded = tiny.model("t5")
    actual = extract(loaded, PROMPT.fill(TEXTS), side="encoder", cache=False)
    assert_close(actual.states[0, 0, 0], plain.states(model, tokenizer(PAIRS[0][0]).input_ids, -2))
    assert actual.log_probs is None


def test_a_chat_template_gives_one_bos():
    _, tokenizer = loaded = tiny.model("llama")
    tokenizer.chat_template = CHAT
    first = tokenize_rows(loaded, PROMPT, ["good"], chat=True)[0]
    assert (
        tokenizer.decode(first.ids)
        == "<s>user: good\nIs it true or false? Answer:\nassistant: false"
    )
    inside = tokenize_rows(
        loaded, Prompt("It is {answer}: {text}", ["a", "b"]), ["good"], chat=True
    )[0]
    assert tokenizer.decode(inside.ids) == "<s>user: It is a: good\nassistant:"


def test_an_answer_that_merges_with_the_prompt_has_the_tokens_of_the_whole_string():
    _, tokenizer = loaded = tiny.model("gpt2")
    merged = tokenize_rows(loaded, Prompt("{text} un{answer}", ["true", "wise"]), ["good"])[0]
    assert merged.ids == tokenizer("good untrue").input_ids
    assert tokenizer.decode(merged.ids[merged.positions[0]]) == " untrue"


@pytest.mark.parametrize("architecture", ["gpt2", "roberta", "bart"])
def test_a_long_passage_is_shortened_and_counted_and_the_question_stays(architecture):
    _, tokenizer = loaded = tiny.model(architecture)
    texts = ["start " + "the film was good " * 200, "short"]
    assert extract(loaded, PROMPT.fill(texts), cache=False).shortened == 1
    assert extract(loaded, list(PROMPT.fill(texts)), cache=False).shortened == 1
    first = tokenize_rows(loaded, PROMPT, texts)[0]
    text = tokenizer.decode(first.source or first.ids, skip_special_tokens=True)
    assert 240 < first.length <= 256
    assert text.startswith("start")
    assert "Is it true or false? Answer:" in text
    with pytest.raises(TellwhyError, match="do not fit"):
        extract(loaded, PROMPT.fill(texts), max_tokens=5)


def test_answers_that_tokenize_alike_are_refused():
    loaded = tiny.model("bert")[0], tiny.tokenizer(lowercase=True)
    with pytest.raises(TellwhyError, match="same tokens"):
        extract(loaded, Prompt("{text} {answer}", ["Yes", "yes"]).fill(["a"]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_half_precision_checkpoint_is_run_in_float32(tmp_path, dtype):
    model, tokenizer = tiny.model("gpt2")
    with torch.no_grad():  # the residual stream now passes float16's largest number
        model.transformer.h[0].mlp.c_proj.weight.mul_(5e4)
    model.to(dtype).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    expected = plain.pair_states(copy.deepcopy(model).float(), tokenizer, PAIRS)
    assert expected.abs().max() > torch.finfo(torch.float16).max
    for source in (tmp_path, (model, tokenizer)):
        assert (
            plain.contrast_error(
                extract(source, PAIRS, cache=False, precision="float32").states[:, 0], expected
            )
            < 1e-3
        )
    assert model.dtype == dtype


def test_bfloat16_is_near_on_request():
    loaded = tiny.model("llama")
    actual = extract(loaded, PAIRS, precision="bfloat16", cache=False).states[:, 0]
    assert 1e-4 < plain.contrast_error(actual, plain.pair_states(*loaded, PAIRS)) < 0.3


@pytest.mark.parametrize("architecture", ["bert", "llama", "gpt2"])
def test_a_checkpoint_without_a_head_gives_states_and_no_log_probabilities(tmp_path, architecture):
    model, tokenizer = tiny.model(architecture)
    model.base_model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    for source in (tmp_path, (model.base_model, tokenizer)):
        actual = extract(source, PAIRS, cache=False)
        assert_close(actual.states[:, 0], plain.pair_states(model, tokenizer, PAIRS))
        assert actual.log_probs is None


def test_a_checkpoint_without_its_decoder_is_not_read_there(tmp_path):
    model, tokenizer = tiny.model("t5")
    tf.T5EncoderModel(model.config).save_pretrained(tmp_path)
    model.config.is_encoder_decoder = True
    model.config.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(TellwhyError, match="would be random"):
        extract(tmp_path, PROMPT.fill(TEXTS))


def test_stopping_early_skips_the_later_blocks():
    model, _ = loaded = tiny.model("llama")
    calls = []
    model.model.layers[2].mlp.register_forward_hook(lambda *_: calls.append(1))
    extract(
        loaded,
        PROMPT.fill([f"text {n}" for n in range(100)]),
        layers=[1],
        batch_tokens=50,
        anchors=False,
    )
    assert len(calls) <= 3  # the three rows of the check against the plain route


def test_a_loaded_model_is_left_as_it_was():
    model, _ = loaded = tiny.model("gpt2")
    model.train()
    before = copy.deepcopy(model.state_dict())
    first, second = (extract(loaded, PAIRS, cache=False).states for _ in range(2))
    assert torch.equal(first, second)
    assert all(m.training and "forward" not in vars(m) for m in model.modules())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_device_map_gives_the_same_states(tiny_folder):
    mapped = extract(tiny_folder("llama"), PAIRS, device_map="auto", cache=False)
    assert_close(mapped.states[:, 0], plain.pair_states(*tiny.model("llama"), PAIRS))


def test_running_out_of_memory_shrinks_the_batch(monkeypatch):
    loaded, whole = tiny.model("bert"), Forward.__call__

    def small_memory(self, trees, route):
        if len(trees) > 2:
            raise torch.OutOfMemoryError
        return whole(self, trees, route)

    monkeypatch.setattr(Forward, "__call__", small_memory)
    assert_close(
        extract(loaded, PAIRS, cache=False).states[:, 0], plain.pair_states(*loaded, PAIRS)
    )


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=12))
def test_in_a_prefix_tree_each_token_sees_just_its_own_past(sequences):
    trees = build_trees([TokenSequence(ids, [len(ids) - 1]) for ids in sequences], share=True)
    assert sorted(m.sequence_index for tree in trees for m in tree.members) == list(
        range(len(sequences))
    )
    for tree in trees:
        for member in tree.members:
            for position, node in enumerate(member.path):
                seen = [tree.ids[n] for n in range(node + 1) if node < tree.ends[n]]
                assert seen == sequences[member.sequence_index][: position + 1]
                assert tree.positions[node] == position


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
@pytest.mark.parametrize("architecture", ["gpt2", "t5"])
def test_onednn_and_mkl_give_the_same_states(architecture, monkeypatch):
    loaded, actual = tiny.model(architecture), []
    monkeypatch.setattr("tellwhy.probing.extraction.shards._MIN_CHARACTERS_TO_PACK", 0)
    for chosen in (True, False):
        monkeypatch.setattr("tellwhy.modeling.linear._IS_FASTER", chosen)
        actual.append(extract(loaded, PROMPT.fill(TEXTS), cache=False).states)
    torch.testing.assert_close(*actual, atol=1e-3, rtol=1e-3)
