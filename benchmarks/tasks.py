"""One plain template for each public set, and what the benchmarks share."""

import argparse
import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tellwhy.core import splits
from tellwhy.core.labels import decode_labels, match
from tellwhy.core.metrics import score
from tellwhy.io.schema import deserialize_config
from tellwhy.io.tables import read
from tellwhy.probing import Activations, Extraction, Prompt, default_method, extract, stock_prompt
from tellwhy.probing.baselines import zero_shot

TRUE_OR_FALSE = Prompt(
    "{text}\nIs this statement true or false?\nAnswer: {answer}", ["false", "true"]
)
SENTIMENT = Prompt(
    "{text}\nIs this review negative or positive?\nAnswer: {answer}", ["negative", "positive"]
)
PROMPTS = {
    "amazon": SENTIMENT,
    "rte": Prompt(
        '{premise}\nDoes this mean that "{hypothesis}" is true? Yes or no?\nAnswer: {answer}',
        ["no", "yes"],
    ),
    "cities": TRUE_OR_FALSE,
}
STOCK = stock_prompt("true-false")
# How many rows of each set flan-t5-base reads. Long texts get fewer, to suit one core.
FLAN_ROWS = {"amazon": 200, "rte": 200, "cities": 300}


@dataclass
class ProbeDataset:
    states: Activations
    labels: np.ndarray
    passages: np.ndarray

    @classmethod
    def extract(cls, data, model, name, count, prompt=None):
        """The rows of a set that `--limit count` draws."""
        frame = read(data / f"probes/{name}.jsonl")
        frame, prompt = frame.iloc[splits.sample(len(frame), count)], prompt or PROMPTS[name]
        pairs = prompt.fill(frame)
        labels = match(frame["label"], prompt.answers, by_index=True)
        return cls(extract(model, pairs, log_probs=True), labels, np.array(pairs.passages()))

    def __getitem__(self, rows):
        return ProbeDataset(self.states[rows], self.labels[rows], self.passages[rows])

    def split(self):
        """Training rows and 40% held out, as `tellwhy probe` splits them."""
        return [self[rows] for rows in splits.split(splits.compute_group_ids(self.passages), 0.4)]

    def fit(self, probe=None):
        """By default, the probe that `tellwhy probe` would choose."""
        probe = probe or default_method(
            deserialize_config(self.states.origin["prompt"]), Extraction()
        )
        return probe.fit(self.states, decode_labels(self.labels, self.states.answers))

    def score(self, probe):
        return probe.evaluate(self.states, self.labels)["accuracy"]

    def score_zero_shot(self, calibrated_on=None):
        return score(self.labels, zero_shot(self.states, calibrated_on))["accuracy"]


def arguments(description, **defaults):
    """The data folder, and one option for each default."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds probes/ and rationales/")
    for name, value in defaults.items():
        many = isinstance(value, list)
        kind = type(value[0] if many else value)
        parser.add_argument(f"--{name}", type=kind, default=value, nargs="+" if many else None)
    return parser.parse_args()


def timed(action, *args, **kwargs):
    """The result, and the processor seconds of this process and of those that it waited for."""

    def spent():
        return time.process_time() + os.times().children_user + os.times().children_system

    start = spent()
    result = action(*args, **kwargs)
    return result, spent() - start


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    shown = (f"{c:.3f}" if isinstance(c, float) else "–" if c is None else str(c) for c in cells)
    print("| " + " | ".join(shown) + " |", flush=True)
