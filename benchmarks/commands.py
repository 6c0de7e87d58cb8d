"""CPU seconds of the commands for probes and highlighters, with imports, on a small file."""

import os
import subprocess
import sys
import tempfile
from contextlib import chdir

import tellwhy as tw
from benchmarks.tasks import SENTIMENT, arguments, header, row, timed

PROMPT = "--template", *SENTIMENT.templates, "--answers", *SENTIMENT.answers
PROBE = "probe", "train.csv", *PROMPT, "--overwrite", "--out", "probe"
SWEEP = "sweep train.csv --test test.csv --methods mcd rnp --models gru --seeds 0 --out sweep"
COMMANDS = {
    "probe": PROBE,
    "probe, with its states in the cache": PROBE,
    "steer --limit 5": ["steer", "probe", "train.csv", "--limit", "5", "--out", "steer"],
    "tokens, on one text": ["tokens", "probe", "The soup was cold. Was it good?"],
    "highlight --test": ["highlight", "train.csv", "--test", "test.csv", "--out", "highlight"],
    "sweep --test, of MCD and RNP with a GRU": SWEEP.split(),
}

if __name__ == "__main__":
    args = arguments(__doc__, rows=100)
    header(f"Command, on {args.rows} rows", "Seconds")
    corpus = args.data.resolve() / "rationales/cebab_food"
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ["TELLWHY_CACHE"] = f"{directory}/cache"
        for name, part in {"train": "train", "test": "dev"}.items():
            reviews = tw.read(corpus / f"{part}.jsonl", limit=args.rows)
            tw.write(reviews[["text", "label"]], f"{name}.csv")
        for name, words in COMMANDS.items():
            command = [sys.executable, "-m", "tellwhy", *words]
            _, seconds = timed(subprocess.run, command, check=True, stdout=sys.stderr)
            row(name, f"{seconds:.0f}")
