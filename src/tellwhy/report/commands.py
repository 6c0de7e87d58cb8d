"""The commands that the page of `ask` suggests, complete and quoted for a shell."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from tellwhy.asking.results import AskResults, TagsResults, by_tag
from tellwhy.report.parts import is_yes_or_no

_READ_OPTIONS = ("encoding", "delimiter", "header_row", "sheet", "split", "subset")
_MAX_DESCRIPTIONS = 3


@dataclass(frozen=True)
class Commands:
    serve: str
    learn_corrections: str
    write_audit: str
    learn_audit: str
    ask_again: str
    """With the flags that the run's next step names. Empty if that step is not to ask again."""


def build_commands(
    directory: Path, results: AskResults | TagsResults, settings: Mapping[str, Any], next_step: str
) -> Commands:
    run = quote_path(directory)
    learned, audited, repeated = (
        quote_path(find_free_sibling(directory, suffix))
        for suffix in ("learned", "audited", "again")
    )
    ask_again = ""
    if re.search(
        r"reword|ask (again|something)|--(describe|force|limit|llm|from-run)", next_step.lower()
    ):
        data = settings.get("data") or directory / (results.answers_file or "answers.csv")
        arguments = " ".join(map(_quote, _list_ask_arguments(results, settings, next_step)))
        ask_again = f"tellwhy ask {quote_path(Path(data))} {arguments} --out {repeated}"
    return Commands(
        serve=f"tellwhy review {run} --serve",
        learn_corrections=f"tellwhy learn {run} corrections.csv --out {learned}",
        write_audit=f"tellwhy review {run} --audit --out {audited}.xlsx",
        learn_audit=f"tellwhy learn {run} {audited}.xlsx --out {audited}",
        ask_again=ask_again,
    )


def name_sibling(directory: Path, suffix: str, number: int) -> Path:
    """DIRECTORY-SUFFIX for the number 1, then DIRECTORY-SUFFIX-2 and so on."""
    directory = directory.resolve() if directory.name in ("", "..") else directory
    stem = re.sub(rf"-{suffix}(-\d+)?$", "", directory.name)
    return directory.with_name(f"{stem}-{suffix}" + f"-{number}" * (number > 1))


def find_free_sibling(directory: Path, suffix: str) -> Path:
    siblings = (name_sibling(directory, suffix, number) for number in count(1))
    return next(path for path in siblings if not path.exists() and path != directory)


def _list_ask_arguments(
    results: AskResults | TagsResults, settings: Mapping[str, Any], next_step: str
) -> list[str]:
    questions = by_tag(results)
    first = next(iter(questions.values()))
    names = [str(name) for name in (first.answers if None in questions else questions)]
    arguments = ["--question", results.question]
    if settings.get("codebook_content"):  # after --from-run, its path is not recorded
        arguments = ["--codebook", settings.get("codebook") or "codebook.toml"]
    elif None not in questions:
        arguments += ["--tags", *names]
    elif not is_yes_or_no(names):
        arguments += ["--answers", *names]
    if (text := settings.get("text") or "text") not in ("text", ["text"]):
        arguments += ["--text", *([text] if isinstance(text, str) else text)]
    options = {name: (settings.get("reading") or {}).get(name) for name in _READ_OPTIONS}
    options = (options if settings.get("data") else {}) | {"by": settings.get("by")}
    for name, value in options.items():
        if value not in (None, "utf-8"):
            arguments.append(f"--{name.replace('_', '-')}={value}")
    if "--describe" in next_step and not settings.get("codebook_content"):
        described = ["yes"] if is_yes_or_no(names) else names[:_MAX_DESCRIPTIONS]
        arguments += ["--describe", *(f"{name}=WHAT IT MEANS" for name in described)]
    if "--limit" in next_step:
        arguments += ["--limit", str(2 * max(first.rows_read, 1))]
    if llm := results.llm:
        arguments += ["--llm", llm.model, "--llm-url", llm.url, "--llm-api", llm.api]
        if "--llm-budget" in next_step:
            arguments += ["--llm-budget", str(2 * (llm.request_count + llm.cached_count))]
    return arguments + ["--force"] * ("--force" in next_step)


def _quote(argument: str) -> str:
    return subprocess.list2cmdline([argument]) if os.name == "nt" else shlex.quote(argument)


def quote_path(path: Path) -> str:
    """A shared page does not show the name of the user's home directory."""
    if os.name != "nt" and path.is_relative_to(Path.home()):
        return f"~/{_quote(str(path.relative_to(Path.home())))}"
    return _quote(f"./{path}" if str(path).startswith("-") and str(path) != "-" else str(path))
