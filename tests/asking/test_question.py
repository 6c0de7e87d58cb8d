import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tellwhy as tw
from tellwhy.asking import languages

QUESTION_TOKENS = [
    *(
        "is",
        "does",
        "the",
        "it",
        "or",
        "not",
        "no",
        "neither",
        "nothing",
        "flag",
        "which",
        "please",
    ),
    *("notes", "that", "mention", "rent,", "about", "?", ".", "-", "yes/no", "how", "many"),
]


@pytest.mark.parametrize(
    ("question", "statement"),
    [
        ("Is this message spam?", "This message is spam."),
        ("Is the delivery driver rude?", "The delivery driver rude."),
        ("Is this a complaint?", "This is a complaint."),
        ("Was the parcel delivered late? Answer yes or no.", "The parcel was delivered late."),
        ("Does it mention the price?", "It does mention the price."),
        ("Does the guest complain about noise?", "The author complains about noise."),
        ("Does the customer service work?", "The customer service work."),
        ("Can the customer log in?", "The customer can log in."),
        ("These are tickets. Is there a fault?", "There is a fault."),
        ("¿Pide un reembolso?", "Pide un reembolso."),
        ("Is the guest unhappy with parking?", "The guest unhappy with parking."),
        ("Did Mr. Lee call the U.K. office?", "Mr. Lee call the U.K. office."),
        ("In this note, is the patient sleeping?", "The patient is sleeping."),
        ("Flag notes that mention a rash", "This text mention a rash."),
        ("Please list all posts about rent.", "This text is about rent."),
        ("Which notes are urgent?", "This text is urgent."),
        ("Check whether the patient has a fever", "The patient has a fever."),
        ("Urgent?", "This is urgent."),
        ("Is the lift not working?", "The lift is not working."),
    ],
)
def test_a_yes_becomes_a_statement_and_a_no_says_nothing(question, statement):
    assert tw.Question.from_choices(question, ["no", "yes"]).statements == [None, statement]
    assert tw.Question.from_choices(question, [True, False]).statements == [statement, None]


@pytest.mark.parametrize(
    ("question", "answers", "first"),
    [
        ("How was the room?", ["dirty", "clean"], "The room was dirty."),
        ("Which team is this for?", ["sales", "support"], "This is for sales."),
        ("Is it hot, warm or cold?", ["cold", "warm", "hot"], "It is cold."),
        ("Is this claim true or false?", ["false", "true"], "This claim is false."),
        ("Is this a complaint?", ["not a complaint", "a complaint"], "This is not a complaint."),
        ("Who is to blame?", ["the shop", "the buyer"], "Who is to blame? the shop"),
        ("What is it about?", {"A": "rent", "B": None}, "It is about A (rent)."),
        ("Urgent?", {"yes": "It cannot wait.", "no": None}, "It cannot wait."),
    ],
)
def test_other_answers_complete_the_question(question, answers, first):
    assert tw.Question.from_choices(question, answers).statements[0] == first


@pytest.mark.parametrize(
    ("text", "expected", "is_negated"),
    [
        ("Is the rent not mentioned?", ["Is the rent mentioned?"], True),
        ("Doesn't it discuss rent?", ["Does it discuss rent?"], True),
        ("Does it say nothing about rent?", ["Does it say something about rent?"], True),
        ("Does it say that nothing works?", ["Does it say that nothing works?"], False),
        ("Is the bed or the desk broken?", ["Is the bed broken?", "Is the desk broken?"], False),
        (
            "Is it about tax, rent or fees?",
            [f"Is it about {x}?" for x in ("tax", "rent", "fees")],
            False,
        ),
        (
            "Is he rude or cold to guests?",
            ["Is he rude to guests?", "Is he cold to guests?"],
            False,
        ),
        ("Does it name neither tax nor rent?", ["Does it name tax?", "Does it name rent?"], True),
        ("Did it take 3 or more days?", ["Did it take 3 or more days?"], False),
    ],
)
def test_negations_and_disjunctions_become_plain_questions(text, expected, is_negated):
    question = tw.Question.from_choices(text, ["no", "yes"])
    assert [alternative.text for alternative in question.alternatives] == expected
    assert question.alternatives[0].answers == (("yes", "no") if is_negated else ("no", "yes"))
    assert question.absences == [int(is_negated)]


@pytest.mark.parametrize("answers", [["Y", "N"], [1, 0], ["1", "0"], ["ja", "nein"]])
def test_other_spellings_of_yes_and_no_are_polar(answers):
    question = tw.Question.from_choices("Is it late?", answers)
    assert question.statements == ["It is late.", None]
    assert question.alternatives[0].answers == ("yes", "no")


def test_an_open_question_needs_answers():
    with pytest.raises(tw.TellwhyError, match=r"--answers.*discover"):
        tw.Question.from_choices("Why do tenants leave?", ["no", "yes"])


def test_a_long_description_adds_its_first_sentence_to_the_question():
    description = "The tenant wants to leave. Do not count visitors. Example: I am moving out."
    question = tw.Question.from_choices("Is it a notice?", {"no": None, "yes": description})
    statements = [alternative.statements[1] for alternative in question.alternatives]
    assert statements == ["It is a notice.", "The tenant wants to leave."]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(QUESTION_TOKENS), min_size=1, max_size=7).map(" ".join))
def test_any_sequence_of_words_gives_statements(text):
    question = tw.Question.from_choices(text, [False, True])
    assert all(any(alternative.statements) for alternative in question.alternatives)
    assert all(tw.Question.from_choices(text, ["red", "blue"]).statements)


@pytest.mark.parametrize("answers", [["one"], "yes", ["Yes", "yes"], ["a", " "], range(101)])
def test_answers_that_cannot_be_told_apart_are_refused(answers):
    with pytest.raises(tw.TellwhyError, match="answers"):
        tw.Question.from_choices("Why?", answers)


def test_a_foreign_text_in_capitals_is_found():
    assert languages.detect_foreign_languages(
        ["LA SOPA ESTABA FRÍA Y EL CAMARERO FUE MUY LENTO."]
    ) == ["es"]
    assert languages.detect_foreign_languages(["THE SOUP WAS COLD AND THE WAITER WAS SLOW!"]) == [
        None
    ]


def test_only_a_text_that_is_surely_foreign_is_called_so():
    english = ["bye-bye", "k thx c u l8r", "Anna Kowalska", "12345", "👍", "", "The soup was cold."]
    assert languages.detect_foreign_languages(english) == [None] * 7
    codes = languages.detect_foreign_languages(
        ["La sopa estaba fría y el camarero fue muy lento.", "这个汤很难喝"]
    )
    assert languages.format_language_names(codes) == "Spanish and Chinese"


@pytest.mark.parametrize(
    ("question", "answers", "absences"),
    [
        ("Is it a complaint?", ["no", "yes"], [0]),
        ("What is it?", ["complaint", "not a complaint"], [1]),
        ("How is the service?", ["bad", "good", "Not mentioned"], [2]),
        ("Where is it?", ["not delivered", "no signal", "north"], []),
        ("Is this statement true or false?", ["false", "true"], []),
    ],
)
def test_some_answers_mean_absence(question, answers, absences):
    assert tw.Question.from_choices(question, answers).absences == absences
