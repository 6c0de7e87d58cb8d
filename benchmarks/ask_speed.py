"""`ask` as a command, beside an earlier version and transformers' zero-shot pipeline.

`--earlier` is the src directory of another version. Times are wall seconds on one thread, with an
empty cache, so set OMP_NUM_THREADS=1 and run nothing else.
"""

import os
import tempfile
import time
from pathlib import Path

import torch
import transformers as tf

import tellwhy as tw
from benchmarks.ask import list_cases
from benchmarks.processes import run_command
from benchmarks.questions import tasks
from benchmarks.tasks import arguments, header, row
from tellwhy.asking.teachers.entailment import ENGLISH

MANY_ROWS, PEER_ROWS = 20_000, 160
SOURCES = ("rationales/tweets/train.jsonl", "rationales/cebab_food/train.jsonl")
SMALL_FILES = {"refund": 1000, "abstract_screening": 160, "arabic_topic": 300}
SMALL_FILES["nda_legal_notice"] = 80
SECOND_QUESTIONS = {
    "refund": "Is the customer asking about a card?",
    "nda_legal_notice": "Must the recipient return confidential information when the deal ends?",
}


def time_ask(texts, questions, source=None):
    """The seconds of each (question, answers) in turn. They share a cache."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["TELLWHY_CACHE"] = f"{directory}/cache"
        tw.write(tw.read(texts), path := Path(directory, "rows.jsonl"))
        # With --force, a version that finds nothing still does the work of answering.
        command = ["ask", path, "--force", "--overwrite", "--out", f"{directory}/run"]
        return [
            round(
                run_command(*command, "--question", text, "--answers", *answers, source=source)[0]
            )
            for text, answers in questions
        ]


def time_pipeline(texts, statements):
    """Timed on the first rows, and scaled. A yes or no takes it one statement."""
    peer = tf.pipeline("zero-shot-classification", ENGLISH, dtype=torch.float32)
    start = time.perf_counter()
    peer(texts[:PEER_ROWS], [*filter(None, statements)], hypothesis_template="{}", batch_size=16)
    return (time.perf_counter() - start) * len(texts) / PEER_ROWS


def measure_small_files(args):
    header("File", "Rows", "ask, s", "A second question, s", "The earlier ask, s")
    for case in list_cases(args.data, max(SMALL_FILES.values()), 1):
        if case.name in args.small:
            texts = [item["text"] for item in case.rows[: SMALL_FILES[case.name]]]
            questions = [(case.question, case.answers)]
            earlier = time_ask(texts, questions, args.earlier)[0] if args.earlier else None
            if case.name in SECOND_QUESTIONS:
                questions.append((SECOND_QUESTIONS[case.name], case.answers))
            first, second = [*time_ask(texts, questions), None][:2]
            row(case.name, len(texts), first, second, earlier)


def measure_large_file(args):
    texts = [text for name in SOURCES for text in tw.read(args.data / name)["text"]]
    rows = tw.read(list(dict.fromkeys(texts)), limit=MANY_ROWS).sample(frac=1, random_state=0)
    texts = rows["text"].tolist()
    header(f"{len(texts):,} rows", "Answers", "Pipeline, s", "ask, s", "Ratio")
    for task in (task for task in tasks(args.data) if task.name in args.large):
        peer = time_pipeline(texts, task.statements)
        [seconds] = time_ask(texts, [(task.question, task.answers)])
        row(task.name, len(task.answers), round(peer), seconds, f"{peer / seconds:.0f}x")


def main():
    args = arguments(__doc__, small=list(SMALL_FILES), large=["complaint", "routing"], earlier="")
    measure_small_files(args)
    print()
    measure_large_file(args)


if __name__ == "__main__":
    main()
