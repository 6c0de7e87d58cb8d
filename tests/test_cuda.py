"""A CUDA device gives what the CPU gives."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import tellwhy as tw
from tellwhy import probing
from tellwhy.asking.embedder import Embedder
from tellwhy.modeling.models import ModelRef
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.workflows.demo import QUESTION, tickets
from tests import tiny
from tests.probing import plain
from tests.probing.chats import create_chat_model, create_transcripts
from tests.probing.planted import planted
from tests.probing.test_extraction import PROMPT, TEXTS, assert_close

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_extraction_in_float32_and_in_the_default_precision(architecture, tmp_path):
    model, tokenizer = tiny.model(architecture)
    pairs = PROMPT.fill([f"{text} {index}" for index in range(120) for text in TEXTS])
    directory = tiny.write((model.bfloat16(), tokenizer), tmp_path)
    expected = tw.extract((model, tokenizer), pairs, anchors=False)
    exact = tw.extract(
        (model, tokenizer), pairs, anchors=False, device="cuda", cache=False, precision="float32"
    )
    assert model.device.type == "cpu"
    torch.testing.assert_close(exact.states, expected.states, atol=2e-3, rtol=2e-3)
    source = probing.LanguageModel(directory, tw.Extraction())
    mixed = tw.extract(source, pairs, anchors=False)
    assert mixed.origin["extraction"]["precision"] == "mixed"
    assert (source.loaded.model.dtype, mixed.fit_device.type) == (torch.bfloat16, "cuda")
    assert (mixed.states - expected.states).norm() < 0.15 * expected.states.norm()
    assert (
        architecture == "mamba"
        or plain.contrast_error(mixed.states[:, 0], expected.states[:, 0]) < 0.4
    )


@pytest.mark.parametrize("normalize", ["side", "leace", "cluster"])
@pytest.mark.parametrize("name", [n for n, cls in probing.METHODS.items() if not cls.reads_tokens])
def test_a_probe_is_fitted_on_the_device_of_its_states(name, normalize):
    (activations, labels), probe = planted(), probing.METHODS[name](normalize=normalize, layer=2)
    expected = replace(probe).fit(activations, labels).predict_proba(activations)
    on_device = replace(activations, stored=activations.stored.cuda())
    torch.cuda.reset_peak_memory_stats()
    probe.fit(on_device, labels)
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    np.testing.assert_allclose(probe.predict_proba(on_device), expected, atol=0.03)
    assert tw.judge(probe, on_device).checks


@pytest.mark.parametrize("read", ["mean", "max", "tokens"])
def test_transcripts_are_probed_and_monitored(read):
    (model, tokenizer), (transcripts, labels) = create_chat_model(), create_transcripts(40)
    on_device = copy.deepcopy(model).cuda()
    probe = tw.Attention(steps=30) if read == "tokens" else tw.LDA(false_positive_rate=0.1)
    inputs, results = tokenizer(["the film", "a"], padding=True, return_tensors="pt"), []
    for network in (model, on_device):
        activations = tw.extract(
            (network, tokenizer), transcripts, read=read, layers=[2], cache=False
        )
        probe = replace(probe).fit(
            activations, torch.tensor([label == "bad" for label in labels], device=network.device)
        )
        with tw.steering(network, probe, 0.5), tw.monitor(network, probe) as scores:
            network.generate(**inputs.to(network.device), max_new_tokens=5)
        results.append([probe.predict_proba(activations), scores.final_probabilities])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.03)
    assert_close(
        *(
            tw.tokens(probe, "the film", generate=3, model=(m, tokenizer)).probabilities
            for m in (model, on_device)
        )
    )


def test_the_student_embeds_in_half_precision(tiny_folder):
    ref = ModelRef.locate(tiny_folder("bert"))
    expected, actual = (
        Embedder.load(ref, RuntimeConfig(device=device)).embed(TEXTS) for device in ("cpu", "cuda")
    )
    assert actual.dtype == np.float32 and 1e-6 < np.abs(actual - expected).max() < 0.01


def test_ask_and_predict_agree_with_the_cpu(tiny_folder, tiny_entailment, tmp_path):
    models = {"model": tiny_folder("t5"), "embedding_model": tiny_folder("bert")}
    rows, new_rows = tickets(400), tickets(100, seed=1)
    tw.ask(rows, QUESTION, out=tmp_path, entailment_model=tiny_entailment, force=True, **models)
    expected, actual = (
        tw.predict(tmp_path, new_rows, serving=tw.Serving(device=device))["probability"]
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(actual, expected, atol=0.01)
