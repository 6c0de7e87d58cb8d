import errno
from concurrent.futures import ThreadPoolExecutor

import peft.helpers
import pytest
import torch

from tellwhy.core.errors import TellwhyError
from tellwhy.io import cache
from tellwhy.modeling.models import ModelRef
from tellwhy.probing.activations import Activations
from tellwhy.probing.extraction import extract, shards, store
from tellwhy.probing.prompts import Prompt
from tests import tiny
from tests.probing import plain

PROMPT = Prompt("{text} is {answer}", ["false", "true"])
TEXTS = [f"row {n}" for n in range(300)]
PAIRS = PROMPT.fill(TEXTS)


@pytest.fixture(autouse=True)
def shards_read(tmp_path, monkeypatch):
    monkeypatch.setenv("TELLWHY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tellwhy.probing.extraction.job._SHARD_ROWS", {"cpu": 128})
    calls, read = [], shards.ShardReader.read
    monkeypatch.setattr(shards.ShardReader, "read", lambda *args: calls.append(1) or read(*args))
    return calls


def test_a_second_run_never_loads_the_model(tiny_folder, monkeypatch):
    first = extract(tiny_folder("gpt2"), PAIRS)
    expected = first.states.clone()
    first.states.zero_()  # a user's change stays out of the cache
    monkeypatch.delattr(ModelRef, "load")
    second = extract(tiny_folder("gpt2"), PAIRS)
    assert torch.equal(second.states, expected)
    assert torch.equal(second.log_probs, first.log_probs)


def test_the_cache_never_serves_a_stale_state(tmp_path):
    def check(model, pairs, **options):
        fresh = extract(model, pairs, cache=False, **options).states
        assert torch.equal(extract(model, pairs, **options).states, fresh)
        return fresh

    directory, pairs = tiny.save("gpt2", tmp_path / "model"), PROMPT.fill(TEXTS[:3])
    first = check(directory, pairs)
    changes = [
        check(directory, PROMPT.fill([*TEXTS[:2], "other"])),
        check(directory, Prompt("{text} was {answer}", PROMPT.answers).fill(TEXTS[:3])),
        check(directory, pairs, precision="bfloat16"),
        check(directory, pairs, read="eos"),
        check(tiny.save("gpt2", directory, seed=1), pairs),
    ]
    model, _ = loaded = tiny.model("gpt2")
    check(loaded, pairs)
    model.transformer.h[0].ln_1.bias.data += 1
    changes.append(check(loaded, pairs))
    model.transformer.h[0].mlp.register_forward_hook(lambda _, __, output: output * 2)
    changes.append(check(loaded, pairs))
    assert not any(torch.equal(first, changed) for changed in changes)


def test_after_a_full_disk_only_the_missing_shards_are_read(tiny_folder, shards_read, monkeypatch):
    put = store.Store.put

    def one_shard_fits(self, shard, *args):
        if shard:
            raise OSError(errno.ENOSPC, "No space left on device")
        put(self, shard, *args)

    with (
        monkeypatch.context() as patch,
        pytest.raises(TellwhyError, match=r"No space.*TELLWHY_CACHE"),
    ):
        patch.setattr(store.Store, "put", one_shard_fits)
        extract(tiny_folder("gpt2"), PAIRS)
    shards_read.clear()
    resumed = extract(tiny_folder("gpt2"), PAIRS)
    assert len(shards_read) == 2
    assert torch.equal(resumed.states, extract(tiny_folder("gpt2"), PAIRS, cache=False).states)


@pytest.mark.parametrize("name", ["states.f32", "journal.json"])
@pytest.mark.parametrize("harm", [lambda b: b[: len(b) // 2], lambda b: b[:60] + b"1111" + b[64:]])
def test_a_damaged_entry_is_mended(tiny_folder, tmp_path, name, harm):
    expected = extract(tiny_folder("gpt2"), PAIRS).states.clone()
    (path,) = tmp_path.rglob(name)
    path.write_bytes(harm(path.read_bytes()))
    assert torch.equal(extract(tiny_folder("gpt2"), PAIRS).states, expected)


def test_two_commands_share_one_entry(tiny_folder, shards_read):
    directory = tiny_folder("gpt2")
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: extract(directory, PAIRS).states, range(2))
    assert torch.equal(first, second)
    assert len(shards_read) == 3


def test_listing_and_clearing(tiny_folder):
    extract(tiny_folder("gpt2"), PAIRS, cache=False)
    assert cache.list_cache() == []
    extract(tiny_folder("gpt2"), PAIRS)
    assert [entry["rows"] for entry in cache.list_cache()] == [300]
    assert cache.clear_cache(["no such key"]) == []
    assert len(cache.clear_cache()) == 1
    assert cache.list_cache() == []


def test_activations_are_saved_and_loaded(tiny_folder, tmp_path):
    pairs, path = (
        Prompt("{text} is {answer}", ["bad", "good"]).fill(TEXTS),
        tmp_path / "a.safetensors",
    )
    saved = extract(tiny_folder("gpt2"), pairs, layers=[1, -1], log_probs=True)[5:9]
    saved.save(path)
    loaded = Activations.load(path)
    assert (loaded.layers, loaded.origin) == ((1, 3), saved.origin)
    assert torch.equal(loaded.states, saved.states)
    assert torch.equal(loaded.anchors.states, saved.anchors.states)
    assert torch.equal(loaded.anchors.log_probs, saved.anchors.log_probs)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(TellwhyError, match="damaged"):
        Activations.load(path)


def test_a_changed_head_never_gets_stale_log_probabilities():
    model, _ = loaded = tiny.model("llama")
    before = extract(loaded, PAIRS.take(range(4))).log_probs
    model.lm_head.weight.data.neg_()
    assert not torch.allclose(extract(loaded, PAIRS.take(range(4))).log_probs, before)


def test_a_cache_that_cannot_be_written_is_named_or_done_without(tiny_folder, tmp_path):
    (tmp_path / "cache").write_text("a file, so that not even root can make a folder here")
    pairs = PAIRS.take(range(3))
    assert len(extract(tiny_folder("gpt2"), pairs, cache=False)) == 3
    with pytest.raises(TellwhyError, match="TELLWHY_CACHE") as error:
        extract(tiny_folder("gpt2"), pairs)
    assert str(tmp_path / "cache") in str(error.value)


def test_each_state_of_an_adapter_has_its_own_entry(shards_read):
    model, tokenizer = tiny.model("llama")
    lora = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(model, lora)
    model.add_adapter("other", lora)
    pairs = PAIRS.take(range(3))

    def check():
        expected = plain.pair_states(model.eval(), tokenizer, pairs)
        actual = extract((model, tokenizer), list(pairs)).states[:, 0]
        torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4)

    check()
    check()
    assert len(shards_read) == 1
    model.set_adapter("other")
    check()
    with model.disable_adapter():
        check()
    with peft.helpers.rescale_adapter_scale(model, 3):
        check()
    assert len(shards_read) == 4


@pytest.mark.parametrize("architecture", ["gpt2", "bert", "t5"])
def test_reading_a_loaded_model_does_not_change_its_entry(architecture, shards_read):
    loaded = tiny.model(architecture)
    for _ in range(2):
        extract(loaded, PAIRS.take(range(3)))
    assert len(shards_read) == 1


def test_extract_and_probe_share_an_entry(tiny_folder):
    extract(tiny_folder("gpt2"), PAIRS, anchors=False)
    entries = len(cache.list_cache())
    extract(tiny_folder("gpt2"), PAIRS, anchors=False, log_probs=True)
    assert len(cache.list_cache()) == entries
