"""The `cache` command."""

from cyclopts import App

from tellwhy.cli.printing import show, show_table
from tellwhy.core.files import cache_home
from tellwhy.io.cache import clear_cache, list_cache
from tellwhy.report.tables import Table

cache = App(name="cache", help="List or clear the hidden states that are kept on disk.")


@cache.default
@cache.command(name="list")
def list_entries() -> None:
    """Show each entry, the newest first."""
    entries = list_cache()
    records = (
        {
            "Key": each["key"][:8],
            "MB": f"{each['bytes'] / 1e6:,.1f}",
            "Model": each["model"],
            "Rows": each["rows"],
            "Template": " ".join(str(each["template"] or "").split())[:50],
        }
        for each in entries
    )
    show_table(Table.from_records(f"{len(entries)} entries in {cache_home()}", records))


@cache.command
def clear(*keys: str) -> None:
    """Remove the entries with these keys, or all of them. Saved runs do not need them."""
    removed = clear_cache(keys)
    show(f"Removed {len(removed)} entries, {sum(each['bytes'] for each in removed) / 1e6:,.1f} MB.")
