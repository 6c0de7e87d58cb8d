"""The `probe` command."""

from dataclasses import fields, replace
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import tellwhy as tw
from tellwhy import probing
from tellwhy.cli import flags
from tellwhy.cli.flags import (
    Answers,
    Overwrite,
    ReadingFlags,
    Source,
    Switch,
    Templates,
    flat,
)
from tellwhy.cli.model_flags import (
    ColumnFlags,
    ExtractionFlags,
    Model,
    Out,
    Stock,
)
from tellwhy.cli.printing import show_run
from tellwhy.core.errors import require
from tellwhy.workflows.options import Columns, Study

if TYPE_CHECKING:
    type ProbeFlags = Any
else:
    ProbeFlags = flags.method_flags(probing.METHODS)


def probe(
    data: Source,
    /,
    *,
    out: Out,
    template: Templates = (),
    answers: Answers = (),
    stock: Stock = None,
    claim: str | None = None,
    single: Switch = False,
    messages: str | None = None,
    role: str | None = None,
    model: Model = probing.DEFAULT_MODEL,
    method: Annotated[str | None, Parameter(choices=list(probing.METHODS))] = None,
    preset: Annotated[str, Parameter(choices=["default", "notebook"])] = "default",
    limit: int | None = None,
    overwrite: Overwrite = False,
    columns: ColumnFlags = None,
    study: Annotated[Study | None, flat("The study", 2)] = None,
    settings: Annotated[ProbeFlags | None, flat("The probe", 3)] = None,
    extraction: ExtractionFlags = None,
    reading: ReadingFlags = None,
) -> None:
    """Find what a language model believes, from its hidden states.

    Args:
        claim: The column of a statement, if your template asks whether that is true.
        single: Your template is a single statement, with no answer to contrast.
        messages: A column of chat transcripts, in place of a template. Two --answers then name
            the benign class and the class to detect.
        role: The messages whose tokens are read: reply (the last assistant message), all, or a
            role such as user. By default reply, or all with --read last.
        method: The kind of probe. By default self-trained if the prompt suits it, and else ccs.
            For transcripts it is attention, or logistic with --read mean, max or last.
        preset: notebook fits and reads the states as the CCS authors' notebook does.
        limit: Draw this many rows.
    """
    prompt = probing.choose_prompt(template, answers, stock, claim, single, messages, role)
    extraction = extraction or probing.Extraction()
    default = probing.default_method(prompt, extraction)
    base = default if method in (None, default.name) else probing.METHODS[str(method)]()
    foreign_flags = set(flags.typed(settings)) - {field.name for field in fields(base)}
    if not method and prompt.contrast and (foreign_flags or preset == "notebook"):
        base = tw.CCS()  # for a flag such as --hidden
    if preset == "notebook":
        require(type(base) is tw.CCS, "--preset notebook is a recipe for ccs. Leave out --method.")
        base, extraction = tw.CCS.notebook(), extraction.as_notebook()
    results = tw.probe(
        data,
        prompt,
        out=out,
        model=model,
        method=replace(base, **flags.given(settings, type(base))),
        limit=limit,
        **vars(columns or Columns()),
        study=study,
        extraction=extraction,
        reading=reading,
        overwrite=overwrite,
    )
    show_run("probe", results, out)
