"""What an exported folder says of its run: results.json and the model card.

Each thing that is passed on is named here, so that a new part of the results cannot leak a text.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from tellwhy.asking.numerals import counted, percent
from tellwhy.asking.results import AskResults, TagsResults, by_tag, typed
from tellwhy.core.files import jsonable
from tellwhy.core.progress import plain
from tellwhy.io.runs import Run
from tellwhy.modeling.models import ModelRef
from tellwhy.report.findings import build_audit_table
from tellwhy.report.tables import Table, build_score_table

_OF_ASK = ("question", "answers", "verdict", "summary", "reasons", "rows", "rows_read")
_MEASURED = ("answered_by", "scores", "estimates", "labelled", "audited")
_OF_HIGHLIGHT = ("method", "keep", "classes", "scored_on", "scores")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&$~#]")


def public_name(model: str) -> str:
    """A model's name on the Hub, or only the last part of its folder's path."""
    return Path(model).name if Path(model).is_absolute() else model


def public_results(run: Run) -> dict[str, Any]:
    if run.kind != "ask":
        return {name: value for name, value in run.results.items() if name in _OF_HIGHLIGHT}

    def public(own: AskResults) -> AskResults:
        kept = {name: getattr(own, name) for name in (*_OF_ASK, *_MEASURED)}
        return AskResults(**kept, checks=[], counts=[], shares=[])

    if isinstance(results := typed(run.results), AskResults):
        return jsonable(public(results))
    tags = {tag: public(each) for tag, each in results.tags.items()}
    return jsonable(replace(results, tags=tags, answers_file=None, run_id=None, llm=None))


def model_card(run: Run) -> str:
    models, results = dict(_models(run)), public_results(run)
    inside = [ref for ref, use in models.items() if use.startswith("In")]
    metadata = ModelCardData(
        library_name="tellwhy",
        pipeline_tag="text-classification",
        tags=["onnx"],
        base_model=[ref.name for ref in inside if ref.name == public_name(ref.name)] or None,
    )
    records = (
        {
            "Model": public_name(ref.name),
            "Revision": ref.revision,
            "Licence": ref.licence() or "not found: ask its authors",
            "Use": use,
        }
        for ref, use in models.items()
    )
    queries = ', queries="Its query."' * bool(run.manifest["settings"].get("query"))
    model = 'tw.load("MODEL")' + "[TAG]" * ("tags" in results)
    blocks = [
        f"---\n{metadata.to_yaml()}\n---",
        *(_of_ask(typed(results)) if run.kind == "ask" else _of_highlight(results)),
        *_table(
            Table.from_records("Base models", records, ["Their licences apply to their weights."])
        ),
        "## Use",
        "Install `tellwhy[onnx]`. `MODEL` is this folder, or its name on the Hugging Face Hub.",
        "```sh\ntellwhy predict MODEL rows.csv --out answers.csv\n```",
        f'```python\nimport tellwhy as tw\n\n{model}.explain("A text."{queries})\n```',
        "This folder holds none of the texts that the model was fitted on.",
    ]
    return "\n\n".join(blocks) + "\n"


def _of_highlight(results: Mapping[str, Any]) -> Iterator[str]:
    yield "# A classifier that highlights its evidence"
    kept = percent(results["keep"], 0)
    yield f"It selects about {kept} of the words, and answers from those alone."
    yield f"Answers: {_listed(results['classes'])}."
    if scores := results.get("scores"):
        rows = counted(scores.get("rows", 0), f"{results['scored_on']} row")
        yield from _table(build_score_table(f"Scores on {rows}", scores))
    else:
        yield "It was saved without scores. `tellwhy evaluate` measures it on labelled rows."


def _of_ask(results: AskResults | TagsResults) -> Iterator[str]:
    questions = by_tag(results)
    yield f"# {_inert(results.question)}"
    yield "A small model answers this question about a text, and highlights the evidence."
    if None in questions:
        yield f"Answers: {_listed(questions[None].answers)}."
    else:
        answered = [tag for tag, own in questions.items() if own.answered_by]
        yield f"Tags, each answered no or yes: {_listed(answered)}."
    yield f"## Verdict: {results.verdict}"
    yield _inert(results.summary)
    yield "\n".join(f"- {_inert(reason)}" for reason in results.reasons)
    yield (
        f"The verdict and any scores are of the {counted(results.rows, 'row')} of the run. Larger "
        "models answered some or all of those, and taught this one, which may be less accurate."
    )
    yield from _table(build_audit_table(results))
    for tag, own in questions.items():
        for name, scores in own.scores.items():
            title = f"{f'{tag}: s' if tag else 'S'}cores against the file's labels ({name})"
            yield from _table(build_score_table(title, scores))


def _models(run: Run) -> Iterator[tuple[ModelRef, str]]:
    """The teachers come first, since a model that is in the folder too is listed as that."""
    parts = [part["learned"] for part in run.manifest["parts"].values()]
    for learned in parts:
        for reader in learned.get("readers", {}).values():
            if isinstance(model := reader.get("model"), dict) and {*model} == {"name", "revision"}:
                yield ModelRef(**model), "It taught this model, and is not in the folder"
    for learned in parts:
        if model := learned.get("embedding_model") or learned.get("lexicon", {}).get("base_model"):
            yield ModelRef(**model), "In the folder"


def _table(table: Table) -> Iterator[str]:
    if table.rows:
        lines = [table.header, ["---"] * len(table.header), *table.rows]
        yield f"## {_inert(table.title)}"
        yield "\n".join(f"| {' | '.join(map(_inert, line))} |" for line in lines)
        yield from map(_inert, table.notes)


def _listed(values: list[Any]) -> str:
    return ", ".join(map(_inert, values))


def _inert(value: Any) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(plain(value).plain.split()))
