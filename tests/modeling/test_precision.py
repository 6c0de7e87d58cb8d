"""Precision without copies of the model, and digests of weights without hashing them again."""

import copy

import pytest
import torch

import tellwhy as tw
from tellwhy.modeling.models import ModelRef, reference
from tellwhy.modeling.precision import fuse_rms_norms
from tellwhy.probing import LanguageModel, ProbeReader
from tests import tiny
from tests.probing import plain
from tests.probing.test_extraction import PAIRS, PROMPT, TEXTS


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_a_loaded_half_precision_model_is_never_copied(architecture, monkeypatch):
    model, tokenizer = tiny.model(architecture)
    expected = plain.pair_states(copy.deepcopy(model.bfloat16()).float(), tokenizer, PAIRS)
    monkeypatch.setattr(type(model), "__deepcopy__", None, raising=False)
    monkeypatch.setattr(type(model), "__reduce_ex__", None)
    errors = {}
    for precision in ("float32", "mixed"):
        states = tw.extract((model, tokenizer), PAIRS, precision=precision, cache=False).states
        errors[precision] = plain.contrast_error(states[:, 0], expected)
    assert errors["float32"] < 1e-3 < errors["mixed"]
    assert errors["mixed"] < 0.3 or architecture == "mamba"  # whose tiny rows hardly differ
    assert model.dtype == torch.bfloat16


def test_mixed_precision_adds_to_the_residual_stream_in_float32():
    model, tokenizer = tiny.model("llama")
    with torch.no_grad():  # a large constant, to which bfloat16 can add only coarse steps
        model.model.embed_tokens.weight[:, 0] = 300
    model.bfloat16()
    expected = plain.pair_states(copy.deepcopy(model).float(), tokenizer, PAIRS)[:, :, 2, 0]

    def compute_error(precision):
        states = tw.extract((model, tokenizer), PAIRS, precision=precision, cache=False).states
        return (states[:, 0, :, 2, 0] - expected).abs().mean()

    assert compute_error("mixed") < compute_error("bfloat16") / 5


def test_a_large_checkpoint_is_loaded_in_its_own_dtype(tmp_path, monkeypatch):
    model, tokenizer = tiny.model("llama")
    directory = tiny.write((model.bfloat16(), tokenizer), tmp_path)
    options = tw.Extraction(precision="float32", cache=False)
    expected = tw.extract(directory, PAIRS, options).states
    monkeypatch.setattr("tellwhy.probing.extraction.language_model._MAX_UPCAST_PARAMETERS", 0)
    source = LanguageModel(directory, options)
    torch.testing.assert_close(tw.extract(source, PAIRS, options).states, expected)
    assert source.loaded.model.dtype == torch.bfloat16


def test_a_probe_of_a_loaded_half_precision_model_finds_it_again(tmp_path):
    model, tokenizer = tiny.model("gpt2")
    directory = tiny.write((model.bfloat16(), tokenizer), tmp_path)
    activations = tw.extract((model, tokenizer), PROMPT.fill(TEXTS), cache=False)
    probe = tw.TPC(layer=2).fit(activations)
    actual = ProbeReader(probe, directory).of_texts(TEXTS)
    assert actual == pytest.approx(probe.predict_proba(activations), abs=1e-3)


def test_weights_are_hashed_again_only_after_they_change(monkeypatch):
    model, hashed_sizes, weights_digest = tiny.model("llama")[0], [], reference.weights_digest
    first = ModelRef.of(model)

    def record(weights):
        hashed_sizes.append(sum(weight.nbytes for weight in weights))
        return weights_digest(weights)

    monkeypatch.setattr(reference, "weights_digest", record)
    assert ModelRef.of(model) == first
    assert sum(hashed_sizes) < sum(weight.nbytes for weight in model.model.parameters()) / 10
    model.model.layers[1].mlp.up_proj.weight.data[7, 3] += 1e-3
    assert ModelRef.of(model) != first


@torch.no_grad()
def test_only_standard_norms_are_fused():
    model, ids = tiny.model("llama")[0], torch.tensor([[5, 9, 30]])
    norm = model.model.norm

    class ShiftedRMSNorm(type(norm)):
        def forward(self, states):
            return super().forward(states) + 1

    norm.__class__ = ShiftedRMSNorm
    expected = model(ids).logits
    with fuse_rms_norms(model):
        assert "forward" in vars(model.model.layers[0].input_layernorm)
        torch.testing.assert_close(model(ids).logits, expected, atol=1e-4, rtol=1e-4)
    assert not any("forward" in vars(module) for module in model.modules())
