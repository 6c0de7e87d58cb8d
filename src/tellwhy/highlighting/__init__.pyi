from .batches import Batch
from .encoders import (
    Encoder,
    FrozenEncoder,
    GRUEncoder,
    TunedEncoder,
    sharing_states,
)
from .evalx import EvalX
from .explanation import Explanation
from .losses import (
    Contiguity,
    CrossEntropy,
    Discrepancy,
    HighlightSupervision,
    Loss,
    Sparsity,
)
from .methods import (
    DAR,
    DR,
    FR,
    GRAT,
    MCD,
    METHODS,
    MGR,
    MRD,
    RNP,
    Phased,
    Sieve,
)
from .rationalizer import Rationalizer
from .readers import (
    read_beer,
    read_eraser,
    read_hatexplain,
    read_marked_tokens,
    read_r2a,
)
from .scores import faithfulness, highlight_scores
from .toy import planted_corpus, toy_corpus
from .words import word_spans

__all__ = [
    "DAR",
    "DR",
    "FR",
    "GRAT",
    "MCD",
    "METHODS",
    "MGR",
    "MRD",
    "RNP",
    "Batch",
    "Contiguity",
    "CrossEntropy",
    "Discrepancy",
    "Encoder",
    "EvalX",
    "Explanation",
    "FrozenEncoder",
    "GRUEncoder",
    "HighlightSupervision",
    "Loss",
    "Phased",
    "Rationalizer",
    "Sieve",
    "Sparsity",
    "TunedEncoder",
    "faithfulness",
    "highlight_scores",
    "planted_corpus",
    "read_beer",
    "read_eraser",
    "read_hatexplain",
    "read_marked_tokens",
    "read_r2a",
    "sharing_states",
    "toy_corpus",
    "word_spans",
]
