import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tellwhy.core import labels, splits
from tellwhy.core.errors import TellwhyError
from tellwhy.io import tables


@pytest.mark.parametrize(
    ("values", "classes", "index"),
    [
        (
            ["Positive", "positive", " positive", "bad", None, ""],
            ["bad", "positive"],
            [1, 1, 1, 0, -1, -1],
        ),
        ([1.0, 0.0, float("nan")], [0, 1], [1, 0, -1]),
        (["10", "2"], ["2", "10"], [1, 0]),
        (["1", "1.0", "0"], [0, 1], [1, 1, 0]),
        (["01", "1"], ["01", "1"], [0, 1]),
        ([True, False], [False, True], [1, 0]),
    ],
)
def test_spellings_of_a_label_are_one_class(values, classes, index):
    actual = labels.encode(values)
    assert (repr(actual[0]), actual[1].tolist()) == (repr(classes), index)


def test_a_label_matches_an_answer_by_text_or_else_by_index():
    def match(values, answers):
        return labels.match(values, answers, by_index=True).tolist()

    assert match(["Yes", "no", None], ["yes", "no"]) == [0, 1, -1]
    assert match([1, 0], ["{choice1}", "{choice2}"]) == [1, 0]
    assert match([1, 2], ["1", "2"]) == [0, 1]
    assert match([0, 1], ["1", "2"]) == [0, 1]
    assert match([True, False], ["yes", "no"]) == [0, 1]
    with pytest.raises(TellwhyError, match="'maybe' is not one of the answers"):
        match(["maybe"], ["yes", "no"])


def test_an_unseen_class_and_too_many_classes_are_refused():
    with pytest.raises(TellwhyError, match="not seen in training"):
        labels.match(["c"], ["a", "b"])
    with pytest.raises(TellwhyError, match="limit is 1,000"):
        labels.encode(range(1001))


@given(
    st.lists(st.tuples(st.sampled_from("abcdefgABC"), st.integers(0, 30)), min_size=4),
    st.integers(0, 9),
)
def test_no_text_or_group_is_on_both_sides(rows, seed):
    texts, groups = zip(*rows, strict=True)
    family = splits.compute_group_ids(texts, groups)
    train, held = splits.split(family, 0.4, seed)
    assert bool(len(held)) == (len(set(family)) > 1)
    assert sorted([*train, *held]) == list(range(len(rows)))
    assert len(train)
    assert not {texts[n].lower() for n in train} & {texts[n].lower() for n in held}
    assert not {groups[n] for n in train} & {groups[n] for n in held}


def test_accents_stored_in_another_way_make_no_new_text():
    assert splits.compute_group_ids(["café", "cafe\u0301", "cafe"]).tolist() == [0, 0, 1]


def test_a_split_is_stratified_and_a_rare_class_is_trained_on():
    strata = np.array([0] * 90 + [1] * 10 + [2])
    _, held = splits.split(np.arange(101), 0.4, strata=strata)
    assert np.bincount(strata[held], minlength=3).tolist() == [36, 4, 0]


def test_a_period_and_other_forms_of_the_same_letters_make_no_new_class():
    classes, index = labels.encode(["café", "café", "cafe\u0301", "ｃａｆé", "Café.", "."])
    assert classes == [".", "café"] and index.tolist() == [1, 1, 1, 1, 1, 0]


def numbered(values, names):
    column = pd.Series(values, name="label")
    column.attrs["class_names"] = {"label": names}
    return column


@pytest.mark.parametrize(
    ("values", "answers", "expected", "printed"),
    [
        ([0, 1], ["negative", "positive"], [0, 1], "0 is 'negative', 1 is 'positive'"),
        ([1, 0], ["not a complaint", "complaint"], [1, 0], "1 is 'complaint'"),
        (["True", "False"], ["negative", "positive"], [1, 0], "true is 'positive'"),
        ([2, 0], ["food", "price", "staff"], [2, 0], "2 is 'staff'"),
        (numbered([1], ["1 star", "2 stars"]), ["1", "2"], [1], "1 is '2'"),
        ([1, 0], ["A", "B"], [1, 0], "0 is 'A'"),
        (numbered([0, 1, -1], ["neg", "pos"]), ["positive", "negative"], [1, 0, -1], "0 is 'neg"),
        (numbered([0, 1], ["entailment", "not_entailment"]), ["no", "yes"], [1, 0], "0 is 'yes'"),
        (numbered([0, 1], ["ham", "spam"]), ["spam", "not spam"], [1, 0], "1 is 'spam'"),
        (numbered([0, 1], ["not_hate", "hate"]), ["no", "yes"], [0, 1], "1 is 'yes'"),
        (numbered([0, 1], ["choice1", "choice2"]), ["{a}", "{b}"], [0, 1], "0 is '{a}'"),
    ],
)
def test_a_number_stands_for_an_answer_and_the_mapping_is_printed(
    values, answers, expected, printed, capsys
):
    assert labels.match(values, answers, by_index=True).tolist() == expected
    assert printed in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "answers"),
    [
        ([1, 0], ["complaint", "not a complaint"]),
        ([1, 0], ["spam", "ham"]),
        ([1, 0], ["yes", "no"]),
        ([True, False], ["urgent", "routine"]),
        ([0, 1, 2], ["positive", "neutral", "negative"]),
        (numbered([0, 1], ["hate", "not_hate"]), ["no", "yes"]),
        (numbered([0, 1, 2], ["x1", "x2", "x3"]), ["food", "price", "staff"]),
    ],
)
def test_a_number_with_two_meanings_is_refused_until_it_is_named(values, answers):
    with pytest.raises(TellwhyError, match="--label-names"):
        labels.match(values, answers, by_index=True)
    frame = tables.read({"label": list(values)})
    options = tables.ReadOptions(label_names=answers[::-1])
    actual = labels.match(tables.get_labels(frame, options=options), answers, by_index=True)
    assert actual.tolist() == [len(answers) - 1 - value for value in values]


def test_a_list_of_one_label_is_that_label():
    frame = tables.read([{"label": cell} for cell in (["bad"], '["good"]', [], "good")])
    assert tables.get_labels(frame).tolist() == ["bad", "good", None, "good"]
    with pytest.raises(TellwhyError, match="must be one string or number"):
        tables.get_labels(tables.read([{"label": ["bad", "good"]}]))


@pytest.mark.parametrize(("sizes", "held"), [([90, 60], 60), ([50] * 5, 50), ([2, 70, 80], 72)])
def test_groups_larger_than_the_share_are_held_out_all_the_same(sizes, held):
    family = np.repeat(np.arange(len(sizes)), sizes)
    assert len(splits.split(family, 0.1)[1]) == held
    assert len(splits.split(family, 0.1, strata=np.arange(len(family)) % 2)[1]) == held
    assert not len(splits.split(family, 0)[1])
    assert not len(splits.split(family, 0.1, strata=family)[1])
