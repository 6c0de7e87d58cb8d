import functools
import os
from unittest import mock

import pytest
from hypothesis import settings

from tests import tiny

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["TELLWHY_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def own_token_vectors():
    """Each embedding model gives its own static embeddings, which saves a download."""
    with mock.patch.dict("tellwhy.asking.embedder.STATIC_MODELS", clear=True):
        yield


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """`tiny_folder("bert")` is the path of a saved tiny model. Do not change its files."""
    return functools.cache(lambda name: tiny.save(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def tiny_entailment(tmp_path_factory):
    return tiny.save_entailment(tmp_path_factory.mktemp("entailment"))
