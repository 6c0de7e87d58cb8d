"""States with a known direction of truth."""

import torch

from tellwhy.probing import Activations

ORIGIN = {"depth": 2}


def planted(
    rows=200, answers=2, templates=1, width=24, share=None, signal=3.0, output_signal=1.0, seed=0
):
    """Activations and their labels. Layer 0 is constant, layer 1 noise, and layer 2 holds truth.

    `share` of the rows have the last answer. `output_signal` scales it in the model's outputs.
    """
    fixed, generator = torch.Generator().manual_seed(0), torch.Generator().manual_seed(seed + 1)
    truth = torch.nn.functional.normalize(torch.randn(width, generator=fixed), dim=0)
    words = 10 * torch.randn(templates, answers, 3, width, generator=fixed)

    def states(labels):
        one_hot = torch.nn.functional.one_hot(labels, answers)[:, None].float()
        noise = 0.5 * torch.randn(len(labels), templates, answers, 3, width, generator=generator)
        noise += 0.5 * torch.randn(len(labels), 1, 1, 3, width, generator=generator)
        noise[:, :, :, 0] = 0
        noise[:, :, :, 2] += signal * one_hot[..., None] * truth
        return words + noise, one_hot

    labels = torch.randint(answers, (rows,), generator=generator)
    if share is not None:
        labels = (torch.rand(rows, generator=generator) < share).long() * (answers - 1)
    row_states, one_hot = states(labels)
    logits = 3 * output_signal * one_hot + torch.randn(
        rows, templates, answers, generator=generator
    )
    anchor_states, anchor_one_hot = states(torch.arange(answers).repeat(8))
    anchors = Activations(
        anchor_states, (0, 1, 2), (3 * output_signal * anchor_one_hot).expand(-1, templates, -1)
    )
    activations = Activations(row_states, (0, 1, 2), logits.log_softmax(-1), anchors, origin=ORIGIN)
    return activations, labels.numpy()


def sides(data, layer=2):
    return tuple(data.states[:, 0, :, layer].unbind(1))


def cosine(first, second):
    first, second = (torch.as_tensor(vector).double().flatten() for vector in (first, second))
    return float(torch.cosine_similarity(first, second, dim=0))
