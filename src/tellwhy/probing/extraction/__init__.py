"""From statements to hidden states."""

from tellwhy.probing.extraction.job import extract
from tellwhy.probing.extraction.language_model import DEFAULT_MODEL, LanguageModel, Model
from tellwhy.probing.extraction.options import Extraction

__all__ = ["DEFAULT_MODEL", "Extraction", "LanguageModel", "Model", "extract"]
