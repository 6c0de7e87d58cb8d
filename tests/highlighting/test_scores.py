import json

import numpy as np
import pytest
import torch
from sklearn import metrics

from tellwhy.core.errors import TellwhyError
from tellwhy.highlighting import Explanation, highlight_scores, toy_corpus
from tellwhy.highlighting.diagnostics import diagnose, find_collapses, overlap
from tellwhy.highlighting.labelled import TrainingSet, gold_spans
from tellwhy.highlighting.words import Corpus, join_marked, runs
from tellwhy.workflows.highlight import highlight
from tests.highlighting.small import SHORT, TOY, fitted, quick

TEXT = "aa " * 10


def test_highlight_scores_match_scikit_learn_on_the_rows_with_spans():
    kept, marked = np.random.default_rng(0).random((2, 300, 10)) < [[[0.2]], [[0.4]]]
    spans = [[join_marked(runs(TEXT), row) for row in rows] for rows in (kept, marked)]
    actual = highlight_scores([TEXT] * 300, spans[0], gold_spans(spans[1], [TEXT] * 300))
    truth, predicted = marked[marked.any(1)].ravel(), kept[marked.any(1)].ravel()
    for name, plain in {
        "precision": "precision",
        "recall": "recall",
        "f1": "f1",
        "iou": "jaccard",
    }.items():
        assert actual[f"highlight_{name}"] == pytest.approx(
            getattr(metrics, f"{plain}_score")(truth, predicted)
        )
    assert actual["every_word_f1"] == pytest.approx(metrics.f1_score(truth, np.ones_like(truth)))
    assert actual["random_words_f1"] == pytest.approx(actual["highlight_f1"], abs=0.03)


def test_spans_as_files_hold_them():
    cells = ["[[0, 2]]", "[(3, 5)]", np.array([[0, 1]]), [], "", None, float("nan")]
    assert gold_spans(cells, [TEXT] * 7) == [[(0, 2)], [(3, 5)], [(0, 1)], None, None, None, None]


def test_spans_as_annotation_tools_export_them():
    studio = {"start": 0, "end": 2, "text": "aa", "labels": ["why (main)"]}
    cells = [
        [[0, 2, "why"]],
        [studio],
        json.dumps([studio]),
        [{"start_offset": 0, "end_offset": 2}],
    ]
    assert gold_spans(cells, [TEXT] * 4) == [[(0, 2)]] * 4
    for wrong in ([studio | {"end": 4}], [{"start": 0}], [[0, 2, 5]], [0, 2]):
        with pytest.raises(TellwhyError, match="spans of row 1"):
            gold_spans([wrong], [TEXT])


def test_series_are_paired_by_position_whatever_their_index():
    rows = TOY.sample(20, random_state=0)
    gold = rows["spans"].where(np.arange(20) > 0, None)
    actual = highlight_scores(rows["text"], rows["spans"].reset_index(drop=True), gold)
    assert (actual["highlight_f1"], actual["annotated_rows"]) == (1, 19)
    assert highlight_scores(rows["text"], [None] * 20, gold)["highlight_f1"] == 0
    with pytest.raises(TellwhyError, match="No row has gold spans"):
        highlight_scores(rows["text"], gold, [None] * 20)
    soft = rows["label"].map(lambda label: [0.9, 0.1] if label == "negative" else [0.1, 0.9])
    assert TrainingSet.from_labels([*rows["text"]], soft, None, None).targets == pytest.approx(
        np.stack(soft)
    )
    columns = [rows["text"], rows["label"], gold]
    assert fitted().evaluate(*columns) == fitted().evaluate(*map(list, columns))


def test_blank_texts_are_counted_and_not_scored():
    texts, labels = [*TOY["text"][:8]], [*TOY["label"][:8]]
    actual = fitted().evaluate([*texts, "", None], [*labels, "negative", "negative"])
    assert actual == fitted().evaluate(texts, labels) | {"without_text": 2}


@pytest.mark.parametrize("text", ["", " \n", "zzz qqq", "Zzz , qqq .", "汤很难喝。", "?!"])
def test_a_text_without_a_known_word_gets_no_answer(text):
    model, texts = fitted(), [text, "zzz the qqq"]
    explanation = model.explain(text)
    assert (explanation.label, explanation.spans) == (None, []) and np.isnan(
        explanation.probability
    )
    assert [label is None for label in model.predict(texts)] == [True, False]
    assert np.isnan(model.predict_proba(texts)).tolist() == [[True, True], [False, False]]
    assert model.evaluate(texts)["unreadable" if text.strip() else "without_text"] == 1


def test_a_run_is_kept_when_no_row_of_its_test_gets_an_answer(tmp_path):
    test = [{"text": "zzz qqq", "label": "negative"}]
    results = highlight(TOY, test=test, method=quick(), out=tmp_path)
    assert results["scores"] == {"rows": 0, "without_text": 0, "unreadable": 1}
    assert (tmp_path / "highlighter.safetensors").exists()


def test_tuples_are_not_texts():
    with pytest.raises(TellwhyError, match="is a tuple"):
        quick().fit([("good", "cake"), ("bad", "soup")], ["positive", "negative"])


def test_a_notebook_takes_the_direction_from_the_text():
    page = Explanation("كعكة لذيذة", "positive", 0.9, [(5, 10)])._repr_html_()
    assert 'dir="auto"><b dir="auto">positive</b>' in page


def test_sufficiency_and_comprehensiveness():
    model, text = fitted(), SHORT[6]
    batch = (
        model.get_highlighter()
        .extract_features(Corpus.from_words([text.split()]))
        .batch(np.arange(1))
    )
    with torch.no_grad():
        kept = model.generator_(batch)[1]
        h, x, rest = (
            model.predictor_(batch, m).softmax(1)[0] for m in (kept, batch.mask, 1 - kept)
        )
    scores, y = model.evaluate([text]), h.argmax()
    assert scores["sufficiency"] == pytest.approx(float(x[y] - h[y]), abs=1e-6)
    assert scores["comprehensiveness"] == pytest.approx(float(x[y] - rest[y]), abs=1e-6)
    assert scores["kept"] == pytest.approx(kept.mean().item())


def test_collapse_is_found_overall_in_a_class_and_in_training():
    words, labels = np.full(40, 50), np.arange(40) % 2

    def describe(kept, drawn=None):
        return " ".join(find_collapses(kept, words, labels, ["no", "yes"], 0.2, drawn))

    assert not describe(np.full(40, 10), drawn=0.25)
    assert "100% of the words of all texts" in describe(words)
    assert describe(1 + 18 * labels) == "the highlight keeps 2% of the words of class 'no', not 20%"
    assert "drawn in training keep 0%" in describe(np.full(40, 10), drawn=0.001)
    assert not find_collapses(np.ones(40), np.ones(40), labels, ["no", "yes"], 0.2)


def test_a_mask_whose_position_gives_the_class_away_is_reported():
    labels = np.arange(120) % 2
    for indices, leaks in (
        (labels * 9, True),
        (np.random.default_rng(0).integers(10, size=120), False),
    ):
        explanations = [Explanation(TEXT, 0, 1.0, [runs(TEXT)[index]]) for index in indices]
        actual = diagnose(explanations, labels, [0, 1], keep=0.1)
        assert actual["shape"]["encodes_class"] == bool(actual["warnings"]) == leaks
        assert not actual["collapsed"]


def test_overlap_ignores_case_and_spacing():
    assert overlap(["A  b", "c", ""], ["a b", ""]).tolist() == [True, False, False]


def test_the_toy_cue_agrees_as_often_as_asked():
    toy = toy_corpus(2000, cue=0.9)
    agrees = toy["text"].str.contains("Friday") == (toy["label"] == "positive")
    assert agrees.mean() == pytest.approx(0.9, abs=0.02)
    assert all(len(text[a:b].split()) == 2 for text, _, [(a, b)] in toy.to_numpy())
