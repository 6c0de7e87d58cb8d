"""The twelve questions, and a run of `ask` on each that the other `ask` benchmarks share."""

import json
import time
from dataclasses import dataclass

import numpy as np

import tellwhy as tw
from tellwhy.core import metrics
from tellwhy.core.labels import match
from tellwhy.io.runs import Run


@dataclass(frozen=True)
class Task:
    name: str
    question: str
    answers: list[str]
    texts: list[str]
    labels: np.ndarray
    statements: list[str | None] | None = None
    """For the zero-shot peer alone."""

    def ask(self, runs, **options):
        """The results of the run in `runs`, which is made first if it is not there."""
        if not (runs / self.name / "run.json").exists():
            start = time.process_time()
            tw.ask(self.texts, self.question, self.answers, out=runs / self.name, **options)
            (runs / f"{self.name}.seconds").write_text(str(time.process_time() - start))
        return Run.open(runs / self.name).results

    def delivered(self, runs):
        """Each row's answer as an index, or -1."""
        return match(Run.open(runs / self.name).rows["prediction"], self.answers)

    def f1(self, given, rows=slice(None)):
        """Macro F1, in which a row without an answer is given the first."""
        chosen = np.eye(len(self.answers))[given.clip(0)]
        return metrics.score(self.labels[rows], chosen[rows])["macro_f1"]


def tasks(data, names=None):
    for name, about in json.loads((data / "questions/index.json").read_text()).items():
        if not names or name in names:
            rows = tw.read(data / f"questions/{name}.jsonl")
            labels = match(rows["label"], about["answers"])
            yield Task(name, texts=rows["text"].tolist(), labels=labels, **about)
