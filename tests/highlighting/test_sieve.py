import itertools
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F

import tellwhy as tw
from tellwhy.highlighting.sieve import phases, training
from tellwhy.highlighting.sieve.passages import Passages
from tests.highlighting.small import TOY

ODD = ["", "@shop !!!", "the food " * 300, "[SEP] the </s> soup", "the \ud83d soup", "the"]


@pytest.fixture(scope="module", autouse=True)
def few_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_FEWEST_STEPS", 20)
        yield


@pytest.fixture(scope="module", params=["bert", "t5", "gpt2"])
def model(request, tiny_folder):
    sieve = tw.Sieve(encoder=tiny_folder(request.param), epochs=1, keep=0.3, rounds=1)
    return sieve.fit(TOY["text"], TOY["label"])


def test_the_prediction_is_that_of_the_highlighted_words_alone(model):
    explanations = model.explain(TOY["text"][:12])
    alone = [" ".join(explanation.phrases) for explanation in explanations]
    predict = model.get_highlighter().predictor(alone, [""] * 12)
    again = predict([np.ones(len(text.split()), bool) for text in alone])
    assert np.allclose(model.predict_proba(TOY["text"][:12]), again, atol=1e-4)
    assert all(
        len(explanation.phrases) and " ".join(explanation.phrases) != explanation.text
        for explanation in explanations
    )


def test_the_network_gives_new_texts_what_training_saw(model):
    data = replace(model).build_training_set(TOY["text"], TOY["label"])
    runtime = tw.highlighting.encoders.base.Runtime(torch.device("cpu"))
    _, longest, passages, encoded = model._encode(data, runtime)
    trainer = training.HeadTrainer(passages, encoded, None, None, 0.3, 0)
    seen = trainer.outputs(model.network_.head, np.arange(len(passages.distinct)))
    served = model.get_highlighter().read(Passages.from_texts(data.texts, None, longest).distinct)
    for trained, exported in zip(seen, served, strict=True):
        assert np.allclose(trained, exported, atol=0.03)  # training keeps the states in bfloat16


def test_a_text_scores_the_same_alone_in_a_batch_and_after_saving(model, tmp_path):
    texts = [*ODD, *TOY["text"][:5]]
    probabilities, spans = model.answer(texts)
    assert np.isnan(probabilities[:2]).all() and spans[:2] == [[], []] and all(spans[2:])
    model.save(tmp_path / "run")
    loaded = tw.load(tmp_path / "run")
    for text, expected, row in zip(texts, probabilities, spans, strict=True):
        actual, marked = loaded.answer(text)
        assert marked == [row] and np.allclose(actual[0], expected, atol=1e-4, equal_nan=True)


def test_a_handle_a_link_or_punctuation_changes_nothing(model):
    plain = model.explain(TOY["text"][:8])
    noisy = model.explain(
        [f"@shop {explanation.text}!! https://t.co/x1 ..." for explanation in plain]
    )
    for before, after in zip(plain, noisy, strict=True):
        assert (after.label, after.probability) == (before.label, before.probability)
        assert [phrase.rstrip("!") for phrase in after.phrases] == before.phrases


def test_word_scores_are_above_zero_in_the_highlight_alone(model):
    explanation = model.explain("We paid by card. They served stale , soggy bread.")
    inside = [any(a <= start < b for a, b in explanation.spans) for start, _ in explanation.words]
    assert [score > 0 for score in explanation.word_scores] == inside


def test_evaluate_gives_the_scores_of_a_paper(model):
    few = TOY[:10]
    scores, explanations = model.evaluate_and_explain(few["text"], few["label"], few["spans"])
    spans, ranked = (
        [explanation.spans for explanation in explanations],
        [explanation.word_scores for explanation in explanations],
    )
    assert tw.highlight_scores(few["text"], spans, few["spans"], ranked).items() <= scores.items()
    assert {"aopc_sufficiency", "aopc_comprehensiveness", "evalx_accuracy"} <= set(scores)
    assert model.evaluate_and_explain(few["text"], erased_words=30)[0]["erased_rows"] == 2


def aspects(rows, agreement, seed):
    """Three passages a text. The first decides the label, and the others only go with it."""
    draw = np.random.default_rng(seed)
    labels = draw.integers(2, size=rows)
    agrees = (draw.random((rows, 3)) < agreement) | [True, False, False]
    meanings = draw.normal(size=(rows, 3, 12))
    meanings[..., 0] += 3 * np.where(agrees, 1, -1) * (2 * labels[:, None] - 1)
    meanings[..., 1:4] += 2 * np.eye(3)
    every = torch.arange(3 * rows)
    targets = F.one_hot(torch.tensor(labels)).float()
    flat = torch.tensor(meanings).float().flatten(0, 1)
    return phases.TrainingPassages(flat, torch.ones(3 * rows), every, every // 3, targets)


@pytest.mark.parametrize(("agreement", "least", "most"), [(0.9, 0.85, 1), (1, 0, 0.6)])
def test_the_phases_find_the_cause_among_its_correlates(agreement, least, most):
    relevance, curve = phases.relevance(aspects(1500, agreement, 0), 4, tw.Sieve().passage_loss)
    assert least <= (relevance.view(-1, 3).argmax(1) == 0).float().mean() <= most
    assert agreement == 1 or curve[-1] < curve[0]


def test_each_passage_is_predicted_by_a_regression_without_it():
    choice = aspects(8, 0.9, 0)
    choice = choice._replace(meanings=10 * choice.meanings, content=choice.content % 20)
    drawn, x = torch.rand(24), F.pad(choice.meanings, (0, 1), value=30.0)[choice.content].double()
    y, expected = choice.targets[choice.text].double() - 0.5, []
    for left_out, row in enumerate(x):
        weighted = x.T * drawn.index_fill(0, torch.tensor(left_out), 0)
        ridge = weighted @ x + phases._PREDICTOR_PENALTY * torch.eye(len(row))
        expected.append(row @ torch.linalg.solve(ridge, weighted @ y))
    actual, expected = phases._predictor_phase(choice, drawn), torch.stack(expected).float()
    torch.testing.assert_close(
        actual / actual.norm(), expected / expected.norm(), atol=1e-4, rtol=0
    )


def test_wrong_labels_do_not_send_the_choice_to_passages_that_say_nothing():
    draw, rows = torch.Generator().manual_seed(0), 600
    truth, meanings = torch.arange(rows) % 2, torch.randn(rows, 2, 384, generator=draw)
    meanings[:, 0, :8] += 2.0 * truth[:, None] - 1
    meanings[:, 0, 8:16] += 1  # what a passage with an opinion looks like
    labels = truth ^ (torch.rand(rows, generator=draw) < 0.2)
    every, targets = torch.arange(2 * rows), F.one_hot(labels).float()
    choice = phases.TrainingPassages(
        meanings.flatten(0, 1), torch.ones(2 * rows), every, every // 2, targets
    )
    relevance = phases.relevance(choice, 4, tw.Sieve().passage_loss)[0]
    assert (relevance.view(-1, 2).argmax(1) == 0).float().mean() > 0.7  # 0.5 is chance


def test_shares_give_the_expectation_over_every_draw():
    logits, losses, text = torch.randn(5), torch.rand(5), torch.tensor([0, 0, 1, 1, 1])
    first, second = logits[:2].softmax(0), logits[2:].softmax(0)
    draws = itertools.product(range(2), range(3))
    expected = sum(first[a] * second[b] * (losses[a] + losses[2 + b]) for a, b in draws)
    assert torch.isclose(phases.log_shares(logits, text, 2).exp() @ losses, expected)


def test_a_real_model_finds_the_evidence_and_not_the_cue():
    train, test = tw.toy_corpus(400, cue=0.9), tw.toy_corpus(60, seed=1)
    model = tw.Sieve(keep=0.1).fit(train["text"], train["label"])
    explanations = model.explain(test["text"])
    assert [explanation.label for explanation in explanations] == test["label"].tolist()
    for explanation, [(start, end)] in zip(explanations, test["spans"], strict=True):
        assert any(a < end and start < b for a, b in explanation.spans) and "day" not in str(
            explanation.phrases
        )


def test_the_predictor_sees_the_query_and_only_the_text_is_highlighted(tmp_path):
    draw = random.Random(0)
    rows = [(draw.choice(["good", "bad"]), draw.choice(["good", "bad"])) for _ in range(160)]
    table = pd.DataFrame(
        {
            "text": [f"the film was {stated} {row}" for row, (stated, _) in enumerate(rows)],
            "claim": [f"it is {claimed}" for _, claimed in rows],
            "label": ["agrees" if stated == claimed else "differs" for stated, claimed in rows],
        }
    )
    method = tw.Sieve(keep=0.5)
    results = tw.highlight(table, out=tmp_path / "run", method=method, query="claim")
    assert results["scores"]["accuracy"] > 0.9  # neither column alone beats chance
    answers = tw.predict(tmp_path / "run", table)
    assert (answers["prediction"] == table["label"]).mean() > 0.9
    assert not answers["evidence"].str.contains("it is").any()
    renamed = table.rename(columns={"claim": "q"})[:20]
    assert tw.evaluate(tmp_path / "run", renamed, query="q")["accuracy"] > 0.8
    with pytest.raises(tw.TellwhyError, match="claim"):
        tw.predict(tmp_path / "run", renamed)
    with pytest.raises(tw.TellwhyError, match="Give the queries"):
        tw.load(tmp_path / "run").predict(table["text"])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: tw.Sieve(encoder="gru"), "--method mcd"),
        (lambda: tw.Sieve(epochs=0), "above 0"),
        (lambda: tw.MCD(encoder="gru").fit(TOY["text"], TOY["label"], queries="Why?"), "sieve"),
    ],
)
def test_what_a_method_cannot_do_is_refused(action, message):
    with pytest.raises(tw.TellwhyError, match=message):
        action()
