"""`tellwhy tokens`: a probe's score for every token of some texts."""

from collections.abc import Iterable
from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tellwhy.core.errors import require
from tellwhy.inference.config import Serving
from tellwhy.io.runs import Run, open_run_writer
from tellwhy.io.tables import as_texts
from tellwhy.probing import LanguageModel, Model, Probe, steering
from tellwhy.probing.reader import open_model, restore_extraction
from tellwhy.probing.token_scores import TokenScorer
from tellwhy.report import write_report
from tellwhy.report.token_colours import TokenScores
from tellwhy.workflows.steer import load_run_probe


def tokens(
    run: str | Path | Probe,
    texts: str | Iterable[str],
    *,
    generate: int | None = None,
    strength: float = 0.0,
    model: Model | None = None,
    layer: int | None = None,
    out: str | Path | None = None,
    serving: Serving | None = None,
    overwrite: bool = False,
) -> TokenScores | list[TokenScores]:
    """For one text or each of several, with `generate` more tokens that the model writes.

    `strength` steers what it writes. A probe fitted on arrays needs `model`, and if they held one
    layer, that `layer`. With `out`, the scores are saved as a run with a report.
    """
    text_list, serving = (
        as_texts([texts] if isinstance(texts, str) else texts),
        serving or Serving(),
    )
    require(text_list, "Give at least one text.")
    require((generate or 0) >= 0, "--generate cannot be negative.")
    require(generate or not strength, "--strength steers what the model writes. Pass --generate.")
    opened = None if isinstance(run, Probe) else Run.open(run)
    probe: Any = run if opened is None else load_run_probe(opened)
    options = restore_extraction(probe, serving.get_extraction(cache=False))
    if model is None or isinstance(model, str | Path):
        source = open_model(probe, model or serving.model, options)
    else:
        source = LanguageModel.of(model, options)
    with ExitStack() as stack:
        inputs = opened.paths if opened else ()
        writer = out and stack.enter_context(open_run_writer(out, overwrite, inputs, write_report))
        scorer = TokenScorer(source, probe, options, layer)

        def steer() -> Any:
            network = source.loaded.model
            return steering(network, probe, strength, layer=layer) if strength else nullcontext()

        scores = [TokenScores(*text) for text in scorer.score_texts(text_list, generate, steer)]
        if writer:
            results = {
                "method": probe.name,
                "model": source.ref,
                "layer": scorer.layer,
                "colours": probe.classes_ if probe.is_single else ["false", "true"],
                "texts": list(map(asdict, scores)),
            }
            settings = {"run": opened and str(run), "generate": generate, "strength": strength}
            writer.finish("tokens", {}, results, settings=settings)
    return scores[0] if isinstance(texts, str) else scores
