"""A second device, faked on the CPU, and the product run on it. It needs a process of its own.

Like a GPU it refuses tensors from two devices and `.numpy()`, and like MPS it refuses float64.
"""

import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import tellwhy as tw
from tellwhy.highlighting import training
from tests import tiny
from tests.highlighting.small import KINDS, SHORT, encoder, fitted

aten = torch.ops.aten
_setup_privateuseone_for_python_backend("remote")
DEVICE = torch.device("remote", 0)
torch.remote.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
_COPIES = {aten._to_copy, aten.copy_}
_TAKE_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_TAKE_CPU_LENGTHS = {aten._pack_padded_sequence}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        made = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )
        made.held = held
        return made

    is_mps = True  # so that the code takes MPS's way around float64

    def new_tensor(self, data):
        return Remote(self.held.new_tensor(data))

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, *args, **(kwargs or {}))


def _run(func, *args, **kwargs):
    kind = func.overloadpacket
    checked = args if kind not in _TAKE_CPU_INDICES | _TAKE_CPU_LENGTHS else (args[0], args[2:])
    local = [t for t in tree_leaves((checked, kwargs)) if type(t) is torch.Tensor and t.dim()]
    if local and kind not in _COPIES:
        raise RuntimeError(f"{func} got tensors on two devices.")
    target = kwargs.get("device") or DEVICE
    plain_args, plain_kwargs = tree_map(lambda t: getattr(t, "held", t), (args, kwargs))
    result = func(*plain_args, **plain_kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
    if target.type == "cpu" or (kind is aten.copy_ and not isinstance(args[0], Remote)):
        return result
    wrapped = tree_map(lambda t: Remote(t) if isinstance(t, torch.Tensor) else t, result)
    if kind in _TAKE_CPU_LENGTHS:
        return wrapped[0], result[1]
    return return_and_correct_aliasing(func, args, kwargs, wrapped)


def _gru(data, sizes, state, weights, *options):
    """A GPU's fused cell has no kernel on the CPU, so the whole recurrence goes there and back."""
    assert {each.device for each in (data, state, *weights)} == {data.device} and sizes.is_cpu
    found = torch.gru(data.cpu(), sizes, state.cpu(), [each.cpu() for each in weights], *options)
    return [each.to(data.device) for each in found]


torch._VF.gru = _gru
_library = torch.library.Library("_", "IMPL")
_library.fallback(_run, "PrivateUse1")


def check_the_device_itself():
    there = torch.ones(2, device=DEVICE)
    for mistake in (lambda: there + torch.ones(2), there.double, there.numpy):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()


def check_extraction(folder):
    pairs = tw.Prompt("{text} so {answer}", ["bad", "good"]).fill(SHORT[:3])
    for architecture in ("llama", "bert", "t5"):
        model, tokenizer = tiny.model(architecture)
        expected = tw.extract((model, tokenizer), pairs, cache=False)
        saved = tiny.write((model, tokenizer), f"{folder}/{architecture}")
        for source in (saved, (model.to(DEVICE), tokenizer)):
            found = tw.extract(source, pairs, device=str(DEVICE))
            for name in ("states", "log_probs"):
                torch.testing.assert_close(
                    getattr(found, name), getattr(expected, name), atol=2e-4, rtol=2e-4
                )


def check_highlighting(folder):
    training._FEWEST_STEPS = 1
    for kind in KINDS:
        model = fitted(
            encoder=encoder(kind, lambda name: f"{folder}/{name}"), warm_start=1, device=str(DEVICE)
        )
        assert model.selector_.thresholds.device == DEVICE
        there = model.predict_proba(SHORT)
        np.testing.assert_allclose(there, model.use(device="cpu").predict_proba(SHORT), atol=1e-4)


if __name__ == "__main__":
    check_the_device_itself()
    check_extraction(sys.argv[1])
    check_highlighting(sys.argv[1])
