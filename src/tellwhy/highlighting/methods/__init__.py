"""One file for each method."""

from tellwhy.highlighting.methods.dar import DAR
from tellwhy.highlighting.methods.dr import DR
from tellwhy.highlighting.methods.fr import FR
from tellwhy.highlighting.methods.grat import GRAT
from tellwhy.highlighting.methods.mcd import MCD
from tellwhy.highlighting.methods.mgr import MGR
from tellwhy.highlighting.methods.mrd import MRD
from tellwhy.highlighting.methods.phased import Phased
from tellwhy.highlighting.methods.rnp import RNP
from tellwhy.highlighting.rationalizer import Rationalizer
from tellwhy.highlighting.sieve.method import Sieve

METHODS: dict[str, type[Rationalizer]] = {
    method.name: method for method in (Sieve, MCD, RNP, FR, MRD, DR, MGR, DAR, GRAT)
}

__all__ = ["DAR", "DR", "FR", "GRAT", "MCD", "METHODS", "MGR", "MRD", "RNP", "Phased", "Sieve"]
