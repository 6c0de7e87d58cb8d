"""A question and an answer as one statement, which is what an entailment model can judge.

Only English word order is undone. Any other question is left as it is, with the answer after it.
"""

import re
from collections.abc import Sequence

from tellwhy.asking.wording import (
    ARTICLES,
    AUXILIARIES,
    DETERMINERS,
    DO,
    MODALS,
    PREPOSITIONS,
    PRONOUNS,
    QUESTION_WORDS,
    extract_question_words,
)

_WRITER_PHRASE = re.compile(
    r"the (customer|client|guest|buyer|passenger|reviewer|respondent) "
    r"(ask|complain|critici[sz]e|describe|like|mention|praise|recommend|say|want)"
)


def affirm_question(question: str) -> str:
    """What a yes says: "Is it late?" gives "It is late."."""
    words = extract_question_words(question)
    first = words[0].casefold()
    if first in AUXILIARIES:
        return _join_words(_undo_inversion(words))
    is_fragment = len(words) <= 3 and question.isascii() and first not in DETERMINERS | PRONOUNS
    return _join_words(["This is", first, *words[1:]] if is_fragment else words)


def insert_answer(question: str, answer: str, answers: Sequence[str]) -> str:
    """What `answer` says: "How was it?" with "good" gives "It was good."."""
    if listed := find_listed_answers(question, answers):
        return affirm_question(question[: listed.start()] + answer + question[listed.end() :])
    words = extract_question_words(question)
    folded = [word.casefold() for word in words]
    verb = next((index for index, word in enumerate(folded) if word in AUXILIARIES), None)
    if verb == 0:
        return _join_words(["This is", answer])
    if verb and folded[0] == "why":
        return _join_words([*_undo_inversion(words[verb:]), "because of", answer])
    if (
        verb
        and folded[0] in QUESTION_WORDS
        and set(folded[verb + 1 : verb + 2]) & (DETERMINERS | PRONOUNS)
    ):
        return _join_words([*_undo_inversion([*words[verb:], answer])])
    if folded[0] in QUESTION_WORDS or question.rstrip()[-1] in "?？؟":
        return f"{question} {answer}"
    return _join_words(["This text is about", answer])


def find_listed_answers(question: str, answers: Sequence[str]) -> re.Match[str] | None:
    """Where the question itself names its answers, as "Is it good, bad or neither?" does."""
    question = re.split(r"[?？:]", question)[0]
    names = "|".join(map(re.escape, sorted(answers, key=len, reverse=True)))
    one = rf"(?<!\w)(?:{names})(?!\w)"
    return re.search(rf"{one}(?:[\s,/]+(?:\w+\s+){{0,2}}?{one})+", question, re.IGNORECASE)


def _undo_inversion(words: list[str]) -> list[str]:
    """Moves the leading auxiliary to the end of the subject, or omits it if that end is unclear.

    The model reads "The customer unhappy with delivery" correctly, but not a misplaced verb.
    """
    verb, rest = words[0].casefold(), words[1:]
    folded = [word.casefold() for word in rest]
    if len(rest) < 2 or folded[0] in PRONOUNS:
        return [*rest[:1], verb, *rest[1:]]
    if verb in DO:
        # A text seldom says who wrote it, so it would not entail a statement about "the guest".
        if _WRITER_PHRASE.fullmatch(" ".join(folded[:3])):
            predicate = [f"{rest[2]}s"] if verb == "does" else [verb, rest[2]]
            return ["the", "author", *predicate, *rest[3:]]
        return rest
    has_determiner = folded[0] in DETERMINERS
    shortest = 2 if folded[0] in DETERMINERS - {"this", "that", "these", "those"} else 1
    if verb in MODALS:
        end = min(1 + has_determiner, len(rest) - 1)
        return [*rest[:end], verb, *rest[end:]]
    for end in range(shortest, len(rest)):
        word = folded[end]
        if word in PREPOSITIONS and end > 1 + has_determiner:
            return rest
        is_participle = len(word) > 4 and word.endswith(("ing", "ed", "ly"))
        if is_participle or word in ARTICLES | PREPOSITIONS | {"not", "very", "too", "been"}:
            break
    else:
        end = len(rest) - 1
        if end > 1 + has_determiner:
            return rest
    return [*rest[:end], verb, *rest[end:]]


def _join_words(words: list[str]) -> str:
    text = " ".join(words).rstrip(".")
    return f"{text[:1].upper()}{text[1:]}."
