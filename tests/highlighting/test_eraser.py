"""ERASER's scores and EVAL-X on any tool's output, against plain restatements."""

import math
from itertools import pairwise

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import Ridge

import tellwhy as tw
from tellwhy.highlighting import evalx
from tellwhy.highlighting.eraser import erasure_scores
from tellwhy.highlighting.words import Corpus, join_marked, runs

WORDS = ["good", "bad", "so", "so,", "tea", "🙂"]


def drawn(seed, rows=40):
    """Texts, two masks for each, and word scores with ties."""
    random = np.random.default_rng(seed)
    words = [random.choice(WORDS, size) for size in random.integers(1, 30, rows)]
    texts = [random.choice([" ", "  ", "\n"]).join(row) for row in words]
    kept, marked = ([random.random(len(row)) < share for row in words] for share in (0.3, 0.5))
    return texts, kept, marked, [random.integers(5, size=len(row)) / 2 for row in words]


def spans_of(texts, masks):
    return [join_marked(runs(text), mask) for text, mask in zip(texts, masks, strict=True)]


def stretches(mask):
    parts = np.split(np.arange(len(mask)), np.flatnonzero(np.diff(mask)) + 1)
    return [set(part) for part in parts if mask[part[0]]]


@pytest.mark.parametrize("seed", range(5))
def test_iou_f1_and_auprc(seed):
    texts, kept, marked, scores = drawn(seed)
    actual = tw.highlight_scores(texts, spans_of(texts, kept), spans_of(texts, marked), scores)
    counts, areas = [], []
    for predicted, reference, row in zip(kept, marked, scores, strict=True):
        if gold := stretches(reference):
            best = [max(len(a & b) / len(a | b) for b in gold) for a in stretches(predicted)]
            counts.append((sum(iou >= 0.5 for iou in best), len(best), len(gold)))
            precision, recall, _ = metrics.precision_recall_curve(reference, row)
            areas.append(metrics.auc(recall, precision))
    hits, called, expected = np.sum(counts, 0)
    assert actual["highlight_iou_f1"] == pytest.approx(2 * hits / (called + expected))
    precision = np.mean([hit / count for hit, count, _ in counts if count])
    recall = np.mean([hit / count for hit, _, count in counts])
    assert actual["highlight_iou_f1_macro"] == pytest.approx(2 / (1 / precision + 1 / recall))
    assert actual["highlight_auprc"] == pytest.approx(np.mean(areas))


@pytest.mark.parametrize(
    ("spans", "expected"),
    [(None, 0), ([(1, 4)], 1), ([(0, 2), (0, 1)], 1), ([(0, 2), (3, 5)], 1), ([(2, 3)], 0)],
)
def test_iou_f1_counts_whole_words_and_each_gold_span_once(spans, expected):
    actual = tw.highlight_scores(["aa bb cc"], [spans], [[(0, 5)]])
    assert actual["highlight_iou_f1"] == actual["highlight_iou_f1_macro"] == expected
    assert "highlight_auprc" not in actual


def test_word_scores_as_tools_and_files_give_them():
    def area(scores, text="aa bb cc"):
        return tw.highlight_scores([text], [[]], [[(0, 2)]], [scores])["highlight_auprc"]

    assert area("[3, 2, 1]") == area(np.array([0, -np.inf, -1])) == 1
    assert area(None) == area(()) == area([1, 1, 1]) == pytest.approx(2 / 3)
    assert area([0, 9, 5, 5], "难喝 但 ok") == 1
    for wrong in ([1, 2], [1, np.nan, 2], ["a", "b", "c"], 3, [[1, 2, 3]], "high"):
        with pytest.raises(tw.TellwhyError, match="row 1 must be 3 numbers"):
            area(wrong)
    explanation = tw.Explanation("难喝 ok", "bad", 0.9, [(0, 2)])
    assert (explanation.words, explanation.word_scores) == ([(0, 1), (1, 2), (3, 5)], ())


def counting(texts):
    logits = np.array([[t.split().count(word) / 2 for word in WORDS[:3]] for t in texts])
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


@pytest.mark.parametrize("seed", range(3))
def test_faithfulness(seed):
    texts, kept, _, scores = drawn(seed)

    def drops(text, chosen):
        sides = [[w for n, w in enumerate(text.split()) if (n in chosen) == s] for s in (1, 0)]
        whole, *others = counting([text, *map(" ".join, sides)])
        return [whole.max() - other[whole.argmax()] for other in others]

    plain = [drops(text, np.flatnonzero(mask)) for text, mask in zip(texts, kept, strict=True)]
    curves = [
        drops(text, sorted(range(len(row)), key=lambda n: -row[n])[: math.ceil(len(row) * p / 100)])
        for text, row in zip(texts, scores, strict=True)
        for p in (1, 5, 10, 20, 50)
    ]
    queried = []
    actual = tw.faithfulness(
        lambda subset: queried.extend(subset) or counting(subset),
        texts,
        spans_of(texts, kept),
        scores,
    )
    names = ["sufficiency", "comprehensiveness", "aopc_sufficiency", "aopc_comprehensiveness"]
    expected = [*np.mean(plain, 0), *np.mean(curves, 0)]
    assert actual == pytest.approx(dict(zip(names, expected, strict=True)))
    assert len(queried) == len(set(queried))


def test_faithfulness_where_the_classifier_has_no_answer():
    def classifier(texts):
        return [[0.9, 0.1] if "good" in text else [np.nan] * 2 for text in texts]

    actual = tw.faithfulness(classifier, ["good tea", "zzz", None], [[(0, 4)], [(0, 3)], None])
    assert actual == pytest.approx({"sufficiency": 0, "comprehensiveness": 0.4})
    for texts in (["zzz"], [" "]):
        with pytest.raises(tw.TellwhyError, match="blank or gets no answer"):
            tw.faithfulness(classifier, texts, [None])
    for wrong in ([[2.0, -1.0]], [0.5], [{"label": "good"}], [[0.5, 0.5]] * 2):
        with pytest.raises(tw.TellwhyError, match="must take a list of texts"):
            tw.faithfulness(lambda _, wrong=wrong: wrong, ["good"], [None])


def test_the_class_to_follow_can_be_given():
    def predict(masks):
        return np.array([[0.8, 0.2] if mask.all() else [0.3, 0.7] for mask in masks])

    kept = [np.array([True, False])]
    assert erasure_scores(predict, kept)["sufficiency"] == pytest.approx(0.5)
    assert erasure_scores(predict, kept, None, np.array([1]))["sufficiency"] == pytest.approx(-0.5)


def test_evalx_is_ridge_regression_on_the_kept_words_and_their_pairs():
    texts, kept, marked, _ = drawn(0)
    masks = np.stack([np.concatenate(kept), np.concatenate(marked)])
    features = evalx._features(Corpus.from_words([text.split() for text in texts]), masks, 1 << 16)
    bags = []
    for text, mask in zip(texts * 2, kept + marked, strict=True):
        words = [w.strip(",") if m else None for w, m in zip(text.split(), mask, strict=True)]
        pairs = {pair for pair in pairwise(words) if all(pair)}
        bags.append(set(filter(None, words)) | pairs)
    cosines = [[len(a & b) / max(len(a) * len(b), 1) ** 0.5 for a in bags] for b in bags]
    assert (features @ features.T).toarray() == pytest.approx(np.array(cosines), abs=1e-5)

    features = features[:, np.unique(features.indices)]
    targets = np.random.default_rng(0).random((80, 3), np.float32)
    plain = Ridge(2.0, fit_intercept=False).fit(features.toarray(), targets).coef_.T
    assert evalx._ridge(features, targets, 2.0) == pytest.approx(plain, abs=1e-3)


def test_evalx_is_not_fooled_by_a_neutral_word_that_encodes_the_label():
    neutral, random = "".join(f" w{number}" for number in range(40)), np.random.default_rng(0)

    def coded(rows):
        """Each text gains 40 words. Its highlight is an even one of them if it is positive."""
        texts = rows["text"] + neutral
        indices = 2 * random.integers(20, size=len(rows)) + (rows["label"] == "positive")
        spans = [[runs(text)[-1 - index]] for text, index in zip(texts, indices, strict=True)]
        return texts, spans, [text[a:b] for text, [(a, b)] in zip(texts, spans, strict=True)]

    train, test = tw.toy_corpus(400), tw.toy_corpus(200, seed=1)
    (seen, _, seen_code), (texts, code, _) = coded(train), coded(test)
    accomplice = tw.EvalX.fit(seen_code, train["label"])
    assert accomplice.evaluate(texts, code, test["label"])["evalx_accuracy"] == 1
    model = tw.EvalX.fit(seen, train["label"])
    leaky, honest = (model.evaluate(texts, item, test["label"]) for item in (code, test["spans"]))
    assert leaky["evalx_accuracy"] < 0.65 and honest["evalx_accuracy"] > 0.95
    assert leaky["evalx_probability"] < 0.55 and honest["evalx_probability"] > 0.8


def test_evalx_is_restored_from_its_weights_and_takes_soft_labels_and_gaps():
    rows = tw.toy_corpus(100)
    model = tw.EvalX.fit(rows["text"], rows["label"])
    soft = rows["label"].to_numpy()[:, None] == np.array(model.classes)
    again = tw.EvalX.fit(rows["text"], soft.astype(float), classes=model.classes)
    assert np.array_equal(again.weights, model.weights)
    restored = tw.EvalX(model.classes, model.weights.copy())
    assert (restored.predict(rows["text"], rows["spans"]) == rows["label"]).all()
    text, label, spans = rows.iloc[0]
    actual = model.evaluate([text, "", "\ud83d"], [spans, None, [(0, 1)]], [label, label, None])
    assert actual["evalx_accuracy"] == 1
    assert len(model.predict([], [])) == 0 and len(model.predict([""], [None])) == 1
    with pytest.raises(tw.TellwhyError, match="both a text and a label"):
        model.evaluate([text], [spans], [None])
