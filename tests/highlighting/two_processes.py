"""Fits every method, and saves the weights after each step. Run alone or under torchrun."""

import sys

import torch
from safetensors.torch import save_file

from tellwhy.core import processes
from tellwhy.highlighting import optimization, training
from tellwhy.workflows.highlight import highlight
from tests.highlighting.small import SHORT, TOY, WORD_LEVEL, quick


def fit_all(frozen_model):
    steps, step = {}, optimization.OptimizerGroup.step

    def recorded(self, *args):
        terms = step(self, *args)
        flat_weights = [
            weight.detach().flatten() for group in self.weights.values() for weight in group
        ]
        steps[f"{len(steps):04}"] = torch.cat(flat_weights)
        return terms

    # Batches of 21 are uneven, and the last has so few rows that one process may get none.
    models = [quick(method, batch_size=21) for method in WORD_LEVEL]
    models += [quick(shared_losses=()), quick(encoder=frozen_model, warm_start=1)]
    optimization.OptimizerGroup.step = recorded
    try:
        for model in models:
            model.fit(SHORT, TOY["label"])
        quick(batch_size=1).fit(SHORT[:10], TOY["label"][:10])
    finally:
        optimization.OptimizerGroup.step = step
    return steps


if __name__ == "__main__":
    folder, frozen_model = sys.argv[1:]
    training._FEWEST_STEPS = 1
    save_file(fit_all(frozen_model), f"{folder}/{processes.rank()}.safetensors")
    highlight(TOY, out=f"{folder}/run", method=quick(), test=TOY[:9])
