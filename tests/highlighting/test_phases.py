"""The phased base class, through MCD."""

import copy
from dataclasses import dataclass

import pytest
import torch
from torch.nn import functional as F

from tellwhy.core.errors import TellwhyError
from tellwhy.highlighting import (
    MCD,
    Contiguity,
    CrossEntropy,
    Discrepancy,
    GRUEncoder,
    HighlightSupervision,
    Sparsity,
)
from tests.highlighting.small import TOY, moved, prepared, quick, weights

NONE = {"shared_losses": (), "predictor_losses": (), "generator_losses": ()}
FULL = CrossEntropy(logits="full_class_logits")


@pytest.mark.parametrize(
    ("where", "loss", "first", "second"),
    [
        ("predictor_losses", CrossEntropy(), {"predictor"}, set()),
        ("predictor_losses", FULL, {"predictor"}, set()),
        ("generator_losses", Discrepancy(), set(), {"generator"}),
        ("generator_losses", FULL, set(), set()),
        ("shared_losses", Sparsity(), {"generator"}, {"generator"}),
        ("shared_losses", Contiguity(), {"generator"}, {"generator"}),
        ("shared_losses", HighlightSupervision(), {"generator"}, {"generator"}),
        ("shared_losses", CrossEntropy(), {"predictor"}, {"generator"}),
    ],
)
def test_which_network_each_loss_moves_in_each_phase(where, loss, first, second):
    model = quick(**NONE | {where: (loss,)})
    batch, optimizer_group = prepared(model, spans=TOY["spans"])
    seen, step = [], optimizer_group.step

    def watched(*args):
        before = weights(model)
        terms = step(*args)
        seen.append(moved(model, before))
        return terms

    optimizer_group.step = watched
    model.step(batch, optimizer_group)
    assert seen == [first, second]


def plain_step(generator, predictor, optimizers, numbers):
    """One batch of MCD, one text at a time through torch's own GRU."""
    width = max(map(len, numbers))

    def select():
        noise, masks = torch.rand(len(numbers), width), []
        for ids, uniform in zip(numbers, noise, strict=True):
            network = generator.encoder
            logits = generator.weigh(network.norm(network.gru(network.learned[ids])[0]))
            logits = logits + F.pad(uniform[: len(ids), None].logit(), (1, 0))
            soft = logits.softmax(1)[:, 1]
            masks.append(logits.argmax(1) + soft - soft.detach())
        sparsity = (torch.cat(masks).mean() - 0.15).abs()
        changes = torch.cat([(m[1:] - m[:-1]) for m in masks])
        # Rounding must not give a sign to the difference of two equal marks.
        return masks, 6 * sparsity + 6 * (changes * changes.round().detach()).mean()

    def predict(masks):
        network = predictor.encoder
        states = [
            network.gru(network.learned[i] * m[:, None])[0]
            for i, m in zip(numbers, masks, strict=True)
        ]
        return predictor.classify(torch.stack([tensor.max(0).values for tensor in states]))

    def descend(loss, *stepping):
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        for optimizer in stepping:
            optimizer.step()
        return loss.item()

    everything = [torch.ones(len(ids)) for ids in numbers]
    labels = torch.tensor((TOY["label"][: len(numbers)] == "positive").tolist()).long()
    masks, penalty = select()
    entropies = F.cross_entropy(predict([m.detach() for m in masks]), labels)
    entropies += F.cross_entropy(predict(everything), labels)
    first = descend(0.9 * entropies + penalty, *optimizers)
    masks, penalty = select()
    full, kept = predict(everything).softmax(1), predict(masks).softmax(1)
    return first + descend((full * (full / kept).log()).sum(1).mean() + penalty, optimizers[0])


def test_several_steps_match_a_plain_restatement():
    encoder = GRUEncoder(width=8, units=6, dropout=0)
    model = quick(preset="paper", encoder=encoder, learning_rate=0.01)
    batch, optimizer_group = prepared(model, rows=4)
    plain, start = copy.deepcopy(model.networks_), weights(model)
    optimizers = [torch.optim.Adam(network.parameters(), 0.01) for network in plain.values()]
    ids = batch.features["numbers"][batch.words]
    numbers = [row[real > 0] for row, real in zip(ids, batch.mask, strict=True)]
    for step in range(4):
        torch.manual_seed(step)
        loss = model.step(batch, optimizer_group)["loss"]
        torch.manual_seed(step)
        assert loss == pytest.approx(plain_step(*plain.values(), optimizers, numbers), rel=1e-4)
    assert moved(model, start) == {"generator", "predictor"}
    torch.testing.assert_close(weights(model), plain.state_dict(), atol=2e-4, rtol=0)


def test_hooks_get_a_fresh_selection_and_a_copy_that_is_detached_in_the_first_phase():
    calls = []

    @dataclass(frozen=True, kw_only=True)
    class Watched(MCD):
        def phase_class_logits(self, batch, highlight_mask, selection):
            calls.append((highlight_mask, selection))
            return super().phase_class_logits(batch, highlight_mask, selection)

    model = quick(Watched)
    model.step(*prepared(model))
    assert [[tensor.requires_grad for tensor in call] for call in calls] == [
        [True, False],
        [True, True],
    ]
    assert all(torch.equal(*call) for call in calls)
    assert not torch.equal(calls[0][0], calls[1][0])


def test_training_counts_a_shared_loss_twice_and_validation_once():
    @dataclass(frozen=True, kw_only=True)
    class One(Sparsity):
        def __call__(self, values):
            return 1 + 0 * values["highlight_mask"].sum()

    (epoch,) = quick(shared_losses=(One(),)).fit(TOY["text"], TOY["label"]).history_
    for side, shared in (("train", 2), ("validation", 1)):
        terms = epoch[side]
        assert terms["one"] == shared
        others = terms["class"] + terms["full_class"] + terms["discrepancy"]
        assert terms["loss"] == pytest.approx(shared + others)


def test_refusals():
    with pytest.raises(TellwhyError, match="its own encoder"):
        MCD(shared_encoder=True)
    with pytest.raises(TellwhyError, match="supervision names none"):
        MCD(supervision=1)
    with pytest.raises(TellwhyError, match="needs gold spans"):
        quick(supervision=1, supervision_phase="shared").fit(TOY["text"], TOY["label"])


@pytest.mark.parametrize("warm_start", [0, 1])
def test_supervision_teaches_the_generator_marks_that_the_label_does_not_need(warm_start):
    marks = [[[text.index("went"), text.index("went") + 4]] for text in TOY["text"]]
    settings = {"keep": 0.05, "epochs": 3, "batch_size": 8, "learning_rate": 0.03, "smoothing": 0}
    scores = []
    for weight in (0, 20):
        model = quick(
            supervision=weight, supervision_phase="shared", warm_start=warm_start, **settings
        )
        model.fit(TOY["text"], TOY["label"], spans=marks)
        scores.append(model.evaluate(TOY["text"], spans=marks)["highlight_f1"])
    assert scores[0] < 0.5 < 0.85 < scores[1]
