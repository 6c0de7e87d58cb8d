"""The statements that the teachers of a format-2 run judged, which its label model was fitted on.

Only `load_task` creates this class. Nothing here may change: stored runs must predict as they did.
"""

import re
from collections.abc import Sequence
from functools import cached_property

from tellwhy.asking.question import Question
from tellwhy.asking.statements import find_listed_answers
from tellwhy.core.labels import parse_boolean_label

_DO = {"do", "does", "did"}
_MODALS = {"can", "could", "will", "would", "shall", "should", "may", "might", "must"}
_AUXILIARIES = _DO | _MODALS | {"am", "is", "are", "was", "were", "has", "have", "had"}
_QUESTION_WORDS = {"what", "which", "who", "whom", "whose", "where", "when", "why", "how"}
_PRONOUNS = {"i", "you", "he", "she", "it", "we", "they", "there", "anyone", "anything", "someone"}
_DETERMINERS = {"the", "this", "that", "these", "those", "a", "an", "any", "my", "our", "their"}
_STARTS_PREDICATE = re.compile(
    r"an?|the|about|from|for|in|on|at|to|by|with|not|very|too|more|be|been|\w{2,}(ing|ed|ly)"
)


class Format2Question(Question):
    is_format_2 = True
    is_open = is_negated = is_scale = asks_for_sentiment = False

    @cached_property
    def polarities(self) -> list[bool | None]:
        return [parse_boolean_label(answer) for answer in self.answers]

    @cached_property
    def meanings(self) -> list[str]:
        both = zip(self.names, self.descriptions, strict=True)
        return [f"{name} ({description})" if description else name for name, description in both]

    @cached_property
    def alternatives(self) -> list[Question]:
        return [self]

    @cached_property
    def statements(self) -> list[str | None]:
        return [
            _insert_answer(self.text, meaning, self.names)
            if polarity is None or not self.is_polar
            else description or (_affirm_question(self.text) if polarity else None)
            for polarity, meaning, description in zip(
                self.polarities, self.meanings, self.descriptions, strict=True
            )
        ]


def _affirm_question(question: str) -> str:
    """What a yes would say: "Is it late?" gives "It is late"."""
    lead, words = _split_question(question)
    return _join_sentence(lead, _undo_inversion(words) if _is_auxiliary(words[0]) else words)


def _insert_answer(question: str, answer: str, answers: Sequence[str]) -> str:
    """What that answer would say: "How was it?" with the answer "good" gives "It was good"."""
    if listed := find_listed_answers(question, answers):
        return _affirm_question(question[: listed.start()] + answer + question[listed.end() :])
    lead, words = _split_question(question)
    verb = next((index for index, word in enumerate(words) if _is_auxiliary(word)), None)
    if verb == 0:
        return _join_sentence(lead, ["This is", answer])
    if verb and words[0].casefold() in _QUESTION_WORDS:
        if words[0].casefold() == "why":
            return _join_sentence(lead, [*_undo_inversion(words[verb:]), "because of", answer])
        if words[verb + 1 :] and words[verb + 1].casefold() in _DETERMINERS | _PRONOUNS:
            return _join_sentence(lead, [*_undo_inversion(words[verb:], complete=False), answer])
    return f"{question} {answer}"


def _split_question(question: str) -> tuple[str, list[str]]:
    """Whatever leads up to the question itself, and the words of that."""
    asked = re.split(r"(?<=[?？])\s", question.strip())[0]  # "Answer yes or no" may follow it
    *lead, last = re.split(r"(?<=[.!])\s+(?=[A-Z¿])", asked)
    return " ".join(lead), last.strip("¿?？. ").split() or [last]


def _is_auxiliary(word: str) -> bool:
    return word.casefold() in _AUXILIARIES


def _undo_inversion(words: list[str], complete: bool = True) -> list[str]:
    """Moves the leading auxiliary to just after the subject. `complete`: a predicate follows."""
    verb, rest = words[0].casefold(), words[1:]
    folded = [word.casefold() for word in rest]
    if not rest or folded[0] in _PRONOUNS:
        end = 1
    elif verb in _DO:
        # A subject's end cannot be told from a bare verb, and a misplaced "does" reads worse.
        return rest
    elif verb in _MODALS:
        end = 2 if folded[0] in _DETERMINERS and len(rest) > 2 else 1
    else:
        first = 2 if folded[0] in ("the", "a", "an") else 1
        starts = (n for n in range(first, len(rest)) if _STARTS_PREDICATE.fullmatch(folded[n]))
        end = next(starts, max(1, len(rest) - complete))
    return [*rest[:end], verb, *rest[end:]]


def _join_sentence(lead: str, words: list[str]) -> str:
    text = " ".join(words).rstrip(".")
    return f"{lead} {text[:1].upper()}{text[1:]}.".strip()
