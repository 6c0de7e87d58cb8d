"""How a run of `ask` got its answers: what the terminal prints, and the page folds away."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tellwhy.asking.results import LLM, PERSON, AskResults
from tellwhy.io.typed import from_json
from tellwhy.report.kinds import highlight, probe
from tellwhy.report.parts import Plot
from tellwhy.report.results import HighlightResults, ProbeResults, Scores
from tellwhy.report.tables import Table, build_count_table, select_scores

_AGREEMENT = {
    "with_probe": "The small model gives the readers' answer to a new row",
    "probe_from_highlight": "The lead reader gives the answer from the highlight alone",
}


def get_label_scores(results: AskResults) -> Scores | None:
    """The first of the scores is that of every row."""
    return next((from_json(Scores, stored) for stored in results.scores.values() if stored), None)


def build_method_notes(questions: Mapping[str | None, AskResults]) -> list[str]:
    notes = [prefix_tag(tag, _describe_sources(results)) for tag, results in questions.items()]
    return notes + list_balance_notes(questions)


def list_balance_notes(questions: Mapping[str | None, AskResults]) -> list[str]:
    """How --from-run corrected the shares. Later labels change them again."""
    return [
        prefix_tag(tag, check.reason)
        for tag, results in questions.items()
        for check in results.checks
        if check.name == "balance" and results.labelled == results.label_sources.get("imported", 0)
    ]


def build_tables(questions: Mapping[str | None, AskResults]) -> list[Table]:
    pairs = ((tag, table) for tag, results in questions.items() for table in _build_tables(results))
    return [replace(table, title=prefix_tag(tag, table.title)) for tag, table in pairs]


def build_charts(questions: Mapping[str | None, AskResults]) -> list[Plot]:
    pairs = ((tag, plot) for tag, results in questions.items() for plot in _build_charts(results))
    return [replace(plot, title=prefix_tag(tag, plot.title)) for tag, plot in pairs]


def prefix_tag(tag: str | None, text: str) -> str:
    return text if tag is None else f"{tag}: {text}"


def _describe_sources(results: AskResults) -> str:
    clauses = [
        f"{'a' if source == PERSON else 'the'} {source.replace(LLM, 'LLM')} answered {rows:,}"
        for source, rows in results.answered_by.items()
    ]
    clauses += [f"{results.blank:,} had no text"] * bool(results.blank)
    clauses += [f"{results.non_answers:,} said only “n/a” or the like"] * bool(results.non_answers)
    clauses += [f"{results.refused:,} could not be read"] * bool(results.refused)
    sentence = f"Of {results.rows:,} rows, {', '.join(clauses)}."
    if sources := [f"{count:,} {name}" for name, count in results.label_sources.items() if count]:
        sentence += f" The labelled texts: {', '.join(sources)}."
    return sentence if results.answered_by else "No row is answered."


def _build_tables(results: AskResults) -> Iterator[Table]:
    if results.answered_by:
        counts = dict(zip(results.answers, results.counts, strict=False))
        table = build_count_table(counts | {None: results.rows - sum(results.counts)})
        yield replace(table, notes=[*table.notes, "These are counts. The true shares may differ."])
    scores = {name: from_json(Scores, entry) for name, entry in results.scores.items() if entry}
    yield Table.from_records(
        "Against the file's labels, which only score",
        (
            {
                "Of": name,
                "Rows": entry.rows,
                **select_scores(entry, "accuracy", "interval", "macro_f1"),
            }
            for name, entry in scores.items()
        ),
    )
    yield Table.from_records(
        "The readers",
        (
            {
                "Reader": r.name,
                "Model": r.model,
                "Weight": r.weight,
                "Gives the answer": r.agreement,
            }
            for r in results.readers
        ),
    )
    agreement = {
        _AGREEMENT[name]: from_json(Scores, entry) for name, entry in results.agreement.items()
    }
    yield Table.from_records(
        "Agreement",
        (
            {"How often": name, "Share": a.accuracy, "95% interval": a.interval, "Rows": a.rows}
            for name, a in agreement.items()
        ),
    )
    if results.probe:
        yield probe.build_stress_table(from_json(ProbeResults, results.probe))


def _build_charts(results: AskResults) -> Iterator[Plot]:
    if results.probe:
        probed = from_json(ProbeResults, results.probe)
        yield from (*probe.build_plots(probed), probe.build_loss_plot(probed))
    if results.highlighter:
        yield from highlight.build_loss_plots(from_json(HighlightResults, results.highlighter))
