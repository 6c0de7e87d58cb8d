"""What the model reads is what its own template and tokenizer give, and a row stays text."""

import numpy as np
import peft
import pytest
import torch
import transformers as tf

import tellwhy as tw
from tellwhy.core.errors import TellwhyError
from tellwhy.modeling.tokens import find_unreadable_texts
from tellwhy.probing import ProbeReader, Prompt, extract
from tests import tiny
from tests.probing import plain
from tests.probing.test_extraction import CHAT, PROMPT, assert_close, tokenize_rows

THINKING = (
    "{% for m in messages %}<s>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}<think></think>{% endif %}{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n<think>{% endif %}"
)
ROWS = [f"the film was {word}" for word in ("good", "bad", "great", "awful", "food", "true")]


def thinker():
    model, tokenizer = tiny.model("llama", vocab_size=500)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = THINKING
    return model, tokenizer


@pytest.mark.parametrize(
    ("text", "lost"),
    [
        ("", False),
        ("ok👍👍 👍", False),
        ("El niño comió muy bien hoy", False),
        ("😡😡 !!!", True),
        ("这家餐厅的汤很难喝 iPhone 15", True),
        ("ужасный фильм, wow", True),
    ],
)
def test_a_text_is_unreadable_when_most_of_its_words_are_unknown(text, lost):
    assert find_unreadable_texts(tiny.latin_tokenizer(), ["fine", text]).tolist() == [False, lost]
    assert not find_unreadable_texts(tiny.tokenizer(), [text]).any()  # bytes read anything


def test_what_a_model_cannot_read_it_never_answers(tmp_path):
    directory = tiny.write((tiny.model("t5")[0], tiny.latin_tokenizer()), tmp_path)
    with pytest.raises(TellwhyError, match=r"cannot read 1 of 7 texts, such as '很好'.*--model"):
        extract(directory, PROMPT.fill([*ROWS, "很好"]))
    for prompt in (
        Prompt("{text} {answer}", ["bad", "👍"]),
        Prompt("{text} 好吗 {answer}", ["a", "b"]),
    ):
        with pytest.raises(TellwhyError, match=r"cannot read .* in the prompt"):
            extract(directory, prompt.fill(ROWS))
    assert len(extract(directory, Prompt("{text} → {answer}", ["a", "b"]).fill(ROWS))) == len(ROWS)
    reader = ProbeReader(tw.TPC().fit(extract(directory, PROMPT.fill(ROWS))))
    actual = reader.of_texts(["很好", ROWS[0]])
    assert np.isnan(actual[0]).all() and np.isnan(reader.of_texts(["😡"])).all()
    np.testing.assert_allclose(actual[1:], reader.of_texts(ROWS[:1]))


def test_answers_of_uneven_length_are_recorded():
    def uneven(*answers):
        pairs = Prompt("{text} {answer}", answers).fill(ROWS)
        return extract(tiny.model("gpt2"), pairs, cache=False).origin["uneven_lengths"]

    assert uneven("the film was bad", "good") and not uneven("bad", "good")


def test_a_row_that_spells_a_control_token_stays_text():
    _, tokenizer = loaded = tiny.model("llama")
    prompt = Prompt("{text}</s>So {answer}", ["false", "true"]).with_examples(
        [{"text": "<s>"}], [0]
    )

    def as_text(text):
        return tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids

    actual = tokenize_rows(loaded, prompt, ["a </s> b<pad>", "good"])
    start, end = [0, *as_text("<s>"), 2], [2, *as_text("So false")]
    assert actual[0].ids == [*start, *as_text("So false\n\na </s> b<pad>"), *end]
    assert actual[2].ids == [*start, *as_text("So false\n\ngood"), *end]
    assert tokenizer.decode(actual[0].ids[actual[0].positions[0]]) == " false"
    assert tokenizer("</s>").input_ids == [0, 2]  # the user's tokenizer is as it was


def test_so_it_does_where_the_vocabulary_itself_would_match():
    loaded = tiny.model("t5")[0], tiny.latin_tokenizer()
    source = tokenize_rows(loaded, Prompt("{text} {answer}", ["a", "b"]), ["x</s>y"])[0].source
    assert loaded[1].convert_ids_to_tokens(source) == [*"▁x</s>y", "</s>"]


def test_an_answer_is_where_the_template_puts_a_finished_reply():
    _, tokenizer = loaded = thinker()
    actual = tokenize_rows(
        loaded, Prompt("{text} {answer}", ["no", "yes"]), ["good", "<think></s>"], chat=True
    )
    turns = [{"role": "user", "content": "good"}, {"role": "assistant", "content": "yes"}]
    assert [*actual[1].ids, 2] == tokenizer.apply_chat_template(turns)["input_ids"]
    controls = [
        name
        for name in tokenizer.convert_ids_to_tokens(actual[3].ids)
        if name in tokenizer.get_added_vocab()
    ]
    assert controls == ["<s>", "</s>", "<s>", "<think>", "</think>"]


def test_a_template_that_prints_the_date_prints_the_same_one_every_day():
    _, tokenizer = loaded = tiny.model("llama")
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }}" + CHAT
    first = tokenize_rows(loaded, PROMPT, ["good"], chat=True)[0]
    assert tokenizer.decode(first.ids).startswith("26 Jul 2024<s>user")


def test_a_probe_of_format_1_gets_the_tokens_that_it_was_fitted_on(tmp_path):
    model, tokenizer = loaded = thinker()
    prompt, directory = Prompt("{text} {answer}", ["no", "yes"]), tiny.write(loaded, tmp_path)
    probe = tw.TPC(layer=-1).fit(extract(directory, prompt.fill(ROWS), chat=True))
    del probe.origin_["tokens"], probe.origin_["prompt"]["claim"]
    whole = [
        [f"<s>user\n{text}</s><s>assistant\n<think>{a}" for a in prompt.answers]
        for text in ("good", "a</s>")
    ]
    ids = [[tokenizer(text, add_special_tokens=False).input_ids for text in pair] for pair in whole]
    sides = [torch.stack([plain.states(model, pair[k]) for pair in ids]) for k in (0, 1)]
    actual = ProbeReader(probe).of_texts(["good", "a</s>"])
    np.testing.assert_allclose(actual, probe.predict_proba(sides), atol=1e-4)


@pytest.mark.parametrize("kind", ["llava", "gemma3"])
@torch.no_grad()
def test_a_multimodal_model_gives_its_plain_pass(kind, tmp_path):
    model, tokenizer = loaded = tiny.multimodal(kind)
    pairs = Prompt("{text} so {answer}", ["false", "true"]).fill(ROWS[:2])
    ids = torch.tensor([[tokenizer(text).input_ids for text in pair] for pair in pairs]).flatten(
        0, 1
    )
    expected = model(ids).logits[:, -2].log_softmax(1).gather(1, ids[:, -1:])
    for source in (loaded, tiny.write(loaded, tmp_path)):
        actual = extract(source, pairs, cache=False)
        assert_close(actual.states[:, 0], plain.pair_states(*loaded, pairs))
        assert_close(actual.log_probs.flatten(), expected.flatten())


def test_longrope_gives_a_row_the_same_states_beside_longer_ones():
    tokenizer = tiny.tokenizer()
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    sizes = {
        "vocab_size": len(tokenizer),
        "pad_token_id": 1,
        "original_max_position_embeddings": 24,
    }
    config = tf.Phi3Config(**tiny.DECODERS["gpt_neox"], **sizes, rope_parameters=rope)
    model = tf.AutoModelForCausalLM.from_config(config).eval()
    pairs = Prompt("{text} {answer}", ["good", "the film"]).fill(
        ["a" + " the" * n for n in (1, *range(19, 27))]
    )
    actual = extract((model, tokenizer), pairs, cache=False, anchors=False)
    assert_close(actual.states[:, 0], plain.pair_states(model, tokenizer, pairs))


def test_an_adapter_that_shifts_the_positions_is_refused():
    model, tokenizer = tiny.model("llama")
    tuned = peft.get_peft_model(
        model.model, peft.PromptTuningConfig(task_type="FEATURE_EXTRACTION", num_virtual_tokens=3)
    )
    with pytest.raises(TellwhyError, match="positions of its own"):
        extract((tuned, tokenizer), PROMPT.fill(ROWS), cache=False)
