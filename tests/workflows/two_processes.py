"""Runs probe, predict and ask as commands. Run alone, or under torchrun."""

import os
import sys

from tellwhy.asking import active_learning
from tellwhy.cli import main
from tellwhy.highlighting import training
from tellwhy.probing.extraction import job
from tests.workflows.small import QUESTION, TEMPLATE


def run_all(data, model, folder, encoder, entailment):
    asking = ["--answers", "negative", "positive", "--model", model]
    commands = [
        ["probe", data, "--template", TEMPLATE, *asking, "--out", f"{folder}/probe"],
        ["predict", f"{folder}/probe", data, "--out", f"{folder}/probed.jsonl"],
        [
            "ask",
            data,
            "--question",
            QUESTION,
            *asking,
            "--encoder",
            "gru",
            "--force",
            *["--embedding-model", encoder, "--entailment-model", entailment, "--limit", "55"],
            "--out",
            f"{folder}/ask",
        ],
        ["predict", f"{folder}/ask", data, "--out", f"{folder}/asked.jsonl"],
    ]
    for command in commands:
        assert main(command) == 0


if __name__ == "__main__":
    os.environ["TELLWHY_CACHE"] = f"{sys.argv[3]}/cache"
    # Three shards and an odd number of rows leave the processes with uneven work.
    job._SHARD_ROWS, training._FEWEST_STEPS, active_learning.MIN_TRAINING_TEXTS = {"cpu": 30}, 1, 50
    run_all(*sys.argv[1:])
