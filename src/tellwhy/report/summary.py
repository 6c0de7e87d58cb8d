"""A run's results.json as typed results, and those as what is said of them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tellwhy.asking import results as asking
from tellwhy.asking.discovery.results import DiscoverResults
from tellwhy.io.typed import from_json
from tellwhy.report import results
from tellwhy.report.kinds import ask, direction, discover, highlight, probe, sweep
from tellwhy.report.parts import Summary

Stored = Mapping[str, Any]

_KINDS: dict[str, tuple[Callable[[Stored], Any], Callable[[Any], Summary]]] = {
    "ask": (asking.typed, ask.build_summary),
    "discover": (partial(from_json, DiscoverResults), discover.build_summary),
    "probe": (partial(from_json, results.ProbeResults), probe.build_summary),
    "highlight": (partial(from_json, results.HighlightResults), highlight.build_summary),
    "sweep": (partial(from_json, results.SweepResults), sweep.build_summary),
    "steer": (partial(from_json, results.SteerResults), direction.build_steer_summary),
    "tokens": (partial(from_json, results.TokensResults), direction.build_tokens_summary),
}


def parse_results(kind: str, stored: Stored) -> Any:
    return _KINDS[kind][0](stored)


def summarize(kind: str, stored: Stored) -> Summary:
    return _KINDS[kind][1](parse_results(kind, stored))
