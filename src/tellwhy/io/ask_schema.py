"""The stored keys of a run of `ask`. Each schema maps a Python attribute to its stored key.

An attribute may be renamed here. A stored key may only be added: see CONTRIBUTING.md.
"""

from collections.abc import Iterable, Mapping
from typing import Any

type Schema = Mapping[str, str]

# The roles of the parts. All but DATASET_ROLE exist once for each question.
DATASET_ROLE = "texts"
OUTPUTS_ROLE = "record"
CLASSIFIER_ROLE = "answerer"
INITIAL_HEAD_ROLE = "uncorrected"
LEXICAL_ROLE = "lexical"
HIGHLIGHTER_ROLE = "highlighter"
TEACHER_SCORES_ROLE = "readings"
EXAMPLES_ROLE = "examples"
PROBE_ROLE = "probe"
EMBEDDER_ROLE = "embedder"  # only in an exported model

# In DATASET_ROLE, besides "first" (each row's first identical row, or -1 if it has no answer) and
# "number" (the first row of each text in the pool).
DATASET = {
    "row_numbers": "row",
    "audit_permutation": "order",
    "group_ids": "family",
    "embeddings": "embeddings",
}
# In OUTPUTS_ROLE, besides "truth" and "spans". They are stored for each row of the file.
MODEL_OUTPUTS = {
    "initial_probabilities": "asked",
    "model_probabilities": "own",
    "teacher_scored": "read",
    "probe_predictions": "probed",
    "llm_answered": "llm_answered",
}
ANNOTATIONS = {
    "labels": "label",
    "sources": "source",
    "weights": "weight",
    "sampling_frame": "frame",
    "baseline_probabilities": "baseline",
}
# In EXAMPLES_ROLE.
EXAMPLES = {
    "keys": "key",
    "labels": "label",
    "weights": "weight",
    "initial_probabilities": "asked",
    "embeddings": "embeddings",
}
# In CLASSIFIER_ROLE.
TASK = {"multilingual": "multilingual", "cleans_text": "cleaned"}
QUESTION = {"text": "text", "answers": "answers", "descriptions": "descriptions"}
HEAD = {"weight": "weight", "bias": "bias"}
CORRECTION = {"slope": "slope", "weight": "weight", "bias": "bias"}
LABEL_MODEL = {"lead_teacher": "lead", "spread": "spread", "threshold": "threshold"}
TEACHER_WEIGHT = {"offsets": "offsets", "scale": "scale", "weight": "weight"}
# In LEXICAL_ROLE.
LEXICAL_MODEL = {
    "token_weights": "token_weights",
    "bucket_weights": "bucket_weights",
    "bias": "bias",
    "min_margin": "min_margin",
}
# In EMBEDDER_ROLE.
WINDOW_TOKENIZER = {"max_length": "room", "padding": "padding", "prefix": "prefix"}


def dump_fields(instance: Any, schema: Schema) -> dict[str, Any]:
    return {key: getattr(instance, name) for name, key in schema.items()}


def load_fields(stored: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Keyword arguments. A key that an older run lacks is omitted, so its default applies."""
    return {name: stored[key] for name, key in schema.items() if key in stored}


def get_role_suffixes(tags: Iterable[str | None]) -> dict[str | None, str]:
    """Tags are numbered, because a tag may not be a valid file name."""
    return {tag: "" if tag is None else f"-{number}" for number, tag in enumerate(tags, 1)}
