"""Parameters shared by the commands that load a run. They do not import PyTorch."""

from typing import Annotated

from cyclopts import Parameter

from tellwhy.cli.flags import (
    flat,
)
from tellwhy.inference.config import Serving

ServingFlags = Annotated[Serving | None, flat("The base model", 1)]


Query = Annotated[
    str | None, Parameter(help="The column of the queries, if it has another name now.")
]
