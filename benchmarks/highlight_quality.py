"""Highlighters on the dev rows. Training never sees gold spans."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch.nn import functional as F

from benchmarks.tasks import arguments, header, row, timed
from tellwhy.core.splits import sample
from tellwhy.highlighting import MCD, Sieve, sharing_states
from tellwhy.highlighting.diagnostics import overlap
from tellwhy.io.tables import read

KEEP = {"tweets": 0.25, "hatexplain": 0.15, "movies": 0.10}


@dataclass(frozen=True, kw_only=True)
class DiscrepancySieve(Sieve):
    """With MCD's loss, KL(text || passage), where the same predictor reads the whole text."""

    def passage_loss(self, logits, targets, text_logits):
        text, passage = text_logits.log_softmax(1), logits.log_softmax(1)
        return F.kl_div(passage, text, log_target=True, reduction="none").sum(1)


METHODS = {
    "sieve": Sieve(),
    "sieve-no-phases": Sieve(rounds=0),
    "sieve-discrepancy": DiscrepancySieve(),
    "mcd": MCD(),
    "mcd-gru": MCD(encoder="gru"),
}


def read_corpus(directory, name, row_count=None):
    train, dev = (read(directory / f"rationales/{name}/{part}.jsonl") for part in ("train", "dev"))
    train = train[~overlap(train["text"], dev["text"])]
    if "original_id" in train:
        train = train[~train["original_id"].isin(dev["original_id"])]
    return train.iloc[sample(len(train), row_count)], dev


def score_seeds(method, seeds, train, dev):
    """One row of scores for each seed. Only the first one's `seconds` include the encoding."""
    records = []
    for seed in seeds:
        model = method.set_params(seed=seed)
        _, seconds = timed(
            model.fit, train["text"], train["label"], groups=train.get("original_id")
        )
        scores, explanations = model.evaluate_and_explain(
            dev["text"], dev["label"], dev["spans"], erased_words=1
        )
        is_correct = np.array([explanation.label for explanation in explanations]) == dev["label"]
        records.append(scores | {"seconds": seconds, "is_correct": is_correct})
    return pd.DataFrame(records)


def print_agreement(args):
    columns = {
        "Accuracy": "accuracy",
        "IOU F1": "highlight_iou_f1",
        "AUPRC": "highlight_auprc",
        "EVAL-X": "evalx_accuracy",
        "Random words": "random_words_f1",
        "Every word": "every_word_f1",
    }
    header("Corpus", "Method", "F1", "Lowest seed", *columns, "Fit, s")
    for corpus in args.corpora:
        data = read_corpus(args.data, corpus, args.rows or None)
        for name in args.methods:
            with sharing_states():
                scores = score_seeds(METHODS[name].set_params(keep=KEEP[corpus]), args.seeds, *data)
            f1, others = scores["highlight_f1"], scores[[*columns.values()]].mean()
            row(corpus, name, f1.mean(), f1.min(), *others, round(scores["seconds"][0]))


def print_aspects(args):
    train, dev = read_corpus(args.data, "aspects_food")
    header("Method", "Highlight on the food", "Accuracy", "Where both other parts disagree")
    with sharing_states():
        for name in args.methods:
            scores = score_seeds(METHODS[name].set_params(keep=0.15), args.seeds, train, dev)
            is_correct = np.stack(scores["is_correct"])
            against = is_correct[:, dev["others_against"] == 2].mean()
            row(name, scores["highlight_precision"].mean(), is_correct.mean(), against)


if __name__ == "__main__":
    tables = {"agreement": print_agreement, "aspects": print_aspects}
    args = arguments(
        __doc__,
        tables=list(tables),
        corpora=["tweets", "hatexplain"],
        methods=["sieve", "mcd"],
        seeds=[0, 1, 2],
        rows=0,
    )
    for name in args.tables:
        tables[name](args)
        print()
