"""DR: Liu et al., Decoupled Rationalization with Asymmetric Learning Rates, 2023."""

from dataclasses import dataclass
from typing import ClassVar

from tellwhy.highlighting.losses import Terms
from tellwhy.highlighting.methods.rnp import RNP


@dataclass(frozen=True, kw_only=True)
class DR(RNP):
    """RNP whose predictor learns at the rate times max(share kept, 0.05)."""

    name: ClassVar[str] = "dr"

    def rates(self, terms: Terms) -> dict[str, float]:
        return super().rates(terms) | {"predictor": max(float(terms["kept"]), 0.05)}
