from dataclasses import replace

import pytest
import torch

import tellwhy as tw
from tellwhy.io.schema import deserialize_config, serialize_config
from tellwhy.probing import STOCK
from tellwhy.probing.anchors import anchor_rows
from tests.probing.planted import planted, sides


def verdict(data, probe=None):
    return tw.judge((probe or tw.CCS()).fit(data[:300]), data[300:])


def status(actual, name):
    return next(check.status for check in actual.checks if check.name == name)


def test_a_planted_direction_is_reliable():
    data = planted(500, templates=2)[0]
    actual = verdict(replace(data, origin={"depth": 4}))
    assert actual.level == "reliable"
    assert {"held-out loss", "random directions", "sign", "templates", "restarts"} <= {
        c.name for c in actual.checks
    }


@pytest.mark.parametrize("probe", [tw.CCS, tw.TPC])
@pytest.mark.parametrize("seed", range(3))
def test_noise_is_nothing_found(probe, seed):
    actual = verdict(planted(500, signal=0, output_signal=0, seed=seed)[0], probe())
    assert actual.level == "nothing found"
    assert actual.reasons


@pytest.mark.parametrize(("signal", "expected"), [(3.0, "doubtful"), (0.0, "nothing found")])
def test_the_notebooks_recipe_is_judged_by_its_direction_on_small_states(signal, expected):
    data = planted(400, signal=signal)[0]
    anchors = replace(data.anchors, stored=data.anchors.stored / 500)
    small = replace(data, stored=data.stored / 500, anchors=anchors, log_probs=None)
    probe = tw.CCS.notebook(restarts=1).fit(small[:300])
    assert probe.layer_record["loss"] > 0.19  # no better than a constant's
    assert tw.judge(probe, small[300:]).level == expected


def test_a_clean_feature_that_is_not_the_question_is_not_reliable():
    other, unrelated = planted(500)[0], planted(500, signal=0, output_signal=0, seed=3)[0]
    actual = verdict(replace(other, log_probs=unrelated.log_probs, anchors=unrelated.anchors))
    assert status(actual, "held-out loss") == "pass"
    assert actual.level == "nothing found"


def test_bare_arrays_and_few_rows_are_doubtful():
    data = planted(500)[0]
    assert (
        tw.judge(tw.CCS().fit(sides(data[:300])), tw.Activations.from_data(sides(data[300:]))).level
        == "doubtful"
    )
    assert status(verdict(data[:310]), "rows") == "doubt"


def test_too_few_rows_cannot_show_that_nothing_was_found():
    data = planted(500, signal=0, output_signal=0)[0]
    probe = tw.CCS().fit(data[:300])
    assert tw.judge(probe, data[300:330]).level == "nothing found"
    actual = tw.judge(probe, data[300:320])
    assert actual.level == "doubtful" and "20 held-out rows are too few" in actual.reasons[0]


def test_a_signal_in_the_embeddings_is_a_leak():
    data = planted(500)[0]
    origin = {"depth": 2, "prompt": {"wordings": [["no", "yes"]]}}
    assert status(verdict(replace(data, origin=origin)), "embedding layer") == "pass"
    leaking = replace(data, stored=data.stored[:, :, :, torch.tensor([2, 1, 2])], origin=origin)
    assert status(verdict(leaking), "embedding layer") == "doubt"


@pytest.mark.parametrize("name", sorted(set(STOCK) - {"statement"}))
def test_each_stock_prompt_has_several_templates_that_fill(name):
    prompt = tw.stock_prompt(name, ["art", "sport", "law"] if name == "topic" else [])
    pairs = prompt.fill([dict.fromkeys(prompt.columns, "some words")])
    assert len(prompt.templates) > 1
    assert len(set(pairs[0])) == len(prompt.templates) * len(prompt.answers)
    assert len(anchor_rows(pairs)) % len(prompt.answers) == 0


@pytest.mark.parametrize(
    "template",
    [
        "{text}\nDoes the review mention a factory defect? {answer}",
        "{text}\nIs this about a bank statement or an insurance claim? {answer}",
        "{subject}\n{text}\nDoes the writer want a refund? {answer}",
    ],
)
def test_facts_are_anchors_only_for_a_prompt_that_names_its_claim(template):
    def anchors(**options):
        prompt = tw.Prompt(template, ["no", "yes"], **options)
        return anchor_rows(prompt.fill([dict.fromkeys(prompt.columns, "words")]))

    assert anchors() == []
    assert [row["text"] for row in anchors(claim="text")[:2]] == [
        "The colour of grass is red.",
        "The colour of grass is green.",
    ]


@pytest.mark.parametrize("name", ["true-false", "entailment", "yes-no"])
def test_the_stock_prompts_about_truth_name_their_claim(name):
    prompt = deserialize_config(serialize_config(tw.stock_prompt(name)))
    assert prompt.claim == prompt.columns[-1]


def test_answers_of_uneven_length_do_not_set_the_threshold():
    data, labels = planted(500)
    biased = replace(data, log_probs=data.log_probs + torch.tensor([0, 20]))  # but not its anchors
    accuracy = {}
    for uneven in (False, True):
        probe = tw.CCS().fit(replace(biased, origin={"depth": 2, "uneven_lengths": uneven}))
        accuracy[uneven] = probe.evaluate(data, labels)["accuracy"]
    assert accuracy[False] < 0.8 and accuracy[True] > 0.97


@pytest.mark.parametrize("sureness", [0.02, 5])
@pytest.mark.parametrize("answers", [["no", "yes"], ["yes", "no"]])
def test_no_row_need_be_a_yes(answers, sureness):
    def fitted(output_signal):
        data = planted(500, output_signal=output_signal)[0]
        sure_of_no = sureness * (data.log_probs + 20 * torch.eye(2)[answers.index("no")])
        origin = {"depth": 2, "prompt": {"answers": answers, "wordings": [answers]}}
        data = replace(data, log_probs=sure_of_no, anchors=None, origin=origin)
        probe = tw.CCS().fit(data[:300])
        return (probe.predict(data[300:]) == "yes").mean(), tw.judge(probe, data[300:]).level

    share, level = fitted(output_signal=0)  # the states split cleanly, but on something else
    assert share == 0 and level != "reliable"
    assert fitted(output_signal=3)[0] == pytest.approx(
        0.5, abs=0.1
    )  # the model only favours the word


def test_braces_in_a_question_or_an_answer_stay_text():
    pairs = tw.question_prompt("Is {it} {0}?", ["{a}", "b"]).fill(["x"])
    assert pairs[0][0] == "x\nIs {it} {0}?\nAnswer: {a}"


def test_a_wrong_threshold_is_not_reliable():
    actual = verdict(planted(500, share=1, signal=0)[0], tw.CCS(balanced=True))
    assert status(actual, "own answer") == "doubt"


@pytest.mark.parametrize(
    ("name", "answers", "words"),
    [
        ("true-false", ["yes", "no"], ("true", "false")),
        ("entailment", ["entailment", "neutral"], ("yes", "no")),
        ("yes-no", [0, 1], ("no", "yes")),
        ("yes-no", [1, 0], ("yes", "no")),
        ("true-false", ["valid=true", "invalid"], ("true", "false")),
        ("two-choice", ["b", "a"], ("B", "A")),
        ("two-choice", ["first", "second"], ("A", "B")),
    ],
)
def test_a_stock_prompt_words_the_users_answers_by_their_meaning(name, answers, words):
    assert set(tw.stock_prompt(name, answers).wordings) == {words}


@pytest.mark.parametrize("answers", [["valid", "invalid"], ["yes", "true"]])
def test_answers_of_no_clear_meaning_are_refused_with_the_fix(answers):
    with pytest.raises(tw.TellwhyError, match="--answers ONE=false OTHER=true"):
        tw.stock_prompt("true-false", answers)


def test_a_probe_with_labels_is_judged_on_its_validation_loss():
    for signal, expected in {3: "pass", 0: "fail"}.items():
        data, labels = planted(500, signal=signal)
        actual = tw.judge(tw.LDA().fit(data[:300], labels[:300]), data[300:])
        assert status(actual, "held-out loss") == expected
