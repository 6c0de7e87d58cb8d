"""What a language model believes, read from its hidden states."""

from tellwhy.probing.activations import Activations
from tellwhy.probing.extraction import DEFAULT_MODEL, Extraction, LanguageModel, Model, extract
from tellwhy.probing.interventions import steering
from tellwhy.probing.layer_choice import LayerRule
from tellwhy.probing.monitoring import MonitorScores, monitor
from tellwhy.probing.probes import (
    BSS,
    CCS,
    DRC,
    LDA,
    METHODS,
    TPC,
    VINC,
    Attention,
    Logistic,
    MassMean,
    Probe,
    SelfTrained,
    default_method,
)
from tellwhy.probing.probes.layer import Readout
from tellwhy.probing.prompts import Pairs, Prompt
from tellwhy.probing.reader import ProbeReader
from tellwhy.probing.sign import SignRule
from tellwhy.probing.stock import STOCK, choose_prompt, question_prompt, stock_prompt
from tellwhy.probing.threshold import ThresholdRule
from tellwhy.probing.transcripts import Transcripts
from tellwhy.probing.verdict import Verdict, judge

__all__ = [
    "BSS",
    "CCS",
    "DEFAULT_MODEL",
    "DRC",
    "LDA",
    "METHODS",
    "STOCK",
    "TPC",
    "VINC",
    "Activations",
    "Attention",
    "Extraction",
    "LanguageModel",
    "LayerRule",
    "Logistic",
    "MassMean",
    "Model",
    "MonitorScores",
    "Pairs",
    "Probe",
    "ProbeReader",
    "Prompt",
    "Readout",
    "SelfTrained",
    "SignRule",
    "ThresholdRule",
    "Transcripts",
    "Verdict",
    "choose_prompt",
    "default_method",
    "extract",
    "judge",
    "monitor",
    "question_prompt",
    "steering",
    "stock_prompt",
]
