"""MCD's central experiment: where a correlate of the label is easier to learn than its cause,
MCD selects the cause sooner than RNP does.

It differs from the original (Liu et al. 2023, Table 2) in these ways:
- The corpus is generated. The original uses BeerAdvocate reviews, whose aspects are correlated.
- The score is the share of the highlight on the planted word, not F1 against people's marks.
- The GRU has 32 units and learns its vectors, where the original has 100 over frozen GloVe.
- It trains for 500 steps at a rate of 3e-3 with one seed, not for 150 epochs at 1e-4 with five.
`tw.MCD(preset="paper", vectors=...)` on `tw.read_beer(...)` has the original's recipe and data.
"""

import tellwhy as tw


def compare_methods(row_count=3000, causes=60, epochs=5):
    train = tw.planted_corpus(row_count, causes=causes, cue=0.9)
    test = tw.planted_corpus(300, causes=causes, cue=0.5, seed=1)  # the cue now tells nothing
    shares = {}
    for method in tw.MCD, tw.RNP:
        model = method(encoder=tw.GRUEncoder(units=32), keep=0.1, epochs=epochs)
        model.fit(train["text"], train["label"])
        scores = model.evaluate(test["text"], test["label"], test["spans"])
        shares[method.name] = share = scores["highlight_precision"]
        print(f"{method.name}: {share:.2f} on the cause, accuracy {scores['accuracy']:.2f}")
    return shares


if __name__ == "__main__":
    compare_methods()
