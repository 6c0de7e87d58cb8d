"""`predict` as a command on many distinct short rows, beside an earlier version and SetFit.

`--earlier` is the src directory of another version. The peer needs `pip install setfit`.
Times are wall seconds, so run nothing else.
"""

import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import tellwhy as tw
from benchmarks.processes import run_command
from benchmarks.tasks import arguments, header, row
from tellwhy.asking.embedder import ENGLISH
from tellwhy.modeling.predictions import has_scores

# The file that `ask` gets, its question and answers, and the source of the new rows.
CASES = {
    "refund": (
        "questions/refund",
        ["Is the customer asking about a refund?", "no", "yes"],
        "questions/banking77",
    ),
    "service": (
        "questions/service",
        ["How was the service?", "bad", "good", "not mentioned"],
        "rationales/cebab_food/train",
    ),
    "tweets": (
        "rationales/tweets/dev",
        ["Is this tweet negative or positive?", "negative", "positive"],
        "rationales/tweets/train",
    ),
}
ASK_ROWS, COMPARED_ROWS = 1000, 3000


def read_texts(data, name):
    return tw.read(data / f"{name}.jsonl")["text"].tolist()


def write_rows(texts, row_count, path):
    """The texts repeat, and a reference number makes each row distinct."""
    if not path.exists():
        rows = enumerate(islice(cycle(texts), row_count), 1000)
        tw.write(tw.read([f"{text} #{number}" for number, text in rows]), path)
    return path


def create_run(texts, wording, run, source=None):
    if not run.exists():
        tw.write(tw.read(texts), path := run.with_suffix(".csv"))
        question = ["--question", wording[0], "--answers", *wording[1:]]
        run_command("ask", path, *question, "--force", "--out", run, source=source)
    return run


def time_predict(run, path, **options):
    (output := run.with_suffix(".answers.csv")).unlink(missing_ok=True)
    return run_command("predict", run, path, "--out", output, **options)


def time_setfit(texts):
    """Seconds a row. Fine-tuning would not change the speed, so only the head is fitted."""
    from setfit import SetFitModel

    peer = SetFitModel.from_pretrained(ENGLISH)
    peer.model_head.fit(peer.encode(texts[:20]), np.arange(20) % 2)
    start = time.perf_counter()
    peer.predict(texts, batch_size=64)
    return (time.perf_counter() - start) / len(texts)


def measure_case(args, name):
    """Yields a table's rows."""
    training_file, wording, new_file = CASES[name]
    texts = read_texts(args.data, training_file)[:ASK_ROWS]
    new_texts = [*{text: None for text in read_texts(args.data, new_file) if text not in texts}]
    run = create_run(texts, wording, args.runs / name)
    paths = {
        count: write_rows(new_texts, count, args.runs / f"{name}-{count}.csv")
        for count in (1, COMPARED_ROWS, *args.rows)
    }
    sample = tw.read(paths[COMPARED_ROWS])["text"].tolist()
    deferred = 1 - has_scores(tw.load(run).classify_lexically(sample)).mean()
    print(f"{name}: {deferred:.0%} of the rows are deferred")
    count = args.rows[0]
    if "run" in args.tables:
        for row_count in args.rows:
            yield "predict", row_count, *time_predict(run, paths[row_count])
    if "cores" in args.tables:
        yield "predict, two threads", count, *time_predict(run, paths[count], thread_count=2)
    if "export" in args.tables:
        exported = tw.export(run, args.runs / f"{name}-exported", overwrite=True)
        yield "exported", count, *time_predict(exported, paths[count])
        yield "exported", 1, *time_predict(exported, paths[1])
        yield "predict", 1, *time_predict(run, paths[1])
        columns = ["prediction", "highlight"]
        first, second = (tw.predict(item, sample)[columns].astype(str) for item in (run, exported))
        print(f"{name}: the export differs on {(first != second).any(axis=1).sum()} rows")
    if "peers" in args.tables:
        yield "SetFit, scaled", count, count * time_setfit(sample), None
    if "peers" in args.tables and args.earlier:
        old = create_run(texts, wording, args.runs / f"{name}-earlier", args.earlier)
        start, end = (time_predict(old, paths[n], source=args.earlier)[0] for n in (1, len(sample)))
        yield "earlier, scaled", count, start + (end - start) * count / len(sample), None


def main():
    tables = ["run", "cores", "export", "peers"]
    defaults = {"sets": list(CASES), "tables": tables, "rows": [100_000], "earlier": ""}
    args = arguments(__doc__, runs=Path("runs/predict"), **defaults)
    args.runs.mkdir(parents=True, exist_ok=True)
    header("Question", "Method", "Rows", "Seconds", "Rows a second", "Peak memory, GB")
    for name in args.sets:
        for method, count, seconds, gigabytes in measure_case(args, name):
            row(name, method, count, f"{seconds:.1f}", round(count / seconds), gigabytes)


if __name__ == "__main__":
    main()
