import pytest
from hypothesis import given
from hypothesis import strategies as st

from tellwhy.core.errors import TellwhyError
from tellwhy.probing.prompts import Pairs, Prompt


@given(
    st.lists(st.sampled_from(["{answer}", "{0}", "{", "}", "{{", "\\n", "{text}", "a"])).map(
        "".join
    )
)
def test_braces_in_a_text_stay_text(text):
    prompt = Prompt("{text}\\n{{is}} {answer}", ["no", "yes"])
    assert prompt.fill([text])[0] == (f"{text}\n{{is}} no", f"{text}\n{{is}} yes")
    shown = prompt.with_examples([{"text": text}], [1]).fill(["b"])[0][0]
    assert shown == f"{text}\n{{is}} yes\n\nb\n{{is}} no"


def test_answers_may_name_columns_and_text_may_be_another_column():
    prompt = Prompt("{text} so {answer}", ["{choice 1}", "{choice2}"])
    rows = [{"Content": "a", "choice 1": "b", "choice2": 7}]
    assert list(prompt.fill(rows, text="content")) == [("a so b", "a so 7")]


@pytest.mark.parametrize(
    ("template", "answers", "message"),
    [
        ("{text}", ["a", "b"], "has no {answer}"),
        ("{answer}", ["a", "b"], "names no column"),
        ("{text} {answer}", ["a"], "from 2 to"),
        ("{text} {answer}", ["a", "a "], "different"),
        ("{txet} {answer}", ["a", "b"], "no column 'txet'"),
    ],
)
def test_a_prompt_that_cannot_work_is_refused(template, answers, message):
    with pytest.raises(TellwhyError, match=message):
        Prompt(template, answers).fill([{"text": "x", "id": 1}])


@given(st.lists(st.tuples(st.text("ab{ "), st.text("ab{ ")), min_size=1))
def test_whole_strings_come_back_whole(pairs):
    assert list(Pairs.from_strings(pairs)) == pairs
