"""A run of `probe`."""

from collections.abc import Iterator, Mapping

from tellwhy.asking.numerals import counted, percent
from tellwhy.core.checks import DOUBTFUL, NOTHING_FOUND, RELIABLE
from tellwhy.report.parts import (
    COLOUR_COUNT,
    Bar,
    Figure,
    Line,
    ListedQuestion,
    Listing,
    Plot,
    Scatter,
    Shares,
    Summary,
    VerdictSummary,
    assign_colours,
)
from tellwhy.report.results import ProbeResults, Scores
from tellwhy.report.tables import Table, format_cell, select_scores

_BASELINES = ("zero-shot", "calibrated zero-shot", "random directions", "bag of words")
_READS = {"mean": "the mean state", "max": "the maximum state", "tokens": "every token"}
_ROLES = {
    None: "each statement alone",
    "all": "each transcript",
    "reply": "each transcript's reply",
}
_EXPLANATIONS = {
    RELIABLE: "As far as the checks can tell, the probe reads what the model believes.",
    DOUBTFUL: "The probe found a direction, but it may read something other than the question.",
    NOTHING_FOUND: "The probe found no direction that belongs to the question.",
}
_NEXT_STEP = {
    RELIABLE: "Read some rows, or label a few, before you depend on it.",
    DOUBTFUL: "Read the rows on which the model's own answer differs, and try a second --template.",
    NOTHING_FOUND: "Check that the prompt fits the texts, or try more rows or a larger --model.",
}


def build_summary(results: ProbeResults) -> Summary:
    data = results.data
    model = (results.model and results.model.name) or "hidden states"
    return Summary(
        title=f"Probing {model} with {results.method}",
        scope=f"fitted on {data.train:,} rows, with {data.held_out:,} held out" if data else "",
        verdict=_build_verdict_summary(results),
        figures=list(_build_figures(results)),
        shares=_build_shares(results),
        tables=[
            *_build_detection_tables(results),
            _build_score_table(results),
            build_stress_table(results),
        ],
        charts=[*build_plots(results), *_build_scatter_plots(results)],
        listing=Listing(
            questions=[ListedQuestion(results.answers, verdict=results.verdict)],
            noun="held-out row",
            alternative_source="The model's own answer",
        ),
        method_notes=_build_method_notes(results),
        method_charts=[build_loss_plot(results)],
    )


def _build_method_notes(results: ProbeResults) -> list[str]:
    model_clause = f" of {results.model.name}" if results.model else ""
    source = " and ".join(results.sign.source)
    sign = f"Its sign is from {source}." if source else "Nothing tells its sign."
    if results.sign.start:
        anchors = f"{results.sign.anchor_rows} generated rows with obvious answers"
        start = "the model's own answers" if results.sign.start == "outputs" else anchors
        sign = f"It started from {start}." + f" {sign}" * (source == "labels")
    if results.reads == "statements":
        text = _ROLES.get(results.role, f"each transcript's {results.role} messages")
        sign = f"It reads {_READS.get(results.read, 'the last token')} of {text}. {sign}"
    if rate := results.sign.false_positive_rate:
        sign += f" Its threshold flags {100 * rate:g}% of benign rows in cross-validation."
    notes = [f"The probe is {results.method}, at layer {results.layer}{model_clause}. {sign}"]
    if data := results.data:
        labels_used = counted(data.labels_used, "label") if data.labels_used else "no labels"
        notes.append(
            f"Of the {data.rows:,} rows that it read, it was fitted on {data.train:,} with "
            f"{labels_used}, and {data.held_out:,} were held out."
        )
        notes += [f"{data.without_text:,} blank rows are left out."] * bool(data.without_text)
        if data.shortened:
            notes.append(f"{data.shortened:,} passages were shortened to fit the model's window.")
        if results.shares:
            pairs = zip(results.answers, results.shares, strict=True)
            shares = ", ".join(f"{answer} {percent(share)}" for answer, share in pairs)
            notes.append(f"Its answers to the held-out rows: {shares}.")
    return notes


def _build_verdict_summary(results: ProbeResults) -> VerdictSummary | None:
    if not results.verdict:
        return None
    basis = "These checks use no labels, and no such check can prove a probe right."
    verdict = results.verdict
    return VerdictSummary(
        verdict, _EXPLANATIONS[verdict], results.checks, _NEXT_STEP[verdict], basis
    )


def _build_figures(results: ProbeResults) -> Iterator[Figure]:
    probe_scores = results.scores.get(results.method, Scores())
    if probe_scores.accuracy is not None:
        context = f"on {counted(probe_scores.rows, 'held-out row')} with a label"
        yield Figure(
            "Accuracy",
            format_cell(probe_scores.accuracy),
            f"{context}; 95% interval {format_cell(probe_scores.interval)}",
        )
    name = "calibrated zero-shot" if "calibrated zero-shot" in results.scores else "zero-shot"
    model = results.scores.get(name, Scores())
    if model.accuracy is not None:
        yield Figure(
            "The model's own accuracy", format_cell(model.accuracy), f"{name}, on the same rows"
        )
    elif model.agrees_with_probe is not None:
        agreement = percent(model.agrees_with_probe)
        yield Figure("Agrees with the model", agreement, f"of the held-out rows, against {name}")
    if probe_scores.auroc is not None:
        context, words = "of the probe, on the same rows", results.scores.get("bag of words")
        if words and probe_scores.auroc_interval:
            context += f"; a bag of words has {format_cell(words.auroc)}"
        yield Figure("AUROC", format_cell(probe_scores.auroc), context)
    yield Figure(
        "Layer", str(results.layer), f"chosen among {counted(len(results.layers), 'layer')}"
    )


def _build_shares(results: ProbeResults) -> Shares | None:
    if not (results.data and results.shares):
        return None
    row_count, pairs = results.data.held_out, zip(results.answers, results.shares, strict=True)
    bars = [
        Bar(
            str(answer),
            share,
            round(share * row_count),
            assign_colours(results.answers)[index],
            (0, index),
        )
        for index, (answer, share) in enumerate(pairs)
    ]
    return Shares(
        f"The probe's answers to the {row_count:,} held-out rows, not to the whole file.", bars
    )


def _build_detection_tables(results: ProbeResults) -> Iterator[Table]:
    if not (rate := results.scores.get(results.method, Scores()).target_fpr):
        return

    def format_score(scores: Scores, name: str) -> str:
        low, high = getattr(scores, f"{name}_interval")
        return f"{getattr(scores, name):.3f} ({low:.2f}-{high:.2f})"

    titles = {"auroc": "AUROC", "recall_at_fpr": f"Recall at {100 * rate:g}% FPR"}
    notes = ["FPR is the false-positive rate, and 95% intervals are in brackets."]
    if results.sign.false_positive_rate:
        titles |= {"recall": "Recall", "false_positive_rate": "FPR"}
        notes.append("The last two columns are at the threshold that was set on training rows.")
    records = (
        {"Method": method} | {title: format_score(scores, name) for name, title in titles.items()}
        for method, scores in results.scores.items()
        if scores.target_fpr
    )
    yield Table.from_records(f"Detecting {results.answers[1]!r} in held-out rows", records, notes)


def _build_score_table(results: ProbeResults) -> Table:
    probe_scores = results.scores.get(results.method, Scores())
    records = [
        {
            "Method": name,
            **select_scores(scores, "accuracy", "interval", "auroc", "calibration_error"),
            "Agrees with the probe": scores.agrees_with_probe
            if probe_scores.accuracy is None
            else None,
        }
        for name, scores in results.scores.items()
    ]
    notes = [f"{name} is left out: {reason}." for name, reason in results.left_out.items()]
    if probe_scores.paper_metric is not None:
        metric = probe_scores.paper_metric
        notes.insert(0, f"The paper's metric, in which the labels pick the sign, is {metric:.3f}.")
    row_count = probe_scores.rows or (results.data.held_out if results.data else 0)
    return Table.from_records(f"On {row_count:,} held-out rows", records, notes)


def build_stress_table(results: ProbeResults) -> Table:
    records = (
        {
            "Test": test.replace("_", " "),
            "Of": source,
            "Same answer": outcome[source]["same_answer"],
            "Accuracy before": outcome[source]["accuracy_before"],
            "Accuracy after": outcome[source]["accuracy_after"],
        }
        for test, outcome in results.stress.items()
        for source in ("probe", "zero-shot")
        if source in outcome
    )
    return Table.from_records("With a changed prompt", records)


def build_plots(results: ProbeResults) -> list[Plot]:
    return [*_build_accuracy_plots(results), *_build_histograms(results)]


def _build_accuracy_plots(results: ProbeResults) -> Iterator[Plot]:
    lines, layers = [], [entry.layer for entry in results.layers]
    for colour, name in enumerate(results.layers[0].scores):
        scores = [entry.scores[name] for entry in results.layers]
        band = [entry.interval or () for entry in scores] if name == results.method else []
        lines.append(Line(name, [entry.accuracy for entry in scores], layers, colour, band=band))
    if lines:
        lines += [
            Line(name, [results.scores[name].accuracy], dash=dash)
            for dash, name in enumerate(_BASELINES, 1)
            if name in results.scores
        ]
        yield Plot("Held-out accuracy by layer", "Layer", "Accuracy", lines, results.layer)


def build_loss_plot(results: ProbeResults) -> Plot:
    layers, losses = [n.layer for n in results.layers], [n.loss for n in results.layers]
    constant = Line("a constant probe", [results.constant_loss], dash=1)
    lines = [Line(results.method, losses, layers, 0), constant]
    return Plot("The probe's validation loss by layer", "Layer", "Loss", lines, results.layer)


def _build_histograms(results: ProbeResults) -> Iterator[Plot]:
    if spread := results.spread:
        subject = str(results.answers[1])[:30] if len(results.answers) == 2 else "the chosen answer"
        bars = [Line(None, spread.counts, spread.edges, 0)]
        title = "The spread of the probe's scores"
        yield Plot(title, f"Probability of {subject}", "Held-out rows", bars)


def _build_scatter_plots(results: ProbeResults) -> Iterator[Scatter]:
    if results.components:
        first, second = (percent(share, 0) for share in results.components.variance)
        yield Scatter(
            f"The held-out states at layer {results.layer}",
            f"First principal component ({first} of the variance)",
            f"Second ({second})",
            results.components.points,
        )


def build_comparison_plot(probes: Mapping[str, ProbeResults]) -> Plot:
    """The layers of several probes. No two of the first 32 are drawn alike."""
    scored = all(results.layers[0].scores for results in probes.values())
    lines = [
        Line(
            name,
            [
                layer.scores[results.method].accuracy if scored else layer.loss
                for layer in results.layers
            ],
            [layer.layer for layer in results.layers],
            index % COLOUR_COUNT,
            index // COLOUR_COUNT,
        )
        for index, (name, results) in enumerate(probes.items())
    ]
    measure = "Held-out accuracy" if scored else "Validation loss"
    return Plot(f"{measure} by layer", "Layer", measure, lines)
