import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tellwhy.highlighting.sieve import selection
from tellwhy.highlighting.sieve.passages import Passages
from tellwhy.highlighting.sieve.selection import Outputs, Rule

WORDS = [
    "good",
    "Bad",
    "food,",
    "not",
    "but",
    "end.",
    "@me",
    "http://a.bc/d",
    ",",
    "!!",
    "\n",
    "好",
]
TEXTS = st.lists(
    st.lists(st.sampled_from(WORDS), max_size=14).map(" ".join), min_size=1, max_size=4
)


def split(text, longest=48):
    passages = Passages.from_texts([text], None, longest)
    return [" ".join(passages.distinct[number].words) for number in passages.content]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Great food, rude staff. Never again!", ["Great food", "rude staff", "Never again"]),
        ("Nice soup but cold bread", ["Nice soup", "but cold bread"]),
        ("Well, it was fine, thanks", ["Well it was fine thanks"]),
        ("it is dull . so long , so slow", ["it is dull", "so long", "so slow"]),
        ("Broken lid\nIt came in\ntwo pieces", ["Broken lid", "It came in two pieces"]),
        ("@shop why so late? www.a.com me@b.org", ["why so late?"]),
        ("很好吃。太吵", ["很 好 吃", "太 吵"]),
        ("@shop ...", []),
    ],
)
def test_a_text_is_cut_at_its_clauses(text, expected):
    assert split(text) == expected


def test_a_long_clause_is_cut_evenly():
    assert split("a b c d e f g", longest=3) == ["a b", "c d", "e f g"]


@settings(derandomize=True, deadline=None)
@given(TEXTS)
def test_passages_depend_on_their_own_text_alone_and_on_no_handle(texts):
    together = Passages.from_texts(texts, None, 5)
    for row, text in enumerate(texts):
        row = [
            " ".join(together.distinct[n].words)
            for n in together.get_content_indices(np.array([row]))
        ]
        assert row == split(text, 5) == split(f"@you {text} https://t.co/x !!!", 5)


def outputs_for(passages, seed=0):
    draw, count, words = np.random.default_rng(seed), len(passages.distinct), passages.lengths.sum()
    return Outputs(*(3 * draw.normal(size=s) for s in (count, (count, 3), words, (words, 3))))


def test_scores_are_their_plain_restatement():
    passages = Passages.from_texts(["one two three four. five six", "seven"], None, 48)
    outputs, rule, answers = outputs_for(passages), Rule(), np.array([2, 0])

    def agreement(logits, answer):
        return -np.log1p(np.exp(logits.mean() - logits[answer]))

    expected = []
    for answer, row in zip(answers, [{0: range(4), 1: range(4, 6)}, {2: [6]}], strict=True):
        total, length = (
            np.log(np.exp(outputs.relevance[list(row)]).sum()),
            sum(map(len, row.values())),
        )
        surest = max(agreement(outputs.logits[passage], answer) for passage in row)
        for passage, words in row.items():
            size, evidence = len(words), []
            alone = [outputs.attention[n] + agreement(outputs.support[n], answer) for n in words]
            for index in range(size):
                near = np.exp(-abs(np.arange(size) - index) / (rule.reach * size**0.5))
                around = np.log(near @ np.exp(alone) / near.sum())
                evidence.append(rule.own * alone[index] + (1 - rule.own) * around)
            score = (
                rule.relevance * (outputs.relevance[passage] - total)
                + rule.agreement * (agreement(outputs.logits[passage], answer) - surest)
                + rule.peak * max(evidence)
                - rule.brevity * np.log(size / length)
            )
            contrast = rule.contrast * size**0.5 / len(row) ** 0.25
            expected += [score - contrast * (max(evidence) - item) for item in evidence]
    assert np.allclose(rule.scores(passages, outputs, answers), expected)


@settings(derandomize=True, deadline=None)
@given(TEXTS, st.integers(0, 9), st.floats(-5, 30))
def test_a_highlight_has_a_word_and_no_address(texts, seed, threshold):
    texts = [f"{text} fine" for text in texts]
    passages, answers = Passages.from_texts(texts, None, 5), np.zeros(len(texts), int)
    scores = Rule().scores(passages, outputs_for(passages, seed), answers)
    kept = selection.margins(passages, scores, np.full(len(texts), threshold)) > 0
    words = np.array(passages.corpus.spellings)[passages.corpus.words]
    for row in range(len(texts)):
        row = passages.corpus.get_word_indices(np.array([row]))
        shown = words[row][kept[row]].tolist()
        assert shown and not {"@me", "http://a.bc/d"} & set(shown)
        assert not {",", "!!"} & {shown[0], shown[-1]}


@pytest.mark.parametrize("best", ["not", "happy"])
@pytest.mark.parametrize("scope", [3, 0])
def test_a_negation_stays_with_its_phrase(best, scope):
    words = np.array(["we", "were", "not", "very", "happy", "with", "it", "today"])
    passages = Passages.from_texts([" ".join(words)], None, 48)
    attention = 9.0 * (words == best) + (words == "happy")
    outputs = Outputs(np.zeros(1), np.zeros((1, 2)), attention, np.zeros((8, 2)))
    scores = Rule(reach=0, negation=scope).scores(passages, outputs, np.array([0]))
    kept = words[selection.margins(passages, scores, np.array([99.0])) > 0].tolist()
    assert (kept == ["not", "very", "happy"]) == bool(scope)


def test_each_class_keeps_its_share():
    texts = [" ".join(f"w{row}x{n}" for n in range(20)) for row in range(80)]
    passages, answers = Passages.from_texts(texts, None, 48), np.arange(80) % 2
    scores = np.random.default_rng(0).normal(size=1600) + 5 * answers.repeat(20)
    cuts = selection.thresholds(passages, scores, answers, 3, 0.3)
    kept = (selection.margins(passages, scores, cuts[answers]) > 0).reshape(80, 20)
    assert [kept[answers == n].mean() for n in (0, 1)] == pytest.approx([0.3, 0.3], abs=0.01)
