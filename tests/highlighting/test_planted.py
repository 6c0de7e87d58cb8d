"""A planted cause beside an easier correlate: the objective must decide what is selected."""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tellwhy as tw
from tellwhy.highlighting.sieve.passages import Passages
from tellwhy.highlighting.sieve.word_predictor import WordPredictor
from tellwhy.highlighting.training import Trainer, find_last_improvement
from tests.highlighting.small import SHORT, fitted

TRAIN = tw.planted_corpus(1200, causes=15)
TEST = tw.planted_corpus(200, causes=15, cue=0.5, seed=1)
SMALL = {"encoder": tw.GRUEncoder(width=32, units=16), "keep": 0.1, "batch_size": 48}
RECIPE_OF_0_2 = {"warm_start": 3, "epochs": 3, "learning_rate": 1e-3, "generator_rate": 0.02}


def compute_cause_share(model):
    explanations = model.fit(TRAIN["text"], TRAIN["label"]).explain(TEST["text"])
    spans = [explanation.spans for explanation in explanations]
    return tw.highlight_scores(TEST["text"], spans, TEST["spans"])["highlight_precision"]


def test_mcd_finds_the_cause_and_stops_by_itself():
    model = tw.MCD(**SMALL)
    assert compute_cause_share(model) >= 0.9
    assert model.history_[-1]["epoch"] < model.recipe_.epochs


@pytest.mark.parametrize(
    ("alone", "min_rows", "uses_prior"), [(0.1, 1, False), (0.3, 1, True), (0.1, 100, True)]
)
def test_the_prior_is_dropped_if_the_generator_alone_halves_the_loss(
    alone, min_rows, uses_prior, monkeypatch, tmp_path
):
    def validate(self, _):
        entropy = alone if self.model.selector_ is self.model.generator_ else 0.4
        return {"validation": {"cross_entropy": entropy}, "collapses": []}

    monkeypatch.setattr(Trainer, "_validate", validate)
    monkeypatch.setattr("tellwhy.highlighting.training._MIN_ROWS_TO_DROP_PRIOR", min_rows)
    model = fitted(warm_start=1)
    model.save(tmp_path / "run")
    loaded = tw.load(tmp_path / "run")
    assert loaded.explain(SHORT) == model.explain(SHORT)
    assert (loaded.selector_ is not loaded.generator_) == uses_prior
    assert model.best_epoch_.get("uses_prior", True) == uses_prior


def test_a_prior_and_a_slow_generator_keep_the_correlate():
    assert compute_cause_share(tw.MCD(**SMALL, **RECIPE_OF_0_2, sparsity=1)) < 0.5


def test_over_a_pretrained_encoder_the_objective_overrules_the_prior():
    encoder = tw.FrozenEncoder(model="intfloat/e5-small-v2", layer=1)
    with tw.sharing_states():
        assert compute_cause_share(tw.MCD(encoder=encoder, keep=0.1, epochs=0, warm_start=1)) < 0.7
        assert compute_cause_share(tw.MCD(encoder=encoder, keep=0.1, epochs=5)) >= 0.9


@pytest.mark.parametrize(("rounds", "lowest", "highest"), [(4, 0.9, 1), (0, 0, 0.8)])
def test_the_sieve_finds_the_cause_within_a_passage(rounds, lowest, highest):
    encoder = tw.FrozenEncoder(model="intfloat/e5-small-v2", layer=1, dropout=0.4)
    model = tw.Sieve(encoder=encoder, keep=0.1, rounds=rounds, batch_size=48)
    assert lowest <= compute_cause_share(model) <= highest


def test_the_example_runs():
    example = runpy.run_path(Path(__file__).parents[2] / "examples/mcd_planted_cause.py")
    assert set(example["compare_methods"](60, causes=2, epochs=1)) == {"mcd", "rnp"}


@pytest.mark.parametrize("form", ["tokens", "words", "sentences"])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_span_determines_the_label_and_the_cue_only_tends_to(form, classes):
    data = tw.planted_corpus(900, form=form, classes=classes, causes=10)
    causes = [text[a:b] for text, [(a, b)] in zip(data["text"], data["spans"], strict=True)]
    assert len(set(causes)) == len(set(zip(causes, data["label"], strict=True))) == 10 * classes
    words = data.assign(word=data["text"].str.replace(".", "").str.split()).explode("word")
    by_class = words.groupby("word")["label"].value_counts().unstack(fill_value=0)
    cues = by_class.loc[by_class.sum(axis=1).nlargest(2 * classes).index]
    assert cues.max(axis=1).sum() / 900 == pytest.approx(0.9, abs=0.04)


def test_word_gains_match_counts_with_each_text_left_out():
    texts, labels = TRAIN["text"][:60].tolist(), TRAIN["label"][:60].to_numpy()
    passages = Passages.from_texts(texts, None, 4)
    predictor = WordPredictor.fit(passages, labels, np.arange(50))
    prior = np.bincount(labels[:50]) / 50
    words = [word for passage in passages.distinct for word in passage.words]
    for word, gain, predicted in zip(words, *predictor, strict=True):
        seen = [labels[row] for row in range(50) if word in texts[row].split()]
        counts = Counter(seen)
        total = sum(np.log((counts[y] - 1 + prior[y]) / len(seen) / prior[y]) for y in seen)
        expected = total / (len(seen) + 2) / -(prior @ np.log(prior))
        assert gain == pytest.approx(np.clip(expected, 0, 1))
        assert counts[predicted] == max(counts.values(), default=0)


def test_training_goes_on_while_any_term_falls_though_the_sum_rises():
    terms = [(0.3, 0.0), (0.2, 0.2), (0.1, 0.4), (0.0999, 0.4), (0.2, 0.3)]
    losses = [{"full_class": a, "discrepancy": b, "loss": a + b} for a, b in terms]
    assert find_last_improvement([{"train": t, "validation": t} for t in losses]) == 3
