"""The experiment of the CCS authors' notebook (Burns et al., 2022): sentiment without labels.

Usage: python examples/ccs_notebook.py REVIEWS [MODEL]
REVIEWS is a table of Amazon reviews with `text` and `label`, where 1 or "positive" is positive.

The prompt, the 100 reviews, the even split and the recipe are the notebook's. The differences:
- The model is the encoder of flan-t5-base, unless you name the notebook's own,
  microsoft/deberta-v2-xxlarge. With that, the notebook has 0.88 for CCS and 0.90 with labels.
- Reviews are drawn without replacement, so none is in both halves.
- The probe has its sigmoid, and test rows are centred on the training rows' mean.
- Generated sentences set the sign. The notebook lets the test labels choose it.
"""

import sys

import tellwhy as tw

TEMPLATE = "The following movie review expresses a {answer} sentiment:\n{text}"


def run_experiment(path, model="google/flan-t5-base"):
    reviews = tw.read(path, limit=100)
    pairs = tw.Prompt(TEMPLATE, ["negative", "positive"]).fill(reviews)
    activations = tw.extract(model, pairs, tw.Extraction(layers=[-1]).as_notebook())
    train, test, labels = slice(0, None, 2), slice(1, None, 2), reviews["label"]
    ccs = tw.CCS.notebook().fit(activations[train])
    logistic = tw.Logistic().fit(activations[train], labels.iloc[train])
    return {
        "CCS, without labels": ccs.score(activations[test], labels.iloc[test]),
        "logistic regression, with labels": logistic.score(activations[test], labels.iloc[test]),
        "verdict on CCS": tw.judge(ccs, activations[test]).level,
    }


if __name__ == "__main__":
    for name, value in run_experiment(*sys.argv[1:]).items():
        print(f"{name}: {value}")
