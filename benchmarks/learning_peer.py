"""`learn` with 50 labels beside SetFit, which needs `pip install setfit`."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import tellwhy as tw
from benchmarks.questions import tasks
from benchmarks.tasks import arguments, header, row, timed
from tellwhy.asking.embedder import ENGLISH
from tellwhy.core.labels import decode_labels, match

LABELS = 50


def setfit(task, rows, model, runs):
    """Its answer for every row and its seconds, with its own default training."""
    saved = runs / f"{task.name}.setfit.{Path(model).name}.npz"
    if not saved.exists():
        from datasets import Dataset
        from setfit import SetFitModel, Trainer, TrainingArguments

        given = {"text": [task.texts[n] for n in rows], "label": task.labels[rows].tolist()}
        start, peer = time.process_time(), SetFitModel.from_pretrained(model)
        with TemporaryDirectory() as scratch:
            options = TrainingArguments(output_dir=scratch, save_strategy="no", report_to="none")
            Trainer(peer, options, train_dataset=Dataset.from_dict(given)).train()
        answers = peer.predict(task.texts, as_numpy=True)
        np.savez(saved, answers=answers, seconds=time.process_time() - start)
    return np.load(saved)["answers"], float(np.load(saved)["seconds"])


def learn(task, rows, runs):
    labels = decode_labels(task.labels[rows], task.answers)
    sheet = pd.DataFrame({"text": [task.texts[n] for n in rows], "label": labels})
    with TemporaryDirectory() as scratch:
        table, seconds = timed(tw.learn, runs / task.name, sheet, out=scratch)
        return match(table["prediction"], task.answers), seconds


def drawn(task):
    return np.random.default_rng(0).permutation(len(task.texts))[:LABELS]


def main():
    sets = ["complaint", "emotion", "routing"]
    args = arguments(__doc__, runs=Path("runs/questions"), sets=sets, model=ENGLISH)
    header("Task", "SetFit", "learn, same labels", "learn, review's", "SetFit, s", "learn, s")
    for task in tasks(args.data, args.sets):
        task.ask(args.runs)
        random, reviewed = drawn(task), tw.review(args.runs / task.name)["row"].to_numpy() - 1
        theirs, their_seconds = setfit(task, random, args.model, args.runs)
        (same, _), (ours, seconds) = (learn(task, rows, args.runs) for rows in (random, reviewed))
        unseen = np.setdiff1d(np.arange(len(ours)), np.r_[random, reviewed])
        scores = (task.f1(given, unseen) for given in (theirs, same, ours))
        row(task.name, *scores, round(their_seconds), f"{seconds:.1f}")


if __name__ == "__main__":
    main()
