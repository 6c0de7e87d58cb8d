"""Finding, identifying and loading Hugging Face models."""

from tellwhy.modeling.models.guards import (
    fitting_in_memory,
    hub_kernels,
    quiet_transformers,
    require_trained,
)
from tellwhy.modeling.models.reference import ModelRef, get_cached_digest, weights_digest
from tellwhy.modeling.models.shapes import rope_switch, text_part, window

__all__ = [
    "ModelRef",
    "fitting_in_memory",
    "get_cached_digest",
    "hub_kernels",
    "quiet_transformers",
    "require_trained",
    "rope_switch",
    "text_part",
    "weights_digest",
    "window",
]
