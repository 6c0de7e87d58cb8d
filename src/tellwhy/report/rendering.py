"""The templates and scripts in assets/, which the report and the review page share."""

import html
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from tellwhy.asking.numerals import counted, percent
from tellwhy.report import downloads, parts

if TYPE_CHECKING:
    import jinja2

_COMMAND = re.compile(r"tellwhy \w+( --\w+)?|--\w+")


def render_template(name: str, **context: Any) -> str:
    return get_environment().get_template(name).render(**context)


def bundle_scripts(names: Sequence[str]) -> str:
    """One script of the modules, given in import order: a local file cannot import."""
    directory = files("tellwhy.report") / "assets" / "script"
    modules = "".join((directory / f"{name}.js").read_text("utf-8") for name in names)
    return re.sub(r"^import .*\n", "", modules, flags=re.MULTILINE)


@cache
def get_environment() -> jinja2.Environment:
    import jinja2  # the terminal's tables do not need it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tellwhy.report", "assets"),
        autoescape=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"percent": percent, "counted": counted, "n": "{:,}".format}
    environment.globals |= {
        "import_charts": _import_charts,
        "downloads": downloads,
        "parts": parts,
        "mark_commands": _mark_commands,
    }
    return environment


def _import_charts() -> Any:
    from tellwhy.report import charts  # matplotlib takes most of a second to import

    return charts


def _mark_commands(text: str) -> str:
    """Escapes `text`, and wraps its commands and flags in <code>."""
    return _COMMAND.sub(r"<code>\g<0></code>", html.escape(text))
