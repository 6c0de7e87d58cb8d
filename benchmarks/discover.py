"""`discover` beside BERTopic's defaults: agreement with labels, stability and CPU seconds.

BERTopic is no dependency of tellwhy. Install it to get its columns.
"""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score

import tellwhy as tw
from benchmarks.tasks import arguments, header, row, timed

TUNED = ["questions/routing", "questions/banking77", "questions/news"]
HELD_OUT = ["questions/answer_type"]
COMPLAINTS, REVIEWS = "What are people complaining about?", "rationales/cebab_food/dev"
BERTOPIC_PROGRAM = (
    "import sys, pandas; from bertopic import BERTopic; "
    "BERTopic().fit_transform(pandas.read_csv(sys.argv[1])['text'].tolist())"
)


def find_themes(frame, question=None, seed=0):
    """Each row's main theme. The rows without one are one group."""
    return tw.discover(frame[["text"]], question, seed=seed)["theme"].fillna("").astype(str)


def score_bertopic(frame, repeat_count=2):
    if not find_spec("bertopic"):
        return None
    from bertopic import BERTopic

    runs = [BERTopic().fit_transform(frame["text"].tolist())[0] for _ in range(repeat_count)]
    return float(np.mean([adjusted_mutual_info_score(frame["label"], run) for run in runs]))


def print_agreement(read_file):
    header("File", "Themes", "AMI", "BERTopic's AMI")
    for name in TUNED + HELD_OUT:
        themes = find_themes(frame := read_file(name))
        score = adjusted_mutual_info_score(frame["label"], themes)
        row(name, len(set(themes) - {""}), float(score), score_bertopic(frame))


def print_stability(read_file):
    header("Comparison", "AMI")
    for name in TUNED:
        frame = read_file(name)
        subset = frame.sample(frac=0.9, random_state=0)
        pair = find_themes(frame)[subset.index], find_themes(subset, seed=1)
        row(f"{name}, and 90% of its rows", float(adjusted_mutual_info_score(*pair)))
    first, second = (find_themes(read_file(REVIEWS), COMPLAINTS, seed) for seed in (0, 1))
    row(f"{REVIEWS} with a question, two seeds", float(adjusted_mutual_info_score(first, second)))
    print(first.value_counts().to_string())


def print_times(read_file, row_counts):
    """Whole processes, with their imports and the loading of models."""
    header("Rows", "tellwhy discover", "BERTopic")
    names = ["rationales/cebab_food/train", "rationales/tweets/train"]
    texts = pd.concat(map(read_file, names))[["text"]]
    for row_count in row_counts:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "rows.csv"
            texts.sample(row_count, random_state=0).to_csv(path, index=False)
            commands = [["-m", "tellwhy", "discover", path, "--out", Path(directory) / "run"]]
            commands += [["-c", BERTOPIC_PROGRAM, path]] * bool(find_spec("bertopic"))
            seconds = [
                timed(subprocess.run, [sys.executable, *words], check=True, capture_output=True)[1]
                for words in commands
            ]
            row(f"{row_count:,}", *(f"{value:.0f}" for value in seconds))


def main():
    args = arguments(__doc__, tables=["agreement", "stability", "time"], rows=[1000, 20000])

    def read_file(name):
        return pd.read_json(args.data / f"{name}.jsonl", lines=True)

    if "agreement" in args.tables:
        print_agreement(read_file)
    if "stability" in args.tables:
        print_stability(read_file)
    if "time" in args.tables:
        print_times(read_file, args.rows)


if __name__ == "__main__":
    main()
