"""Identifying and loading a model, and running out of memory."""

import json
import os
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import peft
import pytest
import torch
import transformers as tf
from huggingface_hub.errors import GatedRepoError

import tellwhy as tw
from tellwhy.core import processes
from tellwhy.core.errors import TellwhyError
from tellwhy.modeling.devices import pick_device, retry_smaller
from tellwhy.modeling.models import ModelRef
from tests import tiny
from tests.probing import plain

CPU = torch.device("cpu")
PAIRS = [("the film was bad", "the film was good")]
NO_MEMORY = [
    torch.OutOfMemoryError(),
    RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes."),
    RuntimeError("Invalid buffer size: 19.00 GiB"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
]


@pytest.mark.parametrize("error", NO_MEMORY)
def test_work_is_halved_until_it_fits(error):
    work = Mock(side_effect=[error, error, "done"])
    assert retry_smaller(work, 20, "Too large.") == ("done", 5)
    with pytest.raises(TellwhyError, match="Too large"):
        retry_smaller(Mock(side_effect=error), 20, "Too large.", least=8)
    with pytest.raises(RuntimeError, match="another"):
        retry_smaller(Mock(side_effect=[error, RuntimeError("another")]), 20, "Too large.")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (NO_MEMORY[0], "does not fit in memory"),
        (NO_MEMORY[2], "does not fit in memory"),
        (ImportError("This needs a library.\nRun pip install it"), "pip install it$"),
    ],
)
def test_a_failure_to_load_names_its_cause(error, message, tiny_folder, monkeypatch):
    monkeypatch.setattr(tf.AutoModel, "from_pretrained", Mock(side_effect=error))
    with pytest.raises(TellwhyError, match=message):
        ModelRef.locate(tiny_folder("bert")).load_model("AutoModel", CPU)


def test_a_gated_model_names_the_way_in(monkeypatch):
    refusal = GatedRepoError(
        "401 Client Error.\n\nCannot access gated repo", response=Mock(headers={})
    )
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=refusal))
    with pytest.raises(TellwhyError, match=r"gated.*hf auth login"):
        ModelRef.locate("some/model")


def test_random_weights_are_refused_but_a_pooler_may_be_missing(tiny_folder):
    ref = ModelRef.locate(tiny_folder("bert"))
    assert not ref.load_model("AutoModel", CPU).training
    with pytest.raises(TellwhyError, match=r"lacks weights"):
        ref.load_model("AutoModelForSequenceClassification", CPU)


@pytest.mark.parametrize("attention", ["kernels-community/flash-attn2", "flash_attention_2"])
def test_no_kernel_comes_from_the_hub(attention, tmp_path, monkeypatch):
    config = Path(tiny.save("llama", tmp_path)) / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"attn_implementation": attention})
    )
    asked = []
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(
        tf.PreTrainedModel,
        "set_use_kernels",
        lambda _, use, *rest: asked.append((use, os.environ.get("USE_HUB_KERNELS"))),
    )
    model = ModelRef.locate(tmp_path).load_model("AutoModelForCausalLM", CPU)
    assert (asked, model.config._attn_implementation) == ([(False, "NO")], "sdpa")
    assert "USE_HUB_KERNELS" not in os.environ


def test_a_model_goes_to_mps_only_once_it_is_loaded(tiny_folder, monkeypatch):
    moves = []
    monkeypatch.setattr(tf.PreTrainedModel, "to", lambda m, to: moves.append((m.device, to)) or m)
    ModelRef.locate(tiny_folder("bert")).load_model("AutoModel", torch.device("mps"))
    assert moves == [(CPU, torch.device("mps"))]


def test_a_rewritten_folder_is_noticed_where_ctime_is_the_time_of_creation(tmp_path, monkeypatch):
    stat = Path.stat

    def as_on_windows(path, **options):
        real = stat(path, **options)
        own = {name: getattr(real, name) for name in dir(real) if name.startswith("st_")}
        return SimpleNamespace(**own | {"st_ctime_ns": 0, "st_ino": 0})

    monkeypatch.setattr(Path, "stat", as_on_windows)
    first, second = (ModelRef.locate(tiny.save("gpt2", tmp_path, seed=seed)) for seed in (0, 1))
    assert first != second


def test_an_adapters_folder_is_a_model_that_includes_its_base(tmp_path):
    base = tiny.save("llama", tmp_path / "base")
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=["v_proj"], init_lora_weights=False
    )
    adapted = peft.get_peft_model(tf.AutoModelForCausalLM.from_pretrained(base), lora).eval()
    adapted.save_pretrained(tmp_path / "lora")
    expected = plain.pair_states(adapted, tiny.model("llama")[1], PAIRS)
    found = tw.extract(tmp_path / "lora", PAIRS)
    torch.testing.assert_close(found.states[:, 0], expected, atol=2e-4, rtol=2e-4)
    assert found.log_probs is not None

    ref = ModelRef(**found.origin["model"]).find_again()
    ids = torch.tensor([[0, 7, 8]])
    body = ref.load_model("AutoModel", CPU)  # as an encoder is loaded
    torch.testing.assert_close(body(ids)[0], adapted.get_base_model().model(ids)[0])
    tiny.save("llama", base, seed=1)
    with pytest.raises(TellwhyError, match="has changed"):
        ref.find_again()


def test_a_quantized_model_is_run_as_it_is():
    model, _ = both = tiny.model("llama")
    expected = plain.pair_states(model.half(), both[1], PAIRS).float()
    model.is_quantized, model.to = True, Mock(side_effect=ValueError("cannot be cast"))
    found = tw.extract(both, PAIRS, cache=False).states[:, 0]
    torch.testing.assert_close(found, expected, atol=0.05, rtol=0.05)


@pytest.fixture
def launched(monkeypatch):
    """The second of two processes on a machine with GPUs, with nothing joined for real."""
    for name, value in {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    joined = Mock(num_processes=2, process_index=1, device=torch.device("cpu", 1))
    monkeypatch.setattr("accelerate.PartialState", Mock(return_value=joined))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.distributed, "init_process_group", Mock())
    yield joined
    processes.state.cache_clear()


def test_a_launch_that_would_leave_rows_unread_is_refused(launched, monkeypatch):
    launched.num_processes = 1
    with pytest.raises(TellwhyError, match="has joined 1"):
        processes.gather(0)
    monkeypatch.delenv("LOCAL_RANK")
    with pytest.raises(TellwhyError, match="LOCAL_RANK"):
        tw.extract(tiny.model("gpt2"), PAIRS)


def test_a_named_device_is_picked_after_joining_a_group_that_serves_either(launched):
    assert pick_device("cpu") == CPU
    assert torch.distributed.init_process_group.call_args.args == ("cpu:gloo,cuda:nccl",)
    assert pick_device().type == launched.device.type
