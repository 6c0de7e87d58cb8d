"""Parameters shared by the commands that fit a model."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tellwhy import probing
from tellwhy.cli.flags import (
    flat,
)
from tellwhy.workflows.options import Columns

Out = Annotated[Path, Parameter(help="The run folder to write.")]


Model = Annotated[str, Parameter(help="The language model: a Hugging Face name or a folder.")]


Keep = Annotated[float, Parameter(help="The share of words to highlight, over the whole corpus.")]


Encoder = Annotated[
    str | None,
    Parameter(
        help="The highlighter's: gru, or a Hugging Face name or folder. By default e5-small-v2."
    ),
]


ProbeName = Annotated[str, Parameter(choices=list(probing.METHODS), help="The kind of probe.")]


Stock = Annotated[
    str | None,
    Parameter(choices=list(probing.STOCK), help="Ready-made templates, in place of --template."),
]


ColumnFlags = Annotated[Columns | None, flat("Columns", 1)]


ExtractionFlags = Annotated[probing.Extraction | None, flat("Reading the language model", 5)]
