"""The parts of theme discovery that need no model."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.preprocessing import normalize

from tellwhy.asking.discovery import clustering
from tellwhy.asking.discovery.differences import count_by_group, find_differences
from tellwhy.asking.discovery.grouping import Passages
from tellwhy.asking.discovery.opposites import split_opposites
from tellwhy.asking.discovery.phrases import extract_phrases
from tellwhy.asking.discovery.quotes import build_quote
from tellwhy.asking.discovery.relevance import build_statement, find_relevant
from tellwhy.asking.groups import Groups


def plant_clusters(cluster_count, size=400, noise=0.12):
    random = np.random.default_rng(cluster_count)
    labels = random.integers(cluster_count, size=size)
    centres = normalize(random.normal(size=(cluster_count, 48)))
    return normalize(centres[labels] + noise * random.normal(size=(size, 48))), labels


def cluster(vectors, names):
    ranks = clustering.rank_by_hash([f"passage {name}" for name in names])
    return clustering.cluster_vectors(vectors, ranks, np.arange(len(names)), range(2, 17))


@pytest.mark.parametrize("cluster_count", [3, 6, 12])
def test_the_planted_number_of_clusters_is_selected(cluster_count):
    vectors, expected = plant_clusters(cluster_count)
    labels = cluster(vectors, range(400))
    assert labels.max() + 1 == cluster_count
    assert adjusted_mutual_info_score(expected, labels) > 0.95


def test_a_sampled_clustering_does_not_depend_on_row_order(monkeypatch):
    monkeypatch.setattr(clustering, "_MAX_FITTED_PASSAGES", 150)
    vectors, order = plant_clusters(5, noise=0.4)[0], np.random.default_rng(0).permutation(400)
    assert (cluster(vectors, range(400))[order] == cluster(vectors[order], order)).all()


def test_context_is_added_only_where_the_passages_of_a_text_are_alike():
    vectors, labels = plant_clusters(8)
    vectors, weights, pairs = (
        normalize(vectors - vectors.mean(0)),
        np.ones(400),
        np.arange(400) // 2,
    )
    assert np.allclose(clustering.add_context(vectors, pairs, weights), vectors, atol=0.1)
    alike = vectors[np.argsort(labels)]
    means = normalize(alike[0::2] + alike[1::2])[pairs]
    assert np.allclose(
        clustering.add_context(alike, pairs, weights), normalize(0.25 * alike + 0.75 * means)
    )


@pytest.mark.parametrize("text", ["It wasn't too noisy", "Never noisy!", "It is not very noisy"])
def test_a_negated_word_is_no_phrase_without_its_negation(text):
    assert list(extract_phrases(text).values()) == ["not noisy"]


@pytest.mark.parametrize(
    ("first", "second", "sentiment", "expected_names"),
    [
        ("The shoes are too big", "The shoes are tiny", (-1, -1), ["large", "small"]),
        ("The room is noisy", "The room is not noisy", (0, 0), ["loud", "quiet"]),
        ("We will return", "We won't return", (0, 0), ["", "not return"]),
        ("Tasty soup", "Foul soup", (1, -1), ["positive", "negative"]),
    ],
)
def test_opposites_are_separated(first, second, sentiment, expected_names):
    phrases = list(map(extract_phrases, [first, second] * 6))
    parts = split_opposites(phrases, np.ones((12, 2)), np.tile(sentiment, 6))
    assert list(parts) == expected_names
    assert [part.tolist() for part in parts.values()] == [[*range(0, 12, 2)], [*range(1, 12, 2)]]
    assert len(split_opposites(phrases[::2], np.ones((6, 2)), np.full(6, sentiment[0]))) == 1


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What are people complaining about?", "The writer is complaining about something."),
        ("What do customers say about delivery?", "This is about delivery."),
        ("Which side effects are reported?", "Some side effects are reported."),
        ("What went wrong?", "Something went wrong."),
        ("Is the customer unhappy?", "The customer is unhappy."),
        ("late parcels", "This is about late parcels."),
    ],
)
def test_an_open_question_becomes_a_statement(question, expected):
    assert build_statement(question) == expected


def test_the_student_extends_the_teachers_relevance_to_unscored_passages():
    vectors, labels = plant_clusters(6, size=1500)
    texts, scored = list(map(str, range(1500))), []

    def entails(premises, statements):
        scored.extend(premises)
        return np.array([5.0 if labels[int(text)] < 2 else -9.0 for text in premises])

    passages = Passages(texts, np.arange(1500), np.ones(1500), vectors[:, None])
    assert (find_relevant(passages, "It is.", entails, 0) == (labels < 2)).mean() > 0.99
    assert len(set(scored)) == len(scored) == 400


def test_a_quote_is_a_whole_short_text_or_the_whole_sentence_of_a_long_one():
    sentence = "We liked the view, but the soup was cold, sadly."
    for text, expected in (
        (f"Hello.\n{sentence}", f"Hello. {sentence}"),
        ("It rained. " * 30 + sentence + " We left.", sentence),
    ):
        quote = build_quote(7, text, "the soup was cold")
        assert quote.evidence == "the soup was cold"
        assert quote.before + quote.evidence + quote.after == expected


def find_planted_differences(names, shares, monthly, seed=0):
    has_theme = np.random.default_rng(seed).random(np.shape(shares)) < shares
    grouping = count_by_group(Groups("by", monthly, names), np.ones(len(names), bool), has_theme)
    return find_differences(grouping, list("abc")), has_theme


def test_a_group_that_differs_and_a_trend_are_found():
    months = np.repeat(np.arange(1, 10), 100)
    shares = np.stack([0.04 * months, np.where(months == 5, 0.5, 0.1), 0.2 + 0 * months], 1)
    differences, has_theme = find_planted_differences(
        [f"2024-{m:02}" for m in months], shares, True
    )
    by_theme = {difference.theme: difference for difference in differences}
    assert {theme: item.group for theme, item in by_theme.items()} == {"a": None, "b": "2024-05"}
    assert by_theme["a"].share == pytest.approx(has_theme[months > 5, 0].mean())
    assert by_theme["b"].other_share == pytest.approx(has_theme[months != 5, 1].mean())


def test_chance_differences_are_rarely_reported():
    names, shares = [f"store {n % 6}" for n in range(300)], np.full((300, 3), 0.2)
    reported = sum(bool(find_planted_differences(names, shares, False, s)[0]) for s in range(60))
    assert reported <= stats.binom.ppf(0.99, 60, 0.05)
