"""`tellwhy probe`: extract, fit, judge, score beside the baselines, and save."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.core import labels as labelling
from tellwhy.core import processes
from tellwhy.core.errors import require
from tellwhy.core.files import jsonable
from tellwhy.core.labels import MISSING
from tellwhy.core.progress import note, warn
from tellwhy.inference.probe import has_text
from tellwhy.io.runs import open_run_writer
from tellwhy.io.tables import Data, ReadOptions, read, resolve_text_column
from tellwhy.probing import (
    DEFAULT_MODEL,
    Activations,
    Attention,
    Extraction,
    LanguageModel,
    Model,
    Pairs,
    Probe,
    Prompt,
    SelfTrained,
    Transcripts,
    default_method,
    extract,
    judge,
)
from tellwhy.probing.anchors import has_anchors
from tellwhy.probing.baselines import zero_shot
from tellwhy.probing.comparison import compare_with_baselines
from tellwhy.probing.components import principal_components
from tellwhy.probing.detection import DEFAULT_FALSE_POSITIVE_RATE
from tellwhy.probing.probes.base import FEWEST_ROWS
from tellwhy.probing.stress import StressTests
from tellwhy.report import write_report
from tellwhy.workflows.options import Columns, Study, job_settings
from tellwhy.workflows.split import Split

_MAX_CHART_POINTS = 1000


def probe(
    data: Data,
    prompt: Prompt,
    *,
    out: str | Path,
    model: Model = DEFAULT_MODEL,
    method: Probe | None = None,
    limit: int | None = None,
    text: str = "text",
    label: str = "label",
    group: str | None = None,
    study: Study | None = None,
    extraction: Extraction | None = None,
    reading: ReadOptions | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Returns the contents of results.json. `prompt` may be `Transcripts`. `limit` draws rows."""
    columns = Columns(text=text, label=label, group=group)
    extraction, reading, study = (
        extraction or Extraction(),
        reading or ReadOptions(),
        study or Study(),
    )
    method = method or default_method(prompt, extraction)
    prompt, method, extraction = resolve_defaults(prompt, method, extraction)
    with open_run_writer(out, overwrite, [data], write_report) as run_writer:
        split = read_split(data, prompt, limit, columns, reading, study.held_out, method.seed)
        source = LanguageModel.of(model, extraction)
        is_unreadable = source.find_unreadable_texts(split.pairs)
        if 0 < is_unreadable.mean() <= 0.5:  # if most are, extract refuses the file
            message = source.format_unreadable_error(split.pairs, is_unreadable)
            warn(f"{message} Those rows are left out.")
            split = split.select(~is_unreadable)
        fitted, results, states = fit_and_score(split, source, method, study, extraction)
        columns = replace(columns, text=split.text)
        settings = job_settings(
            data, limit, columns, study=study, extraction=extraction, reading=reading
        )
        rows = _create_report_rows(fitted, states[split.held_out], split)
        rows |= {} if limit else {"row": split.row_numbers[split.held_out]}  # a draw loses them
        run_writer.finish("probe", {"probe": fitted}, results, rows, settings)
    return jsonable(results)


def resolve_defaults(
    prompt: Prompt, method: Probe, extraction: Extraction
) -> tuple[Prompt, Probe, Extraction]:
    """The settings that depend on each other: what is read, of which role, and the threshold."""
    is_transcripts = isinstance(prompt, Transcripts)
    read = "tokens" if method.reads_tokens else "mean" if is_transcripts else "last"
    extraction = extraction.with_default_read(read)
    require(
        method.reads_tokens == (extraction.read == "tokens"),
        f"--method attention goes with --read tokens, and this is {method.name} with --read "
        f"{extraction.read}. Leave one of them out.",
    )
    if method.reads_tokens and method.layer is not None and extraction.layers is None:
        extraction = replace(extraction, layers=(method.layer,))
        method = replace(method, layer=None)
    if isinstance(prompt, Transcripts):
        prompt = prompt.with_default_role(extraction.read)
        if method.supervised and method.false_positive_rate is None:
            method = replace(method, false_positive_rate=DEFAULT_FALSE_POSITIVE_RATE)
    return prompt, method, extraction


def read_split(
    data: Data,
    prompt: Prompt,
    limit: int | None,
    columns: Columns,
    reading: ReadOptions,
    held_out: float,
    seed: int,
) -> Split:
    names = [*prompt.table_columns(columns.text), columns.label, *filter(None, [columns.group])]
    frame = read(data, reading, columns=names, limit=limit)
    columns = replace(columns, text=resolve_text_column(frame, columns.text, names))
    is_kept = has_text(prompt.fill(frame, columns.text))
    require(
        is_kept.any(),
        f"No transcript in {names[0]!r} has text for --role {prompt.role}. Name another role."
        if isinstance(prompt, Transcripts)
        else f"The column {names[0]!r} is empty. Name the texts with --text.",
    )
    if blank_count := int((~is_kept).sum()):
        note(f"Left out: {blank_count:,} rows that have no text.")
    split = Split.from_frame(frame[is_kept], prompt, columns, reading, held_out, seed)
    split = replace(split, without_text=blank_count, text=columns.text)
    require(
        len(split.train) >= FEWEST_ROWS and len(split.held_out),
        f"{len(split.pairs)} rows, of which {split.group_ids.max() + 1} differ, are too few to fit "
        "a probe and hold some out. Check the columns, give more rows, or use tellwhy ask.",
    )
    return split


def read_states(model: LanguageModel, pairs: Pairs, extraction: Extraction) -> Activations:
    """With the model's own answers, for the sign and the baselines, unless they are turned off."""
    return extract(model, pairs, extraction, log_probs=extraction.log_probs is not False)


def fit_and_score(
    split: Split, model: LanguageModel, method: Probe, study: Study, extraction: Extraction
) -> tuple[Probe, dict[str, Any], Activations]:
    """The fitted probe, its results, and the states of all the rows."""
    label_count = int((split.labels[split.train] != MISSING).sum())
    _check_settings(split.pairs.prompt, method, study, label_count)
    if study.shots:
        split = split.with_shots(study.shots, method.seed)
    few_rows = split.draw_labelled(
        0 if study.use_labels == "never" else study.few, "--use-labels", method.seed
    )
    states = read_states(model, split.pairs, extraction)
    train, held_out = states[split.train], states[split.held_out]
    labels = split.get_labels(split.train) if method.supervised else None
    # A user's own `fit` may take no groups.
    groups = [split.group_ids[split.train]] * (type(method).fit is Probe.fit)
    # Once for all processes, since unlike machines could round their way to different layers.
    fitted = processes.run_on_main_process(lambda: replace(method).fit(train, labels, *groups))
    if len(few_rows):
        getattr(fitted, study.use_labels)(states[few_rows], split.get_labels(few_rows))

    reader = partial(read_states, model, extraction=extraction)
    tests = StressTests(
        fitted, split.pairs, states, split.train, split.held_out, split.labels, reader
    )
    names = [name for name in ("distractor", "misleading_prefix") if getattr(study, name)]
    stress = {name: getattr(tests, name)() for name in names}
    comparison = compare_with_baselines(
        fitted,
        states,
        split.pairs.texts(),
        split.labels,
        split.group_ids,
        (split.train, split.held_out),
        study.baselines,
    )
    held_out = fitted.view(held_out) if fitted.reads_tokens else held_out
    p = fitted.predict_proba(held_out)
    results = fitted.summary() | {
        "model": states.origin["model"],
        "read": extraction.read,
        "role": states.origin["prompt"].get("role"),
        "data": {
            "rows": len(split.pairs),
            "without_text": split.without_text,
            "train": len(train),
            "held_out": len(held_out),
            "shortened": states.shortened,
            "labels_used": label_count if method.supervised else study.shots + len(few_rows),
        },
        "shares": np.bincount(p.argmax(1), minlength=p.shape[1]) / len(p),
        "spread": _compute_histogram(p),
        "components": principal_components(fitted, held_out[:_MAX_CHART_POINTS]),
        **comparison,
        "stress": {name: outcome for name, (_, outcome) in stress.items()},
        **judge(fitted, held_out, *(check for check, _ in stress.values())).results(),
    }
    return fitted, results, states


def _check_settings(prompt: Prompt, method: Probe, study: Study, label_count: int) -> None:
    if isinstance(prompt, Transcripts):
        require(
            label_count and not isinstance(method, SelfTrained),
            "A probe of transcripts learns from labels. Name their column with --label, and use "
            "--method attention, logistic, mass-mean or lda.",
        )
        require(
            not (study.shots or study.distractor or study.misleading_prefix),
            "--shots, --distractor and --misleading-prefix change a prompt, and transcripts have "
            "none. Leave them out.",
        )
    method.check_applicable(len(prompt.answers), label_count > 0, not prompt.contrast)
    require(
        prompt.contrast or not isinstance(method, SelfTrained) or has_anchors(prompt),
        "Without labels, single statements need --claim, the column whose truth is to be read. "
        "With labels, use --method mass-mean.",
    )


def _create_report_rows(fitted: Probe, held_out: Any, split: Split) -> dict[str, Any]:
    p, passages = fitted.predict_proba(held_out), split.pairs.take(split.held_out).passages()
    rows = {
        "text": passages,
        "label": split.get_labels(split.held_out),
        "prediction": labelling.decode_labels(p.argmax(1), fitted.classes_),
        "probability": p.max(1).round(4),
    }
    if held_out.log_probs is not None:
        rows["other"] = labelling.decode_labels(zero_shot(held_out).argmax(1), fitted.classes_)
    if isinstance(fitted, Attention):
        rows["highlight"] = fitted.find_evidence(held_out, passages)
    return rows


def _compute_histogram(p: np.ndarray) -> dict[str, Any]:
    """Of the second answer's probability if there are two, and otherwise of the winner's."""
    counts, edges = np.histogram(p[:, 1] if p.shape[1] == 2 else p.max(1), 20, (0, 1))
    return {"counts": counts, "edges": edges}
