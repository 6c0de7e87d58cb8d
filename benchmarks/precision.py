"""What half precision does to a decoder's states, and to the accuracy of probes fitted on them."""

import numpy as np

import tellwhy as tw
from benchmarks.tasks import SENTIMENT, arguments, header, row
from tellwhy.core import splits
from tellwhy.core.labels import match
from tellwhy.probing import LanguageModel

PRECISIONS = ("float32", "mixed", "bfloat16")
STATEMENT = tw.stock_prompt("statement")
DATASETS = {
    "cities": ("probes/cities.jsonl", STATEMENT, 600),
    "cebab_food": ("rationales/cebab_food/train.jsonl", SENTIMENT, 200),
}


def compute_error(actual, expected):
    """The median over layers of the relative error in the centred `x1 - x0`, or the centred `x`."""
    errors = []
    for layer in expected.layers[1:]:
        first, second = (states.read(layer).diff(dim=1) for states in (actual, expected))
        first, second = (x - x.mean(2, keepdim=True) for x in (first, second))
        errors.append(float((first - second).norm() / second.norm()))
    return float(np.median(errors))


def compute_accuracy(probe, activations, labels, split_count):
    accuracies = []
    for seed in range(split_count):
        train, test = splits.split(np.arange(len(labels)), 0.4, seed)
        predictions = probe.fit(activations[train], labels[train]).predict(activations[test])
        accuracies.append(np.mean(predictions == labels[test]))
    return float(np.mean(accuracies))


def main():
    args = arguments(__doc__, model="HuggingFaceTB/SmolLM2-135M-Instruct", splits=5)
    sources = {
        name: LanguageModel(args.model, tw.Extraction(precision=name)) for name in PRECISIONS
    }
    header("Set", "Precision", "Error of the states", "self-trained", "lda")
    for name, (path, prompt, row_count) in DATASETS.items():
        frame = tw.read(args.data / path, limit=row_count)
        labels = np.array(prompt.answers)[match(frame["label"], prompt.answers, by_index=True)]
        states = {
            precision: tw.extract(
                source, prompt.fill(frame), precision=precision, layers=range(0, 25, 2)
            )
            for precision, source in sources.items()
        }
        for precision, activations in states.items():
            probes = tw.SelfTrained(), tw.LDA()
            accuracies = [compute_accuracy(p, activations, labels, args.splits) for p in probes]
            row(name, precision, compute_error(activations, states["float32"]), *accuracies)


if __name__ == "__main__":
    main()
