"""How much worse `predict` is on new rows than `ask`, and the words that --keep marks in tweets."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import tellwhy as tw
from benchmarks.questions import Task, tasks
from benchmarks.tasks import arguments, header, row
from tellwhy.core.labels import match
from tellwhy.io.runs import Run
from tellwhy.modeling.predictions import has_scores

TRAINING_ROWS, TONE_ROWS = 700, 1000
TONES = ["negative", "positive"]


def measure_questions(args):
    """`ask` on a whole file, against `predict` by a run that never saw the file's last rows."""
    header("Task", "ask", "predict", "Rows deferred")
    new, scores = slice(TRAINING_ROWS, None), []
    for task in (task for task in tasks(args.data) if task.name in args.sets):
        task.ask(args.runs, force=True)
        training = replace(task, name=f"{task.name}-part", texts=task.texts[:TRAINING_ROWS])
        training.ask(args.runs, force=True)
        student = tw.load(args.runs / training.name)
        predicted = match(student.predict(task.texts), task.answers)
        deferred = 1 - has_scores(student.classify_lexically(task.texts[new])).mean()
        scores.append([task.f1(task.delivered(args.runs), new), task.f1(predicted, new), deferred])
        row(task.name, *scores[-1])
    row("mean", *np.mean(scores, 0))


def ask_tone(args, name, path, noun, keep=None):
    """The rows of the file, and the accuracy of a run on the first of them."""
    rows, question = tw.read(args.data / path), f"Is this {noun} negative or positive?"
    labels = match(rows["label"][:TONE_ROWS], TONES, by_index=True)
    task = Task(name, question, TONES, rows["text"][:TONE_ROWS].tolist(), labels)
    task.ask(args.runs, keep=keep)
    row(f"{name}: accuracy of ask", float((task.delivered(args.runs) == labels).mean()))
    new_rows = rows[TONE_ROWS : 2 * TONE_ROWS][["text", "label"]]
    row(f"{name}: on new rows", tw.evaluate(args.runs / name, new_rows)["accuracy"])
    return rows[:TONE_ROWS]


def main():
    args = arguments(__doc__, runs=Path("runs/questions"), sets=[""])
    if args.sets == [""]:
        args.sets = [*(task.name for task in tasks(args.data)), "amazon", "tweets"]
    if set(args.sets) - {"amazon", "tweets"}:
        measure_questions(args)
    if "amazon" in args.sets:
        ask_tone(args, "amazon", "probes/amazon.jsonl", "review")
    if "tweets" in args.sets:
        rows = ask_tone(args, "tweets", "rationales/tweets/dev.jsonl", "tweet", keep=0.25)
        highlights = Run.open(args.runs / "tweets").rows["highlight"]
        scores = tw.highlight_scores(rows["text"], highlights, rows["spans"])
        row("tweets: word F1 at --keep 0.25", scores["highlight_f1"])


if __name__ == "__main__":
    main()
