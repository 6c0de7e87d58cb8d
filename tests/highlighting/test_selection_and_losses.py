import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tellwhy.core.errors import TellwhyError
from tellwhy.highlighting import (
    Contiguity,
    CrossEntropy,
    Discrepancy,
    HighlightSupervision,
    Sparsity,
    selection,
)
from tellwhy.highlighting.losses import compute_loss_terms

ROWS = st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=7), min_size=1, max_size=5)


def padded(rows):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row).float() for row in rows], True)


@given(ROWS)
def test_penalties_count_real_words_only(rows):
    values = {"highlight_mask": padded(rows), "mask": padded([[1] * len(row) for row in rows])}
    changes = [abs(row[t] - row[t - 1]) for row in rows for t in range(1, len(row))]
    share = sum(map(sum, rows)) / sum(map(len, rows))
    assert Sparsity()(values | {"keep": 0.3}) == pytest.approx(abs(share - 0.3), abs=1e-6)
    assert Contiguity()(values) == pytest.approx(np.mean(changes) if changes else 0, abs=1e-6)


def test_each_divergence_has_its_own_order():
    full, kept = np.array([0.7, 0.2, 0.1]), np.array([0.2, 0.2, 0.6])
    values = {
        "full_class_logits": torch.tensor(np.log([full, full])) + 3,
        "class_logits": torch.tensor(np.log([kept, kept])),
    }

    def kl(p, q):
        return (p * np.log(p / q)).sum()

    middle = (full + kept) / 2
    assert Discrepancy()(values) == pytest.approx(kl(full, kept))
    assert Discrepancy(divergence="reverse-kl")(values) == pytest.approx(kl(kept, full))
    js = (kl(full, middle) + kl(kept, middle)) / 2
    assert Discrepancy(divergence="js")(values) == pytest.approx(js)


def test_supervision_skips_rows_without_marks():
    values = {
        "highlight_logits": torch.tensor([[2.0, -1.0], [9.0, 9.0]]),
        "gold": torch.tensor([[1.0, 0.0], [-1.0, -1.0]]),
        "mask": torch.ones(2, 2),
    }
    expected = (math.log1p(math.exp(-2)) + math.log1p(math.exp(-1))) / 2
    assert HighlightSupervision()(values) == pytest.approx(expected)


def test_a_loss_that_reads_an_unknown_name_is_refused():
    with pytest.raises(TellwhyError, match="reads 'other_logits', but there are only mask"):
        compute_loss_terms([CrossEntropy(logits="other_logits")], {"mask": torch.ones(1, 1)})


def test_a_draw_is_binary_with_the_right_chance_and_a_gradient():
    logits = torch.full((200, 100), 0.8, requires_grad=True)
    drawn = selection.sample_mask(logits, torch.ones(200, 100))
    assert set(drawn.unique().tolist()) == {0, 1}
    assert drawn.mean().item() == pytest.approx(torch.tensor(0.8).sigmoid().item(), abs=0.01)
    drawn.sum().backward()
    pair = torch.stack([torch.zeros_like(logits), logits.detach()], -1).requires_grad_()
    torch.nn.functional.gumbel_softmax(pair, hard=True)[..., 1].sum().backward()
    assert logits.grad.mean() == pytest.approx(pair.grad[..., 1].mean().item(), abs=0.003)


@given(st.floats(0.1, 0.9), st.integers(0, 100))
def test_the_threshold_holds_the_share_and_leaves_no_text_empty(keep, seed):
    draws = torch.Generator().manual_seed(seed)
    scores = torch.randn(10, 20, generator=draws) + 5 * torch.randn(10, 1, generator=draws)
    mask = torch.ones(10, 20)
    best = selection.best_word(scores, mask)
    cut = selection.threshold(scores.flatten().numpy(), best.flatten().numpy(), keep)
    kept = selection.threshold_mask(scores - cut, mask)
    assert kept.mean().item() == pytest.approx(keep, abs=0.011)
    assert kept.sum(1).min() >= 1


def test_evidence_matches_a_sum_over_every_pair_of_words():
    attention, support, pauses = torch.randn(9), torch.randn(9), (torch.rand(9) > 0.6).float()
    row_values = (attention + 1.25 * support.sigmoid().log()).log_softmax(0)
    index = torch.tensor([t / 1.3 / 9**0.25 + 2 * pauses[:t].sum() for t in range(9)])
    nearness = (-(index[:, None] - index).abs()).exp()
    mean = nearness / nearness.sum(1, keepdim=True)
    plain = (
        0.9 * (mean @ row_values.exp()).log()
        + 0.1 * row_values
        + 1.25 * (mean @ support.sigmoid()).log()
    )
    inputs = (torch.cat([x, torch.ones(4)])[None] for x in (attention, support, pauses))
    mask = (torch.arange(13) < 9).float()[None]
    actual = selection.evidence(
        next(inputs), next(inputs), mask, next(inputs), 1, selection.Spreading()
    )
    torch.testing.assert_close(actual[0, :9], plain - 0.35 * plain.max())
