"""sentence-transformers is the oracle."""

import json

import numpy as np
import pytest
import torch
import transformers as tf
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import tellwhy as tw
from tellwhy.asking.embedder import Embedder, normalize_vectors
from tellwhy.modeling.models import ModelRef
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.workflows.demo import tickets
from tests import tiny
from tests.asking.words import ask

TEXTS = ["the film was good", "Bad FOOD", "the film was bad and the food was awful"]
PROMPT = {"prompts": {"task": "Is this review good: "}, "default_prompt_name": "task"}


def load_embedder(model, **options):
    return Embedder.load(ModelRef.locate(model), RuntimeConfig(device="cpu"), **options)


def assert_matches_oracle(model, texts=TEXTS):
    expected = SentenceTransformer(str(model), device="cpu").encode(texts)
    actual = load_embedder(model).embed(texts)[:, -1]
    np.testing.assert_allclose(
        actual[:, : expected.shape[1]], normalize_vectors(expected), atol=1e-5
    )
    assert not actual[:, expected.shape[1] :].any()


def save_model(directory, body, *layers, transformer=None, **options):
    first = modules.Transformer(body, **transformer or {})
    SentenceTransformer(modules=[first, *layers], device="cpu", **options).save(str(directory))
    return directory


@pytest.mark.parametrize("mode", [*modules.Pooling.POOLING_MODES, ("cls", "max")])
@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_with_a_prompt(tiny_folder, tmp_path, mode, include_prompt):
    pooling = modules.Pooling(32, mode, include_prompt)
    layers = pooling, modules.Dense(pooling.get_embedding_dimension(), 40)
    assert_matches_oracle(save_model(tmp_path, tiny_folder("bert"), *layers, **PROMPT))


def test_a_chain_of_modules_with_lower_case_and_truncation(tiny_folder, tmp_path):
    layers = [
        modules.Pooling(32, "cls"),
        modules.Normalize(),
        modules.Dense(32, 24, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        modules.LayerNorm(24),
        modules.Dropout(),
        modules.Normalize(),
    ]
    save_model(tmp_path, tiny_folder("bert"), *layers, truncate_dim=16)
    # As releases before 6 wrote them
    (tmp_path / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    flags = {"word_embedding_dimension": 32, "pooling_mode_cls_token": True}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(flags))
    assert_matches_oracle(tmp_path)


@pytest.mark.parametrize("architecture", ["roberta", "llama", "t5"])
def test_a_model_without_sentence_transformers_files(tiny_folder, architecture):
    assert_matches_oracle(tiny_folder(architecture))


def test_a_t5_checkpoint_without_its_decoder(tiny_folder, tmp_path):
    layers = modules.Pooling(32), modules.Dense(32, 32, activation_function=None)
    assert_matches_oracle(save_model(tmp_path, tiny_folder("t5"), *layers))


@pytest.mark.parametrize("subdirectory", ["", "0_StaticEmbedding"])
def test_a_static_model(tmp_path, subdirectory):
    static = modules.StaticEmbedding(tiny.tokenizer("<s> $A </s>"), embedding_dim=8)
    (tmp_path / subdirectory).mkdir(exist_ok=True)
    static.save(str(tmp_path / subdirectory))
    kind = "sentence_transformers.models.StaticEmbedding"
    entry = {"idx": 0, "name": "0", "path": subdirectory, "type": kind}
    (tmp_path / "modules.json").write_text(json.dumps([entry]))
    assert_matches_oracle(tmp_path)
    assert not load_embedder(tmp_path).embed([""]).any()


def test_a_real_model():
    assert_matches_oracle("intfloat/e5-small-v2", [TEXTS[0], " ".join(TEXTS * 20)])


def test_a_long_text_is_read_in_windows_of_the_declared_length(tiny_folder, tmp_path):
    save_model(tmp_path, tiny_folder("bert"), modules.Pooling(32, "cls"))
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 16}')
    text = " ".join(TEXTS * 3)
    windows, _ = load_embedder(tmp_path).encoder.encode([text])
    expected = SentenceTransformer(str(tmp_path), device="cpu").encode([text])
    assert len(windows) > 2
    np.testing.assert_allclose(windows[:1, -1] / 16, expected, atol=1e-5)


def test_format_2_keeps_the_plain_mean(tiny_folder, tmp_path):
    layers = modules.Pooling(32, "cls"), modules.Dense(32, 8)
    save_model(tmp_path, tiny_folder("bert"), *layers, **PROMPT)
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 4}')
    model, tokenizer = tf.AutoModel.from_pretrained(tmp_path), tiny.tokenizer("<s> $A </s>")
    with torch.no_grad():
        output = model(**tokenizer(TEXTS[2], return_tensors="pt"), output_hidden_states=True)
    expected = np.stack([output.hidden_states[layer][0].mean(0) for layer in (1, 1, 3)])
    actual = load_embedder(tmp_path, use_declared_modules=False).embed(TEXTS)[2]
    np.testing.assert_allclose(actual, normalize_vectors(expected), atol=1e-5)


def test_an_unsupported_module_is_named(tiny_folder, tmp_path):
    save_model(tmp_path, tiny_folder("bert"), modules.CNN(32, 4), modules.Pooling(12))
    with pytest.raises(tw.TellwhyError, match="not supported: CNN"):
        load_embedder(tmp_path).embed(TEXTS)


@pytest.mark.parametrize("is_static", [False, True])
def test_a_run_and_its_export_embed_as_the_model_declares(tiny_folder, tmp_path, is_static):
    model, texts = tmp_path / "model", tickets(260)["text"].drop_duplicates()[:170].tolist()
    if is_static:
        static = modules.StaticEmbedding(tiny.tokenizer(), embedding_dim=8)
        SentenceTransformer(modules=[static], device="cpu").save(str(model))
    else:
        layers = modules.Pooling(32, "lasttoken", include_prompt=False), modules.Dense(32, 8)
        save_model(model, tiny_folder("t5"), *layers, **PROMPT)
    ask(texts, embedding_model=str(model), out=tmp_path / "run")
    expected = normalize_vectors(SentenceTransformer(str(model), device="cpu").encode(TEXTS))
    for directory in (tmp_path / "run", tw.export(tmp_path / "run", tmp_path / "export")):
        actual = tw.load(directory).task.embedder.embed(TEXTS)[:, -1, :8]
        np.testing.assert_allclose(actual, expected, atol=1e-4)
