"""A run of `highlight`."""

from collections.abc import Iterator
from dataclasses import replace

from tellwhy.asking.numerals import counted, percent
from tellwhy.report.parts import COLOUR_COUNT, Figure, Line, ListedQuestion, Listing, Plot, Summary
from tellwhy.report.results import HighlightResults
from tellwhy.report.tables import Table, build_score_table, format_cell, select_scores

_TERMS = {"kept": "The share of words kept", "loss": "The total loss"}


def build_summary(results: HighlightResults) -> Summary:
    return Summary(
        title=f"Highlighting with {results.method} on {_get_encoder_name(results)}",
        scope=_describe_scope(results),
        warnings=[
            f"With seed {seed.seed}, {warning}."
            for seed in results.seeds
            for warning in seed.diagnostics.warnings
        ],
        figures=list(_build_figures(results)),
        tables=_build_tables(results) if results.data else [],
        listing=Listing(
            questions=[ListedQuestion(results.classes)], noun=f"{results.scored_on} row"
        ),
        method_notes=_build_method_notes(results),
        method_charts=build_loss_plots(results),
    )


def _describe_scope(results: HighlightResults) -> str:
    if not results.data:
        return ""
    trained = counted(results.data.used - results.data.validation, "row")
    return f"trained on {trained}, scored on {results.scores.rows:,} {results.scored_on} rows"


def _get_encoder_name(results: HighlightResults) -> str:
    return (results.base_model and results.base_model.name) or "a GRU"


def _build_method_notes(results: HighlightResults) -> list[str]:
    notes = [
        f"The highlighter is {results.method} on {_get_encoder_name(results)}. "
        f"Its target is to keep {percent(results.keep, 0)} of the words."
    ]
    if data := results.data:
        notes.append(
            f"Of the {data.rows:,} rows that it read, it was trained on "
            f"{data.used - data.validation:,}, and {data.validation:,} were for validation."
        )
        blank = data.without_text + data.test_without_text
        notes += [f"{blank:,} blank rows are left out."] * bool(blank)
    if shape := results.diagnostics.shape:
        notes.append(
            f"The highlight's size and position alone give {shape.balanced_accuracy:.2f} "
            f"balanced accuracy, where chance is {shape.chance:.2f}."
        )
    return notes


def _build_figures(results: HighlightResults) -> Iterator[Figure]:
    has_several_seeds, best = len(results.seeds) > 1, results.scores
    scores = results.mean if has_several_seeds else best
    mean_note = f", mean of {len(results.seeds)} seeds" * has_several_seeds
    if scores.accuracy is not None:
        context = f"from the highlight alone, on {counted(best.rows, f'{results.scored_on} row')}"
        yield Figure("Accuracy", format_cell(scores.accuracy), context + mean_note)
    if scores.highlight_f1 is not None:
        context = f"against the gold spans of {counted(best.annotated_rows, 'row')}{mean_note}"
        chance = f"; random words get {format_cell(scores.random_words_f1)}"
        yield Figure("Highlight F1", format_cell(scores.highlight_f1), context + chance)
    if scores.kept is not None:
        context = f"of the {results.scored_on} rows' words{mean_note}"
        yield Figure(
            "Kept", percent(scores.kept), f"{context}; the target is {percent(results.keep, 0)}"
        )


def _build_tables(results: HighlightResults) -> list[Table]:
    title = f"On {results.scores.rows:,} {results.scored_on} rows, from the highlight alone"
    erased_count = results.scores.erased_rows or results.scores.rows
    notes = [
        f"Sufficiency and comprehensiveness are of {erased_count:,} of these rows, drawn at random."
    ]
    notes *= erased_count < results.scores.rows
    if len(results.seeds) == 1:
        return [replace(build_score_table(title, results.scores), notes=notes)]
    seed_records = (
        {"Seed": s.seed, **select_scores(s.scores, "accuracy", "macro_f1", "highlight_f1", "kept")}
        for s in results.seeds
    )
    best_seed_note = (
        f"Seed {results.best_seed} was the best on validation, so it serves predict and the rows."
    )
    mean = build_score_table(
        f"{title}: mean of {len(results.seeds)} seeds", results.mean, results.spread
    )
    return [
        replace(mean, notes=notes),
        Table.from_records("Each seed", seed_records, [best_seed_note]),
    ]


def build_loss_plots(results: HighlightResults) -> list[Plot]:
    """One for each term of the loss."""
    terms = (term for seed in results.seeds for epoch in seed.history for term in epoch.train)
    return [_build_loss_plot(results, term) for term in dict.fromkeys(terms)]


def _build_loss_plot(results: HighlightResults, term: str) -> Plot:
    stages = dict.fromkeys(epoch.stage for seed in results.seeds for epoch in seed.history)
    lines = []
    for index, seed in enumerate(results.seeds):
        epochs, colour = range(1, len(seed.history) + 1), index % COLOUR_COUNT
        for stage in stages:  # each has its own loss, so no line joins them
            train = [e.train.get(term) if e.stage == stage else None for e in seed.history]
            validation = [
                e.validation.get(term) if e.stage == stage else None for e in seed.history
            ]
            lines.append(Line(f"seed {seed.seed}", train, epochs, colour))
            lines.append(Line(f"seed {seed.seed}, validation", validation, epochs, colour, dash=1))
    lines += [Line("target", [results.keep], dash=3)] * (term == "kept")
    title = _TERMS.get(term, f"The {term.replace('_', ' ')} loss")
    return Plot(title, f"Epoch ({', then '.join(stages)})", "", lines)
