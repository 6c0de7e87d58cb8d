import sys

import pytest
import torch

import tellwhy as tw
from tellwhy.core import processes
from tellwhy.core.errors import TellwhyError
from tellwhy.core.extras import is_installed
from tellwhy.modeling.devices import retry_smaller


@pytest.fixture
def bare(monkeypatch):
    for module in ("accelerate", "datasets"):
        monkeypatch.setitem(sys.modules, module, None)


def test_each_use_of_an_extra_gives_its_install_command(bare, monkeypatch, tiny_folder):
    with pytest.raises(TellwhyError, match=r'not a file.*pip install "tellwhy\[datasets\]"'):
        tw.read("owner/name")
    with pytest.raises(TellwhyError, match=r"--device-map needs.*tellwhy\[accelerate\]"):
        tw.extract(tiny_folder("llama"), ["It is."], device_map="auto", cache=False)
    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(TellwhyError, match=r"several processes.*tellwhy\[accelerate\]"):
        processes.gather(0)


def test_running_out_of_memory_needs_no_extra(bare):
    def work(size):
        if size > 2:
            raise torch.OutOfMemoryError
        return "done"

    assert retry_smaller(work, 8, "Too large.") == ("done", 2)


def test_a_folder_of_the_users_is_not_taken_for_a_package(tmp_path, monkeypatch):
    (tmp_path / "my_tables").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert is_installed("pytest") and not is_installed("my_tables")
