"""A run of `discover`."""

from tellwhy.asking.discovery.results import Difference, DiscoverResults
from tellwhy.asking.numerals import counted, percent
from tellwhy.report.parts import Bar, Breakdown, ListedQuestion, Listing, Shares, Summary
from tellwhy.report.tables import Table

_MAX_GROUPS, _COMPARED_THEMES, _MAX_DIFFERENCES = 200, 4, 20


def build_summary(results: DiscoverResults) -> Summary:
    total, titles = results.rows_with_text, [theme.title for theme in results.themes]
    bars = [
        Bar(theme.title, theme.rows / total, theme.rows, 0, (0, index))
        for index, theme in enumerate(results.themes)
    ]
    scope = counted(results.rows, "row")
    if total < results.rows:
        scope += f", of which {results.rows - total:,} have no text that the models can read"
    return Summary(
        title=results.question or "What are these texts about?",
        scope=scope,
        headline=_write_headline(results),
        shares=Shares(_describe_counts(results), bars) if bars else None,
        themes=results.themes,
        tables=[_build_difference_table(results)],
        breakdown=_build_breakdown(results),
        listing=Listing(questions=[ListedQuestion(titles)], total_row_count=results.rows),
        method_notes=_describe_method(results),
    )


def build_theme_table(results: DiscoverResults) -> Table:
    records = (
        {
            "Theme": theme.title,
            "Rows": f"{theme.rows:,}",
            "Share": percent(theme.rows / results.rows_with_text),
            "For example": theme.quotes[0].evidence,
        }
        for theme in results.themes
    )
    return Table.from_records("Themes", records, [_describe_counts(results)])


def _write_headline(results: DiscoverResults) -> str:
    if not results.relevant_rows:
        return "No passage bears on the question. Reword it, or leave out --question."
    if not results.themes:
        return "No theme was found: too few rows say the same thing."
    largest = results.themes[0]
    return (
        f"{counted(len(results.themes), 'theme')}. The largest is “{largest.title}”, in "
        f"{largest.rows:,} of {counted(results.rows_with_text, 'row')}."
    )


def _describe_counts(results: DiscoverResults) -> str:
    relevant = f"{results.relevant_rows:,} bear on the question, and " * bool(results.question)
    return (
        f"Of {counted(results.rows_with_text, 'row')}, {relevant}{results.grouped_rows:,} have a "
        "theme. A row counts in each of its themes. No person has checked these counts."
    )


def _describe_method(results: DiscoverResults) -> list[str]:
    models = results.models
    notes = [f"The texts were split into passages, which {models['embedding']} grouped by meaning."]
    if results.statement:
        notes.append(f"A passage bears on the question if it implies: “{results.statement}”")
    if "llm" in models:
        return [*notes, f"{models['llm']} wrote the titles and definitions."]
    return [*notes, f"The titles come from the texts, and {models['entailment']} checked them."]


def _name_grouping(results: DiscoverResults) -> str:
    assert results.by
    return "month" if results.by.monthly else results.by.column


def _describe_difference(difference: Difference) -> tuple[str, str, str]:
    share, other_share = percent(difference.share), percent(difference.other_share)
    if difference.group is not None:
        return f"Commoner in {difference.group}", share, f"{other_share} elsewhere"
    trend = "Growing" if difference.share > difference.other_share else "Shrinking"
    return trend, f"{share} in the later months", f"{other_share} in the earlier"


def _build_difference_table(results: DiscoverResults) -> Table:
    if not (results.by and results.themes):
        return Table("", [], [])
    title = f"What differs by {_name_grouping(results)}"
    if not results.differences:
        return Table(title, ["Theme"], [["None differs by more than chance explains."]])
    listed = results.differences[:_MAX_DIFFERENCES]
    notes = ["These are larger than chance explains, allowing for the number of comparisons."]
    if len(listed) < len(results.differences):
        notes.append(f"results.json has all {len(results.differences):,}.")
    rows = [[difference.theme, *_describe_difference(difference)] for difference in listed]
    return Table(title, ["Theme", "Difference", "Share of rows", "Against"], rows, notes)


def _build_breakdown(results: DiscoverResults) -> Breakdown | None:
    if not (results.by and results.themes):
        return None
    titles = [theme.title for theme in results.themes]
    differing = [difference.theme for difference in results.differences]
    indices = list(map(titles.index, dict.fromkeys(differing + titles)))[:_COMPARED_THEMES]
    groups = [
        (
            group.name,
            group.rows,
            [
                Bar(titles[index], group.shares[index], group.counts[index], colour, (0, index))
                for colour, index in enumerate(indices)
            ],
        )
        for group in results.by.groups[:_MAX_GROUPS]
    ]
    note = (
        "The themes that differ most, and then the largest, as a share of each group's rows. "
        "results.json has every theme in every group."
    )
    return Breakdown(_name_grouping(results), note, groups)
