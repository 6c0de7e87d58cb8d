"""FR: Liu et al., Folded Rationalization with a Unified Encoder, 2022."""

from dataclasses import dataclass
from typing import ClassVar

from tellwhy.highlighting.methods.rnp import RNP


@dataclass(frozen=True, kw_only=True)
class FR(RNP):
    """RNP with one encoder for the generator and the predictor."""

    name: ClassVar[str] = "fr"

    shared_encoder: bool = True
    """Whether the predictor reads through the generator's encoder."""
