"""The stored names of settings and estimators, which must outlive a rename in Python.

A record is `{"type": [its type, then its bases], key: value, ...}`. A class of the user's is
stored under its module and name, with its fields' names as keys.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tellwhy.core.files import jsonable
from tellwhy.core.settings import Settings


@dataclass(frozen=True)
class Schema:
    """The keys that a stored type adds to those of its bases."""

    keys: str = ""
    """Separated by spaces."""
    class_name: str | None = None
    """The Python class, if its name is no longer the stored name."""
    field_names: Mapping[str, str] = field(default_factory=dict)
    """The Python field of each key whose field has another name."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The value of a key in older records that lack it, if that is not the field's default."""
    retired: str = ""
    """Keys that older records hold and that are now ignored."""


SCHEMAS = {
    # Tables and commands
    "Reading": Schema(
        "encoding delimiter quotes header_row data_row sheet split subset missing label_names",
        class_name="ReadOptions",
    ),
    "Columns": Schema("text label group"),
    "Serving": Schema("model device device_map trust_remote_code"),
    "Dataset": Schema(
        "data templates answers stock claim single messages role limit test spans query keep"
    ),
    "Sweep": Schema("datasets methods models seeds settings"),
    "Estimator": Schema(),
    # Asking
    "Question": Schema("text answers descriptions"),
    "Format2Question": Schema(),
    "Lineup": Schema(
        "readers entailment_model embedding_model multilingual", class_name="TeacherConfig"
    ),
    # Probing
    "Prompt": Schema("templates answers wordings prefixes claim contrast"),
    "Extraction": Schema(
        "layers read side chat log_probs max_tokens precision revision device device_map "
        "batch_tokens cache trust_remote_code"
    ),
    "Format1Extraction": Schema(),
    "Format2Extraction": Schema(),
    "Transcripts": Schema("column role"),
    "FittedProbe": Schema(),
    "Study": Schema("held_out shots use_labels few distractor misleading_prefix baselines"),
    "Trials": Schema("strengths remove random seed"),
    "SignRule": Schema("outputs_weight"),
    "LayerRule": Schema("validation anchor_credit"),
    "ThresholdRule": Schema("rare separation"),
    "Probe": Schema(
        "normalize scale layer sign balanced false_positive_rate seed sign_rule threshold_rule "
        "layer_rule"
    ),
    "TPC": Schema(),
    "DRC": Schema(),
    "VINC": Schema("variance contrast"),
    "BSS": Schema("epochs restarts"),
    "CCS": Schema(
        "hidden epochs restarts learning_rate batch_size weight_decay template_variance",
        retired="closed_form",
    ),
    "SelfTrained": Schema("ridge rounds discount_wording"),
    "Logistic": Schema("penalty"),
    "MassMean": Schema(),
    "LDA": Schema("shrinkage"),
    "Attention": Schema("steps token_dropout batch_size learning_rate weight_decay"),
    # Highlighting
    "Rationalizer": Schema(
        "keep encoder epochs batch_size learning_rate smoothing validation seed device "
        "trust_remote_code"
    ),
    "Sieve": Schema("rounds passage_words"),
    "WordLevel": Schema(
        "fine_tune vectors preset warm_start patience encoder_rate generator_rate sparsity "
        "contiguity supervision shared_encoder precision"
    ),
    "RNP": Schema("extra_losses"),
    "Helped": Schema("helper_epochs"),
    "DAR": Schema(),
    "GRAT": Schema(),
    "DR": Schema(),
    "FR": Schema(),
    "MGR": Schema("generator_count"),
    "Phased": Schema("shared_losses predictor_losses generator_losses supervision_phase"),
    "MCD": Schema("divergence"),
    "MRD": Schema(),
    "Recipe": Schema(
        "encoder warm_start epochs patience batch_size learning_rate generator_rate class_weight "
        "sparsity contiguity decays best_by predictor_epochs"
    ),
    "Loss": Schema("weight"),
    "CrossEntropy": Schema("logits"),
    "Sparsity": Schema("target"),
    "Contiguity": Schema(),
    "Discrepancy": Schema("logits reference divergence"),
    "HighlightSupervision": Schema("marks"),
    "Encoder": Schema("dropout"),
    "PretrainedEncoder": Schema("model window"),
    "FrozenEncoder": Schema("layer units"),
    "TunedEncoder": Schema(),
    "GRUEncoder": Schema("vectors width units vocabulary window"),
}


def serialize_config(value: Any) -> Any:
    """JSON for a setting. A `Settings` records its type and the types that it extends."""
    if isinstance(value, Settings):
        cls = type(value)
        fields = {key: getattr(value, name) for key, name in get_field_names(cls).items()}
        return {"type": get_lineage(cls), **serialize_config(fields)}
    if isinstance(value, dict):
        return {str(name): serialize_config(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_config(item) for item in value]
    return (
        getattr(value, "__qualname__", type(value).__name__) if callable(value) else jsonable(value)
    )


def deserialize_config(value: Any) -> Any:
    """Undoes `serialize_config` without importing anything.

    A user's class that is not defined in this process gives way to its nearest base.
    """
    if isinstance(value, list):
        return tuple(deserialize_config(item) for item in value)
    if not (isinstance(value, dict) and "type" in value):
        return value
    classes = {get_type_name(cls): cls for cls in find_subclasses(Settings)}
    cls = next((classes[name] for name in value["type"] if name in classes), None)
    if cls is None:
        return value
    record = {k: v for schema in get_schemas(cls) for k, v in schema.defaults.items()} | value
    accepted = {field.name for field in dataclasses.fields(cls) if field.init}
    return cls(**{
        name: deserialize_config(record[key])
        for key, name in get_field_names(cls).items()
        if key in record and name in accepted
    })  # fmt: skip


def get_type_name(cls: type) -> str:
    if cls.__module__.partition(".")[0] != "tellwhy":
        return f"{cls.__module__}.{cls.__qualname__}"
    renamed = (name for name, schema in SCHEMAS.items() if schema.class_name == cls.__name__)
    return next(renamed, cls.__name__)


def get_lineage(cls: type) -> list[str]:
    bases = (base for base in cls.__mro__ if issubclass(base, Settings) and base is not Settings)
    return [*map(get_type_name, bases)]


def get_schemas(cls: type) -> list[Schema]:
    """Those of the class and its bases, the most general first."""
    return [SCHEMAS[name] for name in reversed(get_lineage(cls)) if name in SCHEMAS]


def get_field_names(cls: type[Settings]) -> dict[str, str]:
    """The Python field of each stored key."""
    keys = {name: key for schema in get_schemas(cls) for key, name in schema.field_names.items()}
    return {keys.get(field.name, field.name): field.name for field in dataclasses.fields(cls)}


def find_subclasses(cls: type[Settings]) -> Iterator[type[Settings]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from find_subclasses(subclass)
