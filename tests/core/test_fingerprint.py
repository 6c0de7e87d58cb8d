import importlib
import sys
from types import ModuleType

import pytest

from tellwhy.core.fingerprint import fingerprint

SOURCE = """
import functools, threading
from dataclasses import dataclass
import numpy as np, torch
import tellwhy as tw
import helpers

RATE, WORDS, TABLE, LOCK = 0.1, {"a", "b"}, np.zeros(2000), threading.Lock()
NET, BIAS = torch.nn.Identity(), torch.tensor([1.5])

def deep(n, floor=11):
    return deep(n - 1) if n else RATE, WORDS, TABLE, LOCK, NET, BIAS, helpers.scale(floor)

def closing(size):
    return lambda: size

@dataclass(frozen=True, kw_only=True)
class Crowding(tw.Loss):
    @torch.no_grad()
    def __call__(self, values):
        return [12 * each for each in values]

class Mixin:
    limit = 13

    @property
    def width(self):
        return 14

@dataclass(frozen=True, kw_only=True)
class Mine(Mixin, tw.RNP):
    hook: object = None

    @staticmethod
    @functools.cache
    def extra():
        return deep(15)

    def penalties(self):
        return self.penalties()

method = Mine(extra_losses=(Crowding(weight=16),), hook=functools.partial(closing(17), 18))
"""


def fingerprint_source(source, monkeypatch, helper="def scale(x): return 2 * x"):
    for name, code in {"helpers": helper, "notebook": source}.items():
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        exec(code, vars(module))
    return fingerprint(module.method)


def test_comments_and_unused_code_do_not_count(monkeypatch):
    assert fingerprint_source(SOURCE, monkeypatch) == fingerprint_source(
        f"# a note\n\npenalties = 1\n{SOURCE}", monkeypatch
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((str(number), "99") for number in range(11, 19)),
        ("0.1", "0.2"),
        ('"b"', '"c"'),
        ("np.zeros(2000)", "np.eye(2000)[1000]"),
        ("Identity()", "ReLU()"),
        ("[1.5]", "[2.5]"),
        ("n - 1", "n + 1"),
        ("tw.RNP", "tw.FR"),
    ],
)
def test_whatever_the_method_runs_counts(old, new, monkeypatch):
    assert fingerprint_source(SOURCE, monkeypatch) != fingerprint_source(
        SOURCE.replace(old, new), monkeypatch
    )


def test_a_module_of_the_users_counts(monkeypatch):
    assert fingerprint_source(SOURCE, monkeypatch) != fingerprint_source(
        SOURCE, monkeypatch, "def scale(x): return 3 * x"
    )


@pytest.mark.parametrize(
    "body",
    [
        "import lazy.helpers; return lazy.helpers.scale(1)",
        "from lazy.helpers import scale as rescale; return rescale(1)",
        "from . import helpers; return helpers.scale(1)",
        "return lambda: nested()",
    ],
)
def test_code_that_is_imported_inside_a_function_counts(body, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / "lazy").mkdir()
    (package / "__init__.py").write_text(
        f"def method():\n {body}\n import absent, scipy\n"
        "def nested():\n def inner():\n  from .helpers import scale"
    )
    digests = []
    for factor in (2, 3, 2):
        (package / "helpers.py").write_text(f"def scale(x): return {factor} * x")
        digests.append(fingerprint(importlib.import_module("lazy").method))
        del sys.modules["lazy"], sys.modules["lazy.helpers"]
    assert digests[0] == digests[2] != digests[1]
