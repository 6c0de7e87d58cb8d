"""Models and data small enough to train in a moment."""

import numpy as np
import torch

from tellwhy.highlighting import (
    MCD,
    METHODS,
    FrozenEncoder,
    GRUEncoder,
    Sieve,
    TunedEncoder,
    toy_corpus,
)
from tellwhy.highlighting.training import Trainer

TOY = toy_corpus(48)
GRU = GRUEncoder(width=8, units=6)
KINDS = ["gru", "frozen", "tuned"]
WORD_LEVEL = [method for method in METHODS.values() if method is not Sieve]
# Each has a word that the GRU will learn.
SHORT = [" ".join([*text.split()[: 1 + row % 7], "the"]) for row, text in enumerate(TOY["text"])]


def encoder(kind, tiny_folder, architecture="bert", **options):
    if kind == "gru":
        return GRU
    encoder_class = {"frozen": FrozenEncoder, "tuned": TunedEncoder}[kind]
    return encoder_class(model=tiny_folder(architecture), **options)


def quick(method=MCD, **settings):
    fast = {
        "encoder": GRU,
        "warm_start": 0,
        "epochs": 1,
        "batch_size": 24,
        "learning_rate": 1e-3,
        "precision": "float32",
    }
    return method(**fast | settings)


def fitted(method=MCD, **settings):
    return quick(method, **settings).fit(SHORT, TOY["label"])


def build_trainer(model, **options):
    return Trainer.from_dataset(
        model, model.build_training_set(TOY["text"], TOY["label"], **options)
    )


def prepared(model, rows=8, **options):
    """A batch, and the optimizers of the method's own stage, before any step."""
    trainer = build_trainer(model, **options)
    model.networks_.train()
    optimizer_group = trainer.build_optimizers(trainer.build_stages()[-1])
    return trainer.examples.batch(np.arange(rows), 0), optimizer_group


def weights(model):
    return {name: value.clone() for name, value in model.networks_.state_dict().items()}


def moved(model, before):
    """The networks whose weights are no longer those."""
    now = weights(model)
    return {name.partition(".")[0] for name in now if not torch.equal(now[name], before[name])}
