"""The share of the highlight that is on a planted cause, where an easier cue is spurious."""

import argparse

import numpy as np

import tellwhy as tw
from benchmarks.tasks import header, row
from tellwhy.highlighting import METHODS as METHOD_TYPES
from tellwhy.highlighting.inference import WordHighlighter
from tellwhy.highlighting.training import MAIN, Trainer

GRU = tw.GRUEncoder(units=32)
METHODS = {name: method() for name, method in METHOD_TYPES.items()} | {
    "prior": tw.MCD(epochs=0),
    "mcd-gru": tw.MCD(encoder=GRU),
    "rnp-gru": tw.RNP(encoder=GRU),
}
FORMS = {
    "tokens": {},
    "words": {"form": "words"},
    "sentences": {"form": "sentences", "length": 15},
    "three-classes": {"classes": 3, "causes": 40},
}


def generate_corpora(form):
    """In the test rows the cue is independent of the label."""
    settings = FORMS[form]
    cue = 1 / settings.get("classes", 2)
    test = tw.planted_corpus(500, cue=cue, seed=1000, **settings)
    return tw.planted_corpus(3000, **settings), test


def configure_method(name, form, seed, device):
    keep = 1 / FORMS[form].get("length", 10)
    return METHODS[name].set_params(keep=keep, seed=seed, device=device)


def score_highlights(model, test):
    explanations = model.explain(test["text"])
    scores = tw.highlight_scores(test["text"], [e.spans for e in explanations], test["spans"])
    return scores["highlight_precision"], np.mean([e.label for e in explanations] == test["label"])


def print_forms(args):
    header("Form", "Method", "On the cause", "Lowest seed", "Accuracy")
    for form in args.forms:
        train, test = generate_corpora(form)
        for name in args.methods:
            scores = []
            for seed in args.seeds:
                model = configure_method(name, form, seed, args.device)
                scores.append(score_highlights(model.fit(train["text"], train["label"]), test))
            shares, accuracies = np.transpose(scores)
            row(form, name, shares.mean(), shares.min(), accuracies.mean())


def trace_shares(model, train, test, epochs):
    """The share on the cause before each epoch of the method and after the last, with no stop."""
    trainer = Trainer.from_dataset(model, model.build_training_set(train["text"], train["label"]))
    parts = model.recipe_.encoder, model.extractor_, model.selector_, model.predictor_
    model.set_fitted_attributes(highlighter_=WordHighlighter(*parts))
    shares = []
    for stage in trainer.build_stages():
        optimizers = trainer.build_optimizers(stage)
        for _ in range(epochs if stage.name == MAIN else stage.epochs):
            if stage.name == MAIN:
                shares.append(score_highlights(model, test)[0])
            trainer.history.append(trainer.run_epoch(stage, optimizers))
    return [*shares, score_highlights(model, test)[0]]


def print_curve(args):
    header("Steps", *(100 * epoch for epoch in range(args.epochs + 1)))  # 2,700 rows by 27
    for name in "mcd-gru", "rnp-gru":
        curves = [
            trace_shares(
                configure_method(name, "tokens", seed, args.device),
                *generate_corpora("tokens"),
                args.epochs,
            )
            for seed in args.seeds
        ]
        row(name, *(f"{share:.2f}" for share in np.mean(curves, 0)))


if __name__ == "__main__":
    tables = {"forms": print_forms, "curve": print_curve}
    parser = argparse.ArgumentParser(description=__doc__)
    for option, choices in {"tables": tables, "forms": FORMS}.items():
        parser.add_argument(f"--{option}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["mcd", "sieve"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--epochs", type=int, default=6, help="of the curve")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    for table in arguments.tables:
        with tw.sharing_states():
            tables[table](arguments)
        print()
