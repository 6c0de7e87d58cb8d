"""From a run directory or an exported model to its `Predictor`."""

from collections.abc import Callable

from tellwhy.core.errors import require
from tellwhy.inference import ask, highlight, probe
from tellwhy.inference.config import Serving
from tellwhy.inference.predictor import Predictor
from tellwhy.io.runs import Run

LOADERS: dict[str, Callable[[Run, Serving, bool], Predictor]] = {
    "ask": ask.load_predictor,
    "highlight": highlight.load_predictor,
    "probe": probe.load_predictor,
}
"""By the kind of run."""


def load_predictor(run: Run, serving: Serving | None = None, cache: bool = False) -> Predictor:
    """With `cache`, hidden states and teacher scores are kept on disk."""
    serving = serving or Serving()
    require(
        run.kind in LOADERS,
        f"{run.directory} is a run of {run.kind}, and holds no model."
        + " Give one of its cells." * (run.kind == "sweep"),
    )
    require(
        not run.exported or serving in (Serving(), Serving(device="cpu")),
        f"{run.directory} holds its base model, and runs on the CPU. Leave out --model, --device, "
        "--device-map and --trust-remote-code.",
    )
    return LOADERS[run.kind](run, serving, cache)
