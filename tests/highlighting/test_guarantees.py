"""What must hold of a highlight, with every encoder."""

import numpy as np
import pytest
import torch
from rich.console import Console

from tellwhy.core.errors import TellwhyError
from tellwhy.highlighting import FR, MCD, Explanation, GRUEncoder, toy_corpus
from tellwhy.highlighting.words import Corpus, split_words, word_spans
from tests.highlighting.small import KINDS, SHORT, TOY, encoder, fitted, prepared, quick, weights

ODD = [
    "",
    "the",
    " \n ",
    "  They  served\n\ncafe\u0301 au lait 👩‍👩‍👧, fresh!  ",
    "这家餐厅的汤很难喝 the",
    "<mask> </s> [SEP] \x00 \ud800 \u200b the",
    "the " * 9,
    " ".join(TOY["text"][:9]),
]


@pytest.fixture(scope="module", params=KINDS)
def model(request, tiny_folder):
    return fitted(encoder=encoder(request.param, tiny_folder), keep=0.3)


def batch_of(model, *texts):
    return (
        model.get_highlighter()
        .extract_features(Corpus.from_words([split_words(t) for t in texts]))
        .batch(np.arange(len(texts)))
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", [MCD, FR])
def test_a_word_outside_the_highlight_cannot_move_the_prediction(
    method, kind, tiny_folder, monkeypatch
):
    model = fitted(method, encoder=encoder(kind, tiny_folder))
    selection = torch.tensor([[0.0, 1, 0, 1, 1, 0]])
    texts = (
        "We served the fresh soup today",
        "Unbelievably, served awful. fresh soup 👍👍",
        "We served the They soup today",
    )
    # A matrix product rounds by the rows beside it, so in float32 a faint leak could hide.
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    torch.set_default_dtype(torch.float64)
    try:
        predictor, batches = model.predictor_.double(), [batch_of(model, text) for text in texts]
        same, outside, inside = (predictor(batch, selection.double()) for batch in batches)
    finally:
        torch.set_default_dtype(torch.float32)
    assert (same - outside).abs().max() < 1e-13
    assert (same - inside).abs().max() > 1e-4


def test_the_probability_is_the_predictors_for_the_spans_shown(model):
    explanation = model.explain(TOY["text"][0])
    shown = [
        any(a <= start < b for a, b in explanation.spans)
        for start, _ in word_spans(explanation.text)
    ]
    words = [
        word if kept else "x" for word, kept in zip(explanation.text.split(), shown, strict=True)
    ]
    logits = model.predictor_(batch_of(model, " ".join(words)), torch.tensor([shown]).float())
    assert explanation.probability == pytest.approx(logits.softmax(1).max().item(), abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_reaches_kept_and_dropped_words(kind, tiny_folder):
    model = quick(encoder=encoder(kind, tiny_folder), shared_losses=())
    batch, _ = prepared(model, rows=2)
    values = model.values(batch)
    mask, head = values["highlight_mask"], model.generator_.weigh.weight
    by_word, at_head = torch.autograd.grad(values["class_logits"][:, 0].sum(), [mask, head])
    assert 0 < mask.sum() < batch.mask.sum()
    assert by_word[batch.mask > 0].abs().min() > 0
    assert at_head.abs().sum() > 0


def test_odd_texts_keep_their_place_and_get_whole_words(model):
    explanations = model.explain(ODD)
    assert [explanation.text for explanation in explanations] == ODD
    assert [bool(explanation.spans) for explanation in explanations] == [
        bool(text.strip()) for text in ODD
    ]
    assert [explanation.label is None for explanation in explanations] == [
        not text.strip() for text in ODD
    ]
    for explanation in explanations:
        starts, ends = ({word[side] for word in word_spans(explanation.text)} for side in (0, 1))
        assert all(start in starts and end in ends for start, end in explanation.spans)
    assert model.explain([]) == []
    assert model.explain("").spans == []


@pytest.mark.parametrize("texts", [ODD, []])
def test_answer_gives_the_probabilities_and_the_spans(model, texts):
    probabilities, spans = model.answer(texts)
    assert probabilities.shape == (len(texts), 2)
    np.testing.assert_array_equal(probabilities, model.predict_proba(texts))
    assert spans == [explanation.spans for explanation in model.explain(texts)]


def test_a_text_scores_the_same_alone_and_in_a_batch(model):
    texts = [*ODD, *SHORT[:8]]
    for text, together in zip(texts, model.explain(texts), strict=True):
        alone = model.explain(text)
        assert alone.spans == together.spans
        assert alone.probability == pytest.approx(together.probability, abs=1e-5, nan_ok=True)


def test_every_word_beyond_the_window_is_read(model):
    long = "the film was good " * 200
    batches = [batch_of(model, long + last) for last in ("They", "We")]
    assert batches[0].mask.shape == (1, 801)
    scores = [model.generator_.score(batch)[0][0, -1] for batch in batches]
    logits = [
        model.predictor_(batch, (torch.arange(801) == 800).float()[None]) for batch in batches
    ]
    assert scores[0] != scores[1]
    assert not torch.equal(*logits)


@pytest.mark.parametrize("keep", [0.15, 0.5])
@pytest.mark.parametrize("warm_start", [0, 1])
def test_inference_is_deterministic_and_holds_the_target(keep, warm_start):
    train, new = toy_corpus(400), toy_corpus(1200, seed=1)["text"]
    model = quick(keep=keep, warm_start=warm_start).fit(train["text"], train["label"])
    scores, explanations = model.evaluate_and_explain(new, erased_words=1)
    assert scores["kept"] == pytest.approx(keep, abs=0.03)
    assert model.explain(new) == explanations


def test_gold_spans_are_unused_unless_asked_for():
    fits = [quick().fit(TOY["text"], TOY["label"], spans=spans) for spans in (None, TOY["spans"])]
    torch.testing.assert_close(*map(weights, fits), atol=0, rtol=0)


def test_the_default_finds_the_evidence_and_not_the_cue(real_schedule):
    train, test = toy_corpus(400, cue=0.9), toy_corpus(200, cue=0.5, seed=1)
    model = MCD(keep=0.1)
    scores = model.fit(train["text"], train["label"]).evaluate(*test.T.to_numpy())
    assert scores["highlight_precision"] >= 0.9
    assert scores["accuracy"] >= 0.98
    assert not model.best_epoch_["collapses"]


def test_a_sorted_file_with_a_rare_class_and_gaps(real_schedule):
    data = toy_corpus(120, classes=3).sort_values("label")
    texts = [*data["text"], "one of a kind", "no label", ""]
    labels = [*data["label"].map({"negative": 3, "neutral": 20, "positive": 100}), 7, None, 3]
    model = quick(warm_start=1, learning_rate=0.02, batch_size=8, encoder=GRUEncoder(units=16))
    model.fit(texts, labels)
    assert model.classes_ == [3, 7, 20, 100]
    assert {labels[row] for row in model.validation_rows_} == {3, 20, 100}
    assert model.evaluate(texts[:120], labels[:120])["accuracy"] > 0.9
    with pytest.raises(TellwhyError, match="'5' was not seen in training"):
        model.evaluate(texts[:1], [5])


def test_groups_stay_on_one_side_of_the_validation_split():
    groups = np.arange(48) // 2
    held = quick().fit(TOY["text"], TOY["label"], groups=groups).validation_rows_
    assert len(held) == 2 * len(set(groups[held])) > 0


def test_soft_targets_are_learned_as_probabilities():
    model = quick(epochs=4, learning_rate=0.05, batch_size=8)
    model.fit(SHORT, np.tile([0.2, 0.8], (48, 1)), classes=["yes", "no"])
    assert set(model.predict(SHORT)) == {"no"}
    assert model.predict_proba(SHORT)[:, 1].mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("wins", [0, 1])
def test_soft_targets_in_which_a_class_hardly_wins(wins):
    soft = np.tile([0.1, 0.9], (48, 1))
    soft[:wins] = [0.7, 0.3]
    model = quick(warm_start=1, learning_rate=0.05).fit(SHORT, soft, classes=["yes", "no"])
    assert set(model.predict(SHORT)) == {"no"}
    assert all(model.answer(SHORT)[1])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: MCD(keep=15), "keep must be a share"),
        (lambda: MCD(epochs=-1), "0 or more"),
        (lambda: MCD(preset="paper", epochs=0), "cold start"),
        (lambda: MCD(encoder="bert", vectors="glove.txt"), "Only the gru"),
        (lambda: MCD(divergence="other"), "must be one of"),
        (lambda: quick().fit("text", ["a"]), "list or a column"),
        (lambda: quick().fit(["a", "b"], ["x"]), "2 texts and 1 labels"),
        (lambda: quick().fit(["a", "b"], ["x", "x"]), "two classes"),
        (lambda: quick().fit([], []), "two classes"),
        (lambda: quick().fit(["a", "b"], ["x", "y"]), "held out"),
        (lambda: quick().fit(["a", "b"], [[0.5, 0.9], [1, 0]]), "sum to 1"),
        (lambda: quick().fit(["a"] * 1001, range(1001)), "limit is 1,000 classes"),
        (lambda: quick().fit(["a" * 1_000_001, "b"], [0, 1]), "limit is 1,000,000"),
        (lambda: fitted().evaluate(["we"], spans=[[[0, 3]]]), "spans of row 1"),
    ],
)
def test_bad_input_is_refused(action, message):
    with pytest.raises(TellwhyError, match=message):
        action()


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = fitted()
    before = model.explain(SHORT)
    with pytest.raises(TellwhyError):
        model.fit(["a"], ["x"])
    assert model.explain(SHORT) == before


def test_a_users_text_stays_text():
    explanation = Explanation("<script> [red]bad[/red] \x1b[2J", "<b>", 0.9, [(9, 23)])
    assert explanation.phrases == ["[red]bad[/red]"]
    assert (
        "&lt;b&gt;</b> (0.90): &lt;script&gt; <mark>[red]bad[/red]</mark>"
        in explanation._repr_html_()
    )
    console = Console(width=200)
    with console.capture() as shown:
        console.print(explanation)
    assert "<script> [red]bad[/red] \\x1b[2J" in shown.get()
    assert "\x1b" not in str(explanation)
