"""Label-free accuracy of the default probe, beside the baselines and with its verdict."""

import torch
import transformers as tf

import tellwhy as tw
from benchmarks.tasks import FLAN_ROWS, STOCK, ProbeDataset, arguments, header, row
from tellwhy.probing import DEFAULT_MODEL

DECODER, SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"


def generate_cases(data):
    """The model's title, the set's name and its rows. The last models know little or nothing."""
    for name, count in FLAN_ROWS.items():
        yield "flan-t5-base", name, ProbeDataset.extract(data, DEFAULT_MODEL, name, count)
    yield "SmolLM2-135M", "cities", ProbeDataset.extract(data, DECODER, "cities", 300, STOCK)
    torch.manual_seed(0)
    untrained = tf.AutoModelForSeq2SeqLM.from_config(tf.AutoConfig.from_pretrained(SMALL)).eval()
    models = {
        "flan-t5-small": SMALL,
        "random": (untrained, tf.AutoTokenizer.from_pretrained(SMALL)),
    }
    for title, model in models.items():
        yield title, "rte", ProbeDataset.extract(data, model, "rte", 150)


def score_logistic(train, held_out):
    """The better of logistic regression on the answers' states and on the statements alone."""
    views = [train.states, *[train.states.alone] * (train.states.claims is not None)]
    return max(held_out.score(tw.Logistic(scale=True).fit(view, train.labels)) for view in views)


if __name__ == "__main__":
    args = arguments(__doc__)
    baselines = "CCS", "TPC", "Zero-shot", "Calibrated zero-shot", "Logistic"
    header("Model", "Set", "Rows", "Default", "Accuracy", *baselines, "Verdict")
    for title, name, dataset in generate_cases(args.data):
        train, held_out = dataset.split()
        probe = train.fit()
        accuracies = [
            *map(held_out.score, (probe, train.fit(tw.CCS()), train.fit(tw.TPC()))),
            held_out.score_zero_shot(),
            held_out.score_zero_shot(calibrated_on=train.states),
            score_logistic(train, held_out),
        ]
        verdict = tw.judge(probe, held_out.states).level
        row(
            title, name, len(dataset.labels), probe.name, *(f"{a:.2f}" for a in accuracies), verdict
        )
