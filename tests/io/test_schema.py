import importlib
import json
import pkgutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import tellwhy as tw
from tellwhy.core.settings import Settings
from tellwhy.io import schema
from tellwhy.io.schema import Schema, deserialize_config, serialize_config

RELEASED_KEYS = json.loads((Path(__file__).parents[1] / "fixtures/released-keys.json").read_text())


@pytest.fixture(scope="module")
def classes():
    """The package's own settings, by stored type name."""
    for module in pkgutil.walk_packages(tw.__path__, "tellwhy."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    named = {cls: schema.get_type_name(cls) for cls in schema.find_subclasses(Settings)}
    names = [name for name in named.values() if "." not in name]
    assert len(set(names)) == len(names)
    return {name: cls for cls, name in named.items() if name in names}


def test_the_schemas_list_exactly_what_is_written(classes):
    assert set(classes) == set(schema.SCHEMAS), "Update SCHEMAS in io/schema.py."
    for name, cls in classes.items():
        declared = {key for base in schema.get_schemas(cls) for key in base.keys.split()}
        assert set(schema.get_field_names(cls)) == declared, f"Update SCHEMAS[{name!r}]."


def test_every_released_type_and_key_is_still_read(classes):
    for name, keys in RELEASED_KEYS.items():
        bases = schema.get_schemas(classes[name])
        known = {key for base in bases for key in f"{base.keys} {base.retired}".split()}
        assert set(keys.split()) <= known, f"{name} needs `field_names` or `retired`."


def test_a_renamed_class_and_field_keep_their_stored_names(monkeypatch):
    @dataclass(frozen=True)
    class NewName(Settings):
        __module__ = "tellwhy.example"
        max_length: int = 1
        pooling: str = "cls"

    renamed = Schema("room pooling", "NewName", {"room": "max_length"}, {"pooling": "mean"})
    monkeypatch.setitem(schema.SCHEMAS, "OldName", renamed)
    try:
        assert serialize_config(NewName(5)) == {"type": ["OldName"], "room": 5, "pooling": "cls"}
        assert deserialize_config({"type": ["OldName"], "room": 5, "old": 0}) == NewName(5, "mean")
    finally:
        NewName.__module__ = __name__  # or the other tests would take it for the package's


def test_a_users_subclass_is_restored_or_gives_way_to_its_base():
    @dataclass(frozen=True, kw_only=True)
    class Custom(tw.CCS):
        strength: float = 1.0

    record = serialize_config(Custom(strength=2.0, restarts=3))
    assert deserialize_config(record) == Custom(strength=2.0, restarts=3)
    record["type"][0] = "notebook.Undefined"
    assert deserialize_config(record) == tw.CCS(restarts=3)
