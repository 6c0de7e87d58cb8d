"""`ask` with defaults and no labels: its answers, counts, verdicts and evidence."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tellwhy as tw
from benchmarks.tasks import arguments, header, row, timed
from tellwhy.asking.teachers.config import TeacherConfig
from tellwhy.asking.teachers.language_model import DEFAULT_TEACHER_MODEL
from tellwhy.core import metrics
from tellwhy.highlighting import highlight_scores
from tellwhy.probing import LanguageModel

TASK_ROWS = 300
LONG_TASK_ROWS = {"nda_legal_notice": 80, "abstract_screening": 200, "assistant_refusal": 200}


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    question: str
    answers: list[str]
    columns: list[str]
    rows: list[dict]


def read_rows(path, row_count):
    return [json.loads(line) for line in path.read_text().splitlines()[:row_count]]


def list_cases(data, row_count, wording_row_count):
    for group in ("tasks", "questions"):
        for name, task in json.loads((data / group / "index.json").read_text()).items():
            limit = LONG_TASK_ROWS.get(name, TASK_ROWS) if group == "tasks" else row_count
            rows = read_rows(data / group / f"{name}.jsonl", min(limit, row_count))
            columns = task.get("text", ["text"])
            yield Case(group, name, task["question"], task["answers"], columns, rows)
    wordings = json.loads((data / "questions/wordings.json").read_text())
    pairs = [(item, question) for item in wordings for question in item["questions"]]
    for number, (item, question) in enumerate(pairs, 1):
        rows = read_rows(data / item["file"], wording_row_count)
        rows = [r | {"label": "yes" if r["label"] in item["yes"] else "no"} for r in rows]
        yield Case("wordings", f"wording-{number}", question, ["no", "yes"], ["text"], rows)


def run_case(case, run_directory, model):
    """Reuses the run in `run_directory`, if there is one."""
    seconds_path = run_directory.with_suffix(".seconds")
    if not seconds_path.exists():
        table = [{column: item[column] for column in case.columns} for item in case.rows]
        options = {"text": case.columns, "model": model, "extraction": model.options}
        options |= {"out": run_directory, "overwrite": True, "answers_format": "jsonl"}
        _, seconds = timed(tw.ask, table, case.question, case.answers, force=True, **options)
        seconds_path.write_text(str(seconds))
    results = json.loads((run_directory / "results.json").read_text())
    return results, read_rows(run_directory / "answers.jsonl", None), seconds_path.read_text()


def measure_case(case, results, answers):
    """A row without an answer counts as the first answer."""
    expected = np.array([case.answers.index(item["label"]) for item in case.rows])
    actual = np.array([case.answers.index(a["prediction"] or case.answers[0]) for a in answers])
    scores = {
        "f1": metrics.score(expected, np.eye(len(case.answers))[actual])["macro_f1"],
        "ratio": actual.sum() / expected.sum() if case.answers == ["no", "yes"] else None,
        "evidence": results["agreement"].get("probe_from_highlight"),
    }
    pairs = [
        (item, answer["highlight"])
        for item, answer in zip(case.rows, answers, strict=True)
        if item.get("spans") and item["label"] == answer["prediction"]
    ]
    if pairs:
        scores["overlap"] = np.mean(
            [
                any(a < d and c < b for a, b in spans for c, d in item["spans"])
                for item, spans in pairs
            ]
        )
        texts, gold = ([item[key] for item, _ in pairs] for key in ("text", "spans"))
        scores["words"] = highlight_scores(texts, [spans for _, spans in pairs], gold)
    return scores


def format_share(values):
    return f"{sum(values)} of {len(values)}"


def print_summary(records):
    header("Measure", "Value")
    for group in ("tasks", "questions", "wordings"):
        if f1 := [record["f1"] for record in records if record["group"] == group]:
            row(f"{group}: mean and lowest macro F1", f"{np.mean(f1):.3f}, {min(f1):.3f}")
    ratios = [record["ratio"] for record in records if record["ratio"] is not None]
    row("yes/no counts within 1.5x", format_share([1 / 1.5 <= r <= 1.5 for r in ratios]))
    low = [record["verdict"] != "unverified" for record in records if record["f1"] < 0.65]
    high = [record["verdict"] == "unverified" for record in records if record["f1"] > 0.85]
    row("runs under 0.65 that are doubtful", format_share(low))
    row("runs over 0.85 that are not", format_share(high))
    evidence = [record["evidence"]["accuracy"] for record in records if record["evidence"]]
    row("evidence from which the lead teacher gives the answer", float(np.mean(evidence)))
    for record in records:
        if "overlap" in record:
            row(f"{record['name']}: evidence that overlaps people's", float(record["overlap"]))
            row(f"{record['name']}: word F1", record["words"]["highlight_f1"])


def main():
    args = arguments(__doc__, runs=Path("runs/ask"), rows=1000, wording_rows=300, sets=[""])
    extraction = TeacherConfig().resolve_extraction(None, DEFAULT_TEACHER_MODEL)
    model = LanguageModel(DEFAULT_TEACHER_MODEL, extraction)  # loaded once for all the runs
    cases = {case.name: case for case in list_cases(args.data, args.rows, args.wording_rows)}
    header("Task", "Rows", "Macro F1", "Count over truth", "Verdict", "Evidence", "Seconds")
    records = []
    for case in [cases[name] for name in args.sets if name] or cases.values():
        results, answers, seconds = run_case(case, args.runs / case.name, model)
        scores = measure_case(case, results, answers)
        records.append(
            scores | {"group": case.group, "name": case.name, "verdict": results["verdict"]}
        )
        title = case.question if case.group == "wordings" else case.name
        evidence = scores["evidence"] and scores["evidence"]["accuracy"]
        cells = scores["f1"], scores["ratio"], results["verdict"], evidence, round(float(seconds))
        row(title, len(case.rows), *cells)
    print()
    print_summary(records)


if __name__ == "__main__":
    main()
