"""`tellwhy export`: a run's model as a directory to hand on, with none of the user's texts."""

from dataclasses import replace
from pathlib import Path

from tellwhy.core.errors import require
from tellwhy.core.extras import require_extra
from tellwhy.exporting.card import model_card, public_results
from tellwhy.highlighting import Sieve
from tellwhy.inference.config import Serving
from tellwhy.inference.loading import load_predictor
from tellwhy.io.runs import CARD, MANIFEST, Run, open_run_writer

_COLUMNS = ("text", "label", "spans", "query")


def export(
    run: str | Path, out: str | Path, *, overwrite: bool = False, serving: Serving | None = None
) -> Path:
    """Writes a directory that `load`, `predict` and `evaluate` serve without PyTorch."""
    require_extra("onnx", "Exporting a model", "onnx", "onnxruntime", "onnxscript")
    from tellwhy.exporting.writing import Writer

    opened, out = Run.open(run), Path(out).expanduser()
    _require_exportable(opened)
    _require_free(out)
    with open_run_writer(out, overwrite) as run_writer:
        model = load_predictor(opened, replace(serving or Serving(), device="cpu")).model
        writer = Writer(run_writer.staging)
        if opened.kind == "highlight":
            writer.add_highlighter(model)
        else:
            writer.add_students(model if isinstance(model, dict) else {None: model})
        (run_writer.staging / CARD).write_text(model_card(opened), encoding="utf-8")
        settings = {name: opened.manifest["settings"].get(name) for name in _COLUMNS}
        results = public_results(opened)
        run_writer.finish(
            opened.kind, writer.parts, results, settings=settings | {"exported": True}
        )
    return out


def _require_exportable(run: Run) -> None:
    parts = run.manifest["parts"]
    require(
        run.kind in ("highlight", "ask"),
        f"{run.directory} is a run of {run.kind}. Export a run of highlight, ask or learn.",
    )
    require(
        not any("panel" in part["learned"] for part in parts.values()),
        f"The file of {run.directory} was too small to train a model on, so its large readers give "
        "the answers, and there is nothing to export. Repeat ask with more rows.",
    )
    require(
        all(
            Sieve.__name__ in part["settings"]["type"]
            for role, part in parts.items()
            if role.startswith("highlighter")
        )
        and run.manifest["format"] > 1,
        f"Only the default method, sieve, can be exported, and {run.directory} has another. Repeat "
        "the run with the default.",
    )


def _require_free(out: Path) -> None:
    """Even with `overwrite`, an export replaces nothing but another one."""
    if (out / MANIFEST).exists():
        free = Run.unverified(out).exported
    else:
        free = not out.is_dir() or not any(out.glob("[!.]*"))
    require(free, f"{out} holds other files than an exported model. Choose another --out.")
