"""Fitting CCS, against the notebook's loop."""

from functools import partial

import torch

import tellwhy as tw
from benchmarks.tasks import FLAN_ROWS, ProbeDataset, arguments, header, row, timed
from tellwhy.probing import DEFAULT_MODEL
from tests.probing.plain import notebook_ccs


def generated(layers, rows, width):
    """(x0, x1), each [row, layer, width], with a planted direction and noise of uneven variance."""
    labels = torch.randint(2, (rows,))
    signal = (2 * labels - 1)[:, None, None] * torch.randn(layers, width) * 0.1
    scales = torch.arange(1, width + 1) ** -0.5 * 4
    shared = torch.randn(rows, layers, width) * scales
    return tuple(
        shared + s * signal + 0.3 * scales * torch.randn_like(shared) for s in (-1, 1)
    ), labels


def plain(x0, x1):
    """The notebook's loop: the best of 10 restarts of 1,000 epochs, one after another."""
    starts = (torch.nn.Linear(x0.shape[1], 1) for _ in range(10))
    fits = [notebook_ccs(x0, x1, start.weight.data, start.bias.data, 1000) for start in starts]
    weight = min(fits, key=lambda fit: fit[2])[0]
    return lambda new0, new1: ((new1 - x1.mean(0)) - (new0 - x0.mean(0))) @ weight


def with_probe(probe, x0, x1):
    probe.fit((x0, x1))
    return lambda *new: torch.from_numpy(probe.decision_function(new))


def cases(data):
    """Training and held-out rows, each as (x0, x1, labels), of one layer."""
    for name in ("amazon", "rte", "cities"):
        parts = ProbeDataset.extract(data, DEFAULT_MODEL, name, FLAN_ROWS[name]).split()
        yield name, *((*part.states.read(-1)[0], torch.tensor(part.labels)) for part in parts)
    (x0, x1), labels = generated(1, 1400, 4096)
    yield (
        "generated",
        *zip(*(each.split(1000) for each in (x0[:, 0], x1[:, 0], labels)), strict=True),
    )


def speed(data):
    """Each fit runs once, after a small one that pays for imports. Training labels set its sign."""
    fits = {"Plain loop": plain, "CCS.notebook()": partial(with_probe, tw.CCS.notebook())}
    fits["CCS()"] = partial(with_probe, tw.CCS())
    notebook_ccs(*torch.randn(2, 8, 4), torch.ones(4), torch.ones(1), 1)
    for fit in list(fits.values())[1:]:
        fit(*torch.randn(2, 8, 4))
    header("Set", "Rows x width", *fits)
    for name, train, held in cases(data):
        cells = []
        for fit in fits.values():
            score, seconds = timed(fit, *train[:2])
            seen, new = (((score(*x) > 0) == y).float().mean() for *x, y in (train, held))
            cells.append(f"{seconds:.2f} s, {new if seen > 0.5 else 1 - new:.2f}")
        row(name, "{:,} x {:,}".format(*train[0].shape), *cells)


if __name__ == "__main__":
    torch.manual_seed(0)
    speed(arguments(__doc__).data)
