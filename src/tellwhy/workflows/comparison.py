"""A sweep's cells over their seeds: means, spreads, and a paired test against the first method."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core.labels import normalize_label
from tellwhy.highlighting.words import overlapped, runs

Rows = dict[str, list[Any]]
"""The scored rows of a cell, as its run folder holds them."""

_LINES = {"random words": "random_words_f1", "every word": "every_word_f1"}


def over_seeds(
    cells: Sequence[dict[str, Any]], scores: Sequence[str], rows_of: Callable[[str], Rows]
) -> Iterator[dict[str, Any]]:
    """A line for each method of one model and dataset. `rows_of` opens a cell's folder."""
    methods: dict[str, list[dict[str, Any]]] = {cell["method"]: [] for cell in cells}
    for cell in cells:
        methods[cell["method"]] += [] if "error" in cell else [cell]
    about, first = {name: cells[0][name] for name in ("model", "data")}, cells[0]["method"]
    reference = {cell["seed"]: _tallies(rows_of(cell["folder"])) for cell in methods[first]}
    finished = {method: own for method, own in methods.items() if own}
    for method, own in finished.items():
        line = about | {"method": method, "seeds": len(own)}
        for name in scores:
            line |= _mean_and_spread(name, [cell.get(name) for cell in own])
        paired = [cell for cell in own if method != first and cell["seed"] in reference]
        pairs = [(_tallies(rows_of(cell["folder"])), reference[cell["seed"]]) for cell in paired]
        for name in ("accuracy", "highlight_f1"):
            found = paired_test([(ours[name], theirs[name]) for ours, theirs in pairs])
            line |= {f"{name}_{what}": value for what, value in found.items()}
        yield line
    for title, name in _LINES.items():
        values = [cell.get(name) for cell in next(iter(finished.values()), [])]
        if found := _mean_and_spread("highlight_f1", values):
            yield about | {"method": title} | found


def _mean_and_spread(name: str, values: list[float | None]) -> dict[str, float]:
    known = [value for value in values if value is not None]
    spread = {f"{name}_sd": float(np.std(known, ddof=1))} if len(known) > 1 else {}
    return {name: float(np.mean(known)), **spread} if known else {}


def _tallies(rows: Rows) -> dict[str, pd.DataFrame]:
    """Each score is a ratio of two sums over the texts. These are each text's two terms."""
    terms: dict[str, list[tuple[str, int, int]]] = {"accuracy": [], "highlight_f1": []}
    for row, text in enumerate(rows["text"]):
        label, answer = (
            normalize_label(rows["label"][row]),
            normalize_label(rows["prediction"][row]),
        )
        if label and answer:
            terms["accuracy"].append((text, int(label == answer), 1))
        if answer and "spans" in rows and rows["spans"][row]:
            kept, marked = (overlapped(runs(text), rows[n][row]) for n in ("highlight", "spans"))
            both = (kept & marked).sum()
            terms["highlight_f1"].append((text, 2 * both, kept.sum() + marked.sum()))
    tables = {
        n: pd.DataFrame(own, None, ["text", "top", "bottom"], object) for n, own in terms.items()
    }
    return {name: table.groupby("text").sum().astype(float) for name, table in tables.items()}


def paired_test(seeds: Sequence[tuple[pd.DataFrame, pd.DataFrame]]) -> dict[str, float]:
    """The mean difference in `sum(top) / sum(bottom)` on the texts that both sides have, and its p.

    A t test whose variance has two parts: that from the choice of texts, and whatever the seeds
    differ by beyond it. Without the second, enough rows would make a lucky seed significant.
    """
    from scipy import stats

    differences, influences = [], []
    for pair in seeds:
        sides = pair[0].align(pair[1], "inner", axis=0)
        if all(side["bottom"].sum() for side in sides):
            (ours, our_share), (theirs, their_share) = map(_ratio, sides)
            differences.append(ours - theirs)
            influences.append(our_share - their_share)
    if not differences:
        return {}
    shares = pd.concat(influences, axis=1).fillna(0).to_numpy()  # [text, seed]
    (texts, count), difference = shares.shape, float(np.mean(differences))
    if texts < 2:
        return {"difference": difference}
    by_texts, by_seeds = (shares.mean(1) ** 2).sum() * texts / (texts - 1), 0.0
    if count > 1:
        by_seeds = max(0, np.var(differences, ddof=1) - shares.var(1, ddof=1).sum()) / count
    if (variance := by_texts + by_seeds) < 1e-24:  # every text differs alike: a sign test
        return {"difference": difference, "p": 0.5 ** (texts - 1) if difference else 1.0}
    freedom = variance**2 / (by_texts**2 / (texts - 1) + by_seeds**2 / max(count - 1, 1))
    p = 2 * stats.t.sf(abs(difference) / variance**0.5, freedom)
    return {"difference": difference, "p": float(p)}


def _ratio(terms: pd.DataFrame) -> tuple[float, pd.Series]:
    """The score, and how far each text moves it."""
    value = terms["top"].sum() / terms["bottom"].sum()
    return value, (terms["top"] - value * terms["bottom"]) / terms["bottom"].sum()
