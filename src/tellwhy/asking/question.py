"""The user's question and answers, and the forms of them that readers need."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from tellwhy.asking import statements, wording
from tellwhy.asking.passages import count_words, split_sentences
from tellwhy.core.errors import require
from tellwhy.core.labels import normalize_label, parse_boolean_label
from tellwhy.core.limits import MAX_ANSWERS
from tellwhy.core.settings import Settings

NO_AND_YES = ("no", "yes")
TAG = "{tag}"
_ABSENCE_PATTERN = re.compile(
    r"none( of .*)?|neither|nothing|n/a|absent|unmentioned|no mention"
    r"|not[ _-](mentioned|stated|applicable|given|specified|discussed)"
)
_NEGATION_PREFIX = re.compile(r"^(no|not|non)[ _-](an? )?")
_YES_NO_PAIRS = [
    pair.split("/")
    for pair in ["y/n", "1/0", "t/f", "sí/no", "si/no", "oui/non", "ja/nein", "sim/não", "是/否"]
]
_MAX_DESCRIPTION_WORDS = 30

type Choices = Sequence[Any] | Mapping[Any, str | None]
type Tag = str | None
"""None stands for the one question of a run without tags."""


def tagged(tag: Tag, column: str) -> str:
    return column if tag is None else f"{tag}_{column}"


@dataclass(frozen=True)
class Question(Settings):
    text: str
    answers: tuple[Any, ...]
    descriptions: tuple[str, ...]
    """What each answer means, or "" where its name says it."""
    is_format_2: ClassVar[bool] = False

    @classmethod
    def from_choices(cls, text: str, answers: Choices) -> Question:
        """`answers` is a list, or a dictionary from each answer to its description."""
        require(text.strip(), "The --question is empty.")
        require(not isinstance(answers, str), "Give the answers as a list, such as ['no', 'yes'].")
        described = answers.values() if isinstance(answers, Mapping) else [""] * len(answers)
        require(
            2 <= len(answers) <= MAX_ANSWERS,
            f"Give from 2 to {MAX_ANSWERS} --answers, not {len(answers)}.",
        )
        require(
            len({normalize_label(answer) for answer in answers} - {""}) == len(answers),
            f"The answers {list(answers)} must differ in more than case, and none may be blank.",
        )
        question = cls(text.strip(), tuple(answers), tuple((d or "").strip() for d in described))
        require(
            not question.is_open
            or any(question.descriptions)
            or set(map(normalize_label, answers)) != set(NO_AND_YES),
            f"{question.text!r} cannot be answered with yes or no. List its answers with "
            "--answers, or run tellwhy discover to find them in the texts.",
        )
        return question

    @classmethod
    def by_tag(cls, text: str, answers: Choices, tags: Choices | None) -> dict[Tag, Question]:
        """A question for each tag, with its description or else its name in place of {tag}."""
        if tags is None:
            require(TAG not in text, f"The question has {TAG} in it. Give the --tags to fill in.")
            return {None: cls.from_choices(text, answers)}
        require(not isinstance(tags, str), "Give the tags as a list, such as ['food', 'price'].")
        require(TAG in text, f'With --tags the question needs {TAG}: "Does it mention the {TAG}?"')
        require(
            tuple(answers) == NO_AND_YES, "Each tag is answered no or yes. Leave out --answers."
        )
        require(
            0 < len(tags) == len({normalize_label(tag) for tag in tags} - {""}),
            f"The tags {list(tags)} must differ in more than case, and none may be blank.",
        )
        meanings = tags if isinstance(tags, Mapping) else dict.fromkeys(tags)
        return {
            str(tag).strip(): cls.from_choices(
                text.replace(TAG, str(meaning or tag).strip()), NO_AND_YES
            )
            for tag, meaning in meanings.items()
        }

    @cached_property
    def names(self) -> list[str]:
        return [str(answer).strip() for answer in self.answers]

    @cached_property
    def meanings(self) -> list[str]:
        """Each answer with the first sentence of its description."""
        both = zip(self.names, map(_shorten_description, self.descriptions), strict=True)
        return [f"{name} ({description})" if description else name for name, description in both]

    @cached_property
    def polarities(self) -> list[bool | None]:
        """True for an answer that means yes, and False for one that means no."""
        names = list(map(normalize_label, self.answers))
        for pair in _YES_NO_PAIRS:
            if set(names) == set(pair):
                return [name == pair[0] for name in names]
        return list(map(parse_boolean_label, self.answers))

    @cached_property
    def is_polar(self) -> bool:
        """Whether its answers affirm and deny it. Those of "Is it true or false?" do not."""
        asks_which = self.is_open or statements.find_listed_answers(self.text, self.names)
        return self.polarities.count(True) == self.polarities.count(False) == 1 and (
            not asks_which or bool({"yes", "y"} & set(map(normalize_label, self.names)))
        )

    @cached_property
    def is_open(self) -> bool:
        return self._parsed.is_open

    @cached_property
    def is_negated(self) -> bool:
        """Whether a yes means that something is absent, as in "Is the price not mentioned?"."""
        return self.is_polar and len(self.answers) == 2 and self._parsed.is_negated

    @cached_property
    def affirmative_index(self) -> int | None:
        """The answer that says yes to the plain question, without its negation."""
        return self.polarities.index(not self.is_negated) if self.is_polar else None

    @cached_property
    def is_scale(self) -> bool:
        """Whether the answers are the points of a rating scale, not all of them described."""
        is_numeric = all(re.fullmatch(r"[-+]?\d+(\.\d+)?", name) for name in self.names)
        return is_numeric and len(self.names) > 2 and not all(self.descriptions)

    @cached_property
    def asks_for_sentiment(self) -> bool:
        """Whether the tone of a whole text decides, and not what it says on one subject."""
        words = wording.extract_question_words(self.text)
        return wording.is_about_sentiment(" ".join([*words, *self.names * (not self.is_polar)]))

    @cached_property
    def alternatives(self) -> list[Question]:
        """Plain questions whose union is this one. Their answers correspond to its by index."""
        if not self.is_polar or len(self.answers) > 2:
            return [self]
        answers = tuple(NO_AND_YES[polarity != self.is_negated] for polarity in self.polarities)
        descriptions = tuple(map(_shorten_description, self.descriptions))
        described = [Question(self._parsed.plain_text, answers, descriptions)]
        if any(descriptions) and descriptions == self.descriptions:
            return described
        # A long description has exclusions and examples, which the models would match as topics.
        plain = [Question(text, answers, ("", "")) for text in self._parsed.disjuncts]
        return plain + described * any(descriptions)

    @cached_property
    def absences(self) -> list[int]:
        """The answers which say that something is not there, and which no words can show."""
        names = list(map(normalize_label, self.names))
        indices = [
            n
            for n, name in enumerate(names)
            if _ABSENCE_PATTERN.fullmatch(name)
            or _NEGATION_PREFIX.sub("", name) in set(names) - {name}
        ]
        if self.is_polar:
            indices += [
                n for n, polarity in enumerate(self.polarities) if polarity is self.is_negated
            ]
        return sorted(set(indices)) if len(set(indices)) < len(self.answers) else []

    @cached_property
    def statements(self) -> list[str | None]:
        """What each answer says of a text. A plain no says nothing, and has None."""
        return [self._create_statement(answer) for answer in range(len(self.answers))]

    @cached_property
    def _parsed(self) -> wording.ParsedQuestion:
        return wording.parse_question(self.text)

    def _create_statement(self, answer: int) -> str | None:
        polarity = self.polarities[answer] if self.is_polar else None
        if polarity is None:
            return statements.insert_answer(self.text, self.meanings[answer], self.names)
        description = self.descriptions[answer]
        if description and description == _shorten_description(description):
            return description
        if polarity == self.is_negated:
            return None
        return statements.affirm_question(self._parsed.plain_text)


def _shorten_description(description: str) -> str:
    """Its first sentence, up to `_MAX_DESCRIPTION_WORDS` words."""
    sentences = split_sentences(description)
    if len(sentences) < 2 and count_words(description) <= _MAX_DESCRIPTION_WORDS:
        return description
    return " ".join(description[slice(*sentences[0])].split()[:_MAX_DESCRIPTION_WORDS])
