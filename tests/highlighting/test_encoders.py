import copy

import numpy as np
import pytest
import torch
import transformers as tf

from tellwhy.core.errors import TellwhyError
from tellwhy.highlighting import (
    MCD,
    FrozenEncoder,
    GRUEncoder,
    TunedEncoder,
    sharing_states,
    training,
)
from tellwhy.highlighting.encoders import frozen, recurrence
from tellwhy.highlighting.encoders.recurrence import run_gru, run_packed
from tellwhy.highlighting.words import Corpus
from tellwhy.io.runs import Run
from tellwhy.modeling.estimator import load_part
from tests import tiny
from tests.highlighting.small import KINDS, SHORT, TOY, encoder, fitted, prepared, quick, weights


@pytest.mark.parametrize("block", [1, 12, 256])
@pytest.mark.parametrize("learns", [True, False])
def test_the_fast_gru_equals_torchs_with_every_gradient(learns, block, monkeypatch):
    monkeypatch.setattr(recurrence, "_WORDS_IN_CACHE", block)
    gru = torch.nn.GRU(5, 4, batch_first=True, bidirectional=True).double().requires_grad_(learns)
    table, index = torch.randn(6, 5).double().requires_grad_(learns), torch.randint(6, (4, 7))
    scale, lengths = torch.rand(4, 7).double().requires_grad_(), torch.tensor([3, 7, 1, 5])
    probe = torch.randn(4, 7, 8) * (torch.arange(7) < lengths[:, None])[..., None]
    actual = []
    for run in (run_gru, run_packed):
        states = run(gru, table, index, scale, lengths) * probe
        inputs = [scale, table, *gru.parameters()] if learns else [scale]
        actual.append([states, *torch.autograd.grad(states.sum(), inputs)])
    torch.testing.assert_close(*actual)


def test_bfloat16_is_not_the_default_even_where_the_processor_has_it(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    automatic, default = quick(precision="auto"), MCD(encoder="gru")
    prepared(automatic), prepared(default)
    assert automatic.generator_.mixed and not default.generator_.mixed


def test_the_papers_preset_has_the_papers_sizes_and_rates(tiny_folder):
    model = MCD(preset="paper")
    prepared(model)
    gru, recipe = model.generator_.encoder.gru, model.recipe_
    assert (gru.input_size, gru.hidden_size, recipe.encoder.dropout) == (100, 100, 0.2)
    assert isinstance(model.generator_.encoder.norm, torch.nn.LayerNorm)
    assert isinstance(model.predictor_.encoder.norm, torch.nn.Identity)
    assert (recipe.learning_rate, recipe.batch_size, recipe.warm_start) == (1e-4, 128, 0)
    assert [loss.weight for loss in model.criteria()] == [6, 6, 0.9, 0.9, 1]
    assert isinstance(MCD(preset="paper", encoder="x").resolve(9).encoder, TunedEncoder)
    assert isinstance(MCD(encoder="x").resolve(9).encoder, FrozenEncoder)


@pytest.mark.parametrize("header", ["", "3 2\n"])
def test_vectors_come_from_a_file_stay_frozen_and_are_saved(tmp_path, header):
    file = tmp_path / "vectors.txt"
    file.write_text(header + "the 1 2 \nThey 3 4\n. . 9 9\nunseen 5 6\n")
    model = fitted(encoder=GRUEncoder(vectors=str(file), units=4))
    file.unlink()
    features = (
        model.use()
        .get_highlighter()
        .extract_features(Corpus.from_words([["THE", "they!", "unseen", "other"]]))
        .features
    )
    assert features["vectors"][features["numbers"]].tolist() == [[1, 2], [3, 4], [5, 6], [3, 4]]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"the 1 2\nwe 1\n", "Line 2"), (b"\xff\xfe\x00", "text form"), (b"zzz 1\n", "no vector for")],
)
def test_a_bad_vector_file_is_refused(tmp_path, content, message):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(TellwhyError, match=message):
        fitted(encoder=GRUEncoder(vectors=str(tmp_path / "vectors")))


@pytest.mark.parametrize("architecture", ["bert", "roberta", "deberta-v2", "albert", "bart"])
def test_frozen_states_are_the_models_own(tiny_folder, architecture):
    directory = tiny_folder(architecture)
    model = fitted(encoder=FrozenEncoder(model=directory))
    rows = [["the", "film", "wasn't", "good"], ["awful"]]
    actual = model.get_highlighter().extract_features(Corpus.from_words(rows)).features["states"]
    tokenizer, whole = (
        tf.AutoTokenizer.from_pretrained(directory),
        tf.AutoModel.from_pretrained(directory),
    )
    whole = whole.get_encoder() if architecture == "bart" else whole
    expected = []
    for words in rows:
        ids = tokenizer(" " + " ".join(words), return_tensors="pt").input_ids
        states = whole(ids, output_hidden_states=True).hidden_states
        sizes = [len(tokenizer.tokenize(" " + word)) for word in words]
        pieces = states[3 if architecture == "albert" else 2][0, 1:-1].split(sizes)
        expected += [piece.mean(0) for piece in pieces]
    restored = actual * model.extractor_.spread + model.extractor_.centre
    torch.testing.assert_close(restored, torch.stack(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["frozen", "tuned"])
@pytest.mark.parametrize("architecture", ["t5", "gpt2"])
def test_other_architectures_serve_too(tiny_folder, kind, architecture):
    model = fitted(encoder=encoder(kind, tiny_folder, architecture))
    np.testing.assert_allclose(
        model.predict_proba(SHORT)[0], model.predict_proba(SHORT[0])[0], 1e-4
    )


def test_frozen_states_are_computed_once_for_several_fits(tiny_folder, monkeypatch):
    calls, read = [], frozen.FrozenExtractor._read
    monkeypatch.setattr(
        frozen.FrozenExtractor, "_read", lambda *args: calls.append(1) or read(*args)
    )
    settings = {"encoder": encoder("frozen", tiny_folder), "epochs": 2}
    with sharing_states():
        fitted(seed=1, **settings)
        second = fitted(**settings)
    assert len(calls) == 1
    monkeypatch.setattr(frozen, "_BYTES_IN_MEMORY", 0)  # and states on disk give the same model
    torch.testing.assert_close(weights(second), weights(fitted(**settings)), atol=0, rtol=0)


def test_a_tuned_encoder_learns_at_its_own_rate(tiny_folder):
    model = quick(encoder=encoder("tuned", tiny_folder), encoder_rate=1e-5, learning_rate=1e-2)
    batch, optimizer_group = prepared(model)
    before = copy.deepcopy(model.predictor_.state_dict())
    model.step(batch, optimizer_group)
    steps = {k: (v - before[k]).abs().max() for k, v in model.predictor_.state_dict().items()}
    # Adam's first step is its learning rate.
    assert steps["classify.weight"] == pytest.approx(1e-2, rel=0.02)
    assert max(v for k, v in steps.items() if ".model." in k) == pytest.approx(1e-5, rel=0.02)


def test_dropout_drops_its_share_and_keeps_the_mean():
    model = quick(encoder=GRUEncoder(units=50))
    prepared(model)
    noise = torch.randint(256, (30, 1, 100), dtype=torch.uint8)
    dropped = model.generator_.drop(torch.ones(30, 40, 100), noise)
    assert (dropped == 0).float().mean() == pytest.approx(0.2, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_training_in_bfloat16_gives_nearly_the_same_losses(kind, tiny_folder, monkeypatch):
    losses = []
    for mixed in (False, True):
        monkeypatch.setattr(training, "supports_bfloat16", lambda _, mixed=mixed: mixed)
        model = fitted(encoder=encoder(kind, tiny_folder), warm_start=1, precision="auto")
        losses.append([epoch["train"]["loss"] for epoch in model.history_])
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.1)


def test_the_gru_reads_a_long_text_in_windows_side_by_side(monkeypatch):
    model, shapes = fitted(encoder=GRUEncoder(width=8, units=6, window=10)), []
    words = " ".join(TOY["text"]).split()[:95]

    def states(*rows):
        batch = (
            model.get_highlighter()
            .extract_features(Corpus.from_words(rows))
            .batch(np.arange(len(rows)))
        )
        return model.generator_.encoder(batch, None)

    alone = torch.cat([states(words[start : start + 10])[0] for start in range(0, 95, 10)])
    short = states(words[:3])[0]
    monkeypatch.setattr(
        "tellwhy.highlighting.encoders.gru.run_gru",
        lambda *a: shapes.append(a[2].shape) or run_gru(*a),
    )
    actual = states(words, words[:3])
    assert shapes == [(11, 10)]
    torch.testing.assert_close((actual[0], actual[1, :3]), (alone, short))

    learned, tensors = model.state_dict()
    del learned["lexicon"]["window"]  # as in format 1
    model.load_state_dict(learned, tensors)
    model.use()
    states(words)
    assert shapes[-1] == (1, 95)


@pytest.mark.parametrize("encoder_class", [FrozenEncoder, TunedEncoder])
def test_an_encoder_that_lacks_weights_is_refused(encoder_class, tmp_path):
    model, tokenizer = tiny.model("bert")
    del model.bert.encoder.layer[0].output
    with pytest.raises(TellwhyError, match=r"lacks weights.*layer\.0\.output"):
        fitted(encoder=encoder_class(model=tiny.write((model, tokenizer), tmp_path)))


def test_a_multimodal_model_serves_through_its_language_model(tmp_path):
    whole, tokenizer = tiny.multimodal("gemma3")
    model = fitted(encoder=FrozenEncoder(model=tiny.write((whole, tokenizer), tmp_path), layer=3))
    actual = (
        model.get_highlighter()
        .extract_features(Corpus.from_words([["the", "film"]]))
        .features["states"]
    )
    ids = tokenizer(" the film", return_tensors="pt").input_ids
    expected = whole.model(ids).last_hidden_state[0, 1:]
    restored = actual * model.extractor_.spread + model.extractor_.centre
    torch.testing.assert_close(restored, expected, atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def latin(tmp_path_factory):
    return tiny.write((tiny.model("bert")[0], tiny.latin_tokenizer()), tmp_path_factory.mktemp("m"))


@pytest.mark.parametrize("encoder_class", [FrozenEncoder, TunedEncoder])
def test_a_text_that_the_encoder_cannot_read_is_left_out_and_never_answered(
    encoder_class, latin, capsys
):
    settings, foreign = {"encoder": encoder_class(model=latin)}, "这家餐厅的汤很难喝"
    model = quick(**settings).fit([*SHORT, foreign], [*TOY["label"], "positive"])
    torch.testing.assert_close(weights(model), weights(fitted(**settings)))
    texts = [foreign, "fresh soup 👍", "😡😡"]
    assert [label is None for label in model.predict(texts)] == [True, False, True]
    assert "cannot read 2 of 3 texts" in capsys.readouterr().err
    probabilities, spans = model.answer(texts)
    assert np.isnan(probabilities[[0, 2]]).all() and spans[0] == spans[2] == []
    assert model.explain(texts)[1] == model.explain(texts[1])
    assert model.explain(foreign).label is None
    scores = model.evaluate(texts, model.predict([texts[1]] * 3), [[[0, 1]]] * 3)
    assert (scores["rows"], scores["unreadable"], scores["accuracy"]) == (1, 2, 1)
    with pytest.raises(TellwhyError, match=r"cannot read 48 of 48.*--encoder gru"):
        quick(**settings).fit([foreign] * 48, TOY["label"])


def test_a_word_that_spells_a_control_token_stays_text(latin):
    backbone = fitted(encoder=FrozenEncoder(model=latin)).extractor_.backbone
    ids = backbone.tokenize(["</s>"]).ids.tolist()
    assert backbone.tokenizer.convert_ids_to_tokens(ids) == list("▁</s>")


def test_a_loaded_model_that_is_fitted_again_predicts_with_its_new_weights(tmp_path):
    fitted().save(tmp_path)
    flipped = TOY["label"][::-1]
    again = load_part(Run.open(tmp_path), "highlighter").fit(SHORT, flipped)
    assert again.explain(SHORT) == quick().fit(SHORT, flipped).explain(SHORT)


def test_cudnn_is_kept_in_float32():
    network, seen = torch.nn.GRU(4, 4, batch_first=True, bidirectional=True), []
    cudnn = torch.backends.cudnn.rnn
    before = cudnn.fp32_precision
    network.register_forward_pre_hook(
        lambda *_: seen.extend([torch.is_autocast_enabled("cpu"), cudnn.fp32_precision])
    )
    with torch.autocast("cpu"):
        run_packed(
            network, torch.ones(1, 4), torch.zeros(1, 2).long(), torch.ones(1, 2), torch.tensor([2])
        )
    assert (seen, cudnn.fp32_precision) == ([False, "ieee"], before)
