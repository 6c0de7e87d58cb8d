"""The probes. Each file holds one method's formula, and `base` all that they share."""

from tellwhy.probing.anchors import has_anchors
from tellwhy.probing.extraction import Extraction
from tellwhy.probing.probes.attention import Attention
from tellwhy.probing.probes.base import Probe
from tellwhy.probing.probes.bss import BSS
from tellwhy.probing.probes.ccs import CCS
from tellwhy.probing.probes.self_trained import SelfTrained
from tellwhy.probing.probes.spectral import DRC, TPC, VINC
from tellwhy.probing.probes.supervised import LDA, Logistic, MassMean
from tellwhy.probing.prompts import Prompt
from tellwhy.probing.transcripts import Transcripts

METHODS: dict[str, type[Probe]] = {
    method.name: method
    for method in (SelfTrained, CCS, TPC, DRC, VINC, BSS, Logistic, MassMean, LDA, Attention)
}


def default_method(prompt: Prompt, extraction: Extraction) -> Probe:
    """For prompts: self-training where there are anchors, and else CCS.

    Centring leaves answers that differ by row in the states, where they mislead CCS. The model's
    own log-odds are then the better start.
    """
    is_transcripts = isinstance(prompt, Transcripts)
    if extraction.read == "tokens" or (is_transcripts and extraction.read == "auto"):
        return Attention()
    if is_transcripts:
        return Logistic.for_transcripts()
    has_outputs = (
        extraction.log_probs is not False
        and extraction.side != "encoder"
        and prompt.ends_with_answer
    )
    has_start = has_outputs if prompt.answer_columns else has_anchors(prompt)
    return SelfTrained() if has_start or not prompt.contrast else CCS()


__all__ = [
    "BSS",
    "CCS",
    "DRC",
    "LDA",
    "METHODS",
    "TPC",
    "VINC",
    "Attention",
    "Logistic",
    "MassMean",
    "Probe",
    "SelfTrained",
    "default_method",
]
