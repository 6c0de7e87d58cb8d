"""Packages that only some users need, which `pyproject.toml` lists as extras."""

from importlib.util import find_spec

from tellwhy.core.errors import require


def is_installed(module: str) -> bool:
    # A user's directory, such as datasets/, is found too, but has no origin.
    return getattr(find_spec(module), "origin", None) is not None


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuses `purpose` unless the modules are installed: by default, the one of that name."""
    missing = [module for module in modules or [extra] if not is_installed(module)]
    require(
        not missing,
        f"{purpose} needs {' and '.join(missing)}. Install the extra with: "
        f'pip install "tellwhy[{extra}]"',
    )
