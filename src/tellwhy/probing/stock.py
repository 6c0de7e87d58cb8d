"""Ready-made prompts: for common tasks, and for any question."""

from collections.abc import Callable, Sequence
from typing import Any

from tellwhy.core.errors import require
from tellwhy.core.labels import normalize_label, parse_boolean_label
from tellwhy.probing.prompts import Prompt, escape
from tellwhy.probing.transcripts import Transcripts

# A model that was not tuned to answer questions says more when it only has to go on with a text.
_CONTINUATIONS = ("\n\nIn one word, this is", "\nSo, all in all:", "\nLabel:")
_NOT_DESCRIPTIONS = {"yes", "no"}


def question_prompt(question: str, answers: Sequence[Any], shares_passage: bool = True) -> Prompt:
    """Several ways to put one question about `{text}`.

    A causal model (`shares_passage`) reads the text once for all of them, so it gets more.
    """
    require(question.strip(), "The --question is empty.")
    require(not isinstance(answers, str), "Give the answers as a list, such as ['no', 'yes'].")
    asked, words = escape(question.strip()), [escape(str(answer)) for answer in answers]
    endings = [
        f"\n{asked}\nAnswer:",
        f"\n\nQuestion: {asked}\nOptions: {' or '.join(words[::-1])}\nThe answer is",
        f"\n\nQ: {asked}\nA: It is",
    ]
    if shares_passage:
        endings += [f"\n{asked}", f"\n\n{asked} I think it is clearly"]
        # These leave the question out, so the answers must make sense without it.
        if not any(word.casefold() in _NOT_DESCRIPTIONS or len(word) < 3 for word in words):
            endings += _CONTINUATIONS
    templates = [f"{{text}}{ending} {{answer}}" for ending in endings]
    return Prompt(templates, answers, [words] * len(templates))


def _create_sentiment_prompt(answers: Sequence[Any]) -> Prompt:
    answers = answers or ("negative", "positive")
    return question_prompt(f"Is this text {_join_with_or(answers)}?", answers)


def _create_topic_prompt(answers: Sequence[Any]) -> Prompt:
    require(answers, "--stock topic needs the topics as --answers.")
    return question_prompt(f"Is this text about {_join_with_or(answers)}?", answers, False)


def _create_fixed_stock(
    default_words: Sequence[str], *templates: str, claim: str | None = None, contrast: bool = True
) -> Callable[[Sequence[Any]], Prompt]:
    """The user's answers, if any, name the classes."""

    def make(answers: Sequence[Any]) -> Prompt:
        require(
            len(answers) in (0, 2), f"This stock prompt has two answers, for {list(default_words)}."
        )
        # An answer may say what it means, as in valid=true.
        parsed = [str(answer).partition("=") for answer in answers]
        words = (
            _match_words([meaning or name for name, _, meaning in parsed], default_words)
            if parsed
            else default_words
        )
        answers = [
            name if meaning else a for a, (name, _, meaning) in zip(answers, parsed, strict=True)
        ]
        return Prompt(
            templates, answers or default_words, [words] * len(templates), None, claim, contrast
        )

    return make


def _match_words(answers: Sequence[Any], default_words: Sequence[str]) -> Sequence[str]:
    """The stock's word for each answer: by meaning, or by position where that is all there is."""

    def fits(words: Sequence[str]) -> bool:
        return any(map(_has_meaning, answers, words, strict=False))

    for words in (default_words, default_words[::-1]):
        if fits(words) and not fits(words[::-1]):
            return words
    require(
        parse_boolean_label(default_words[0])
        is None,  # the letters of two choices have nothing but their order
        f"It is not clear which of the answers {list(answers)} means {default_words[1]}. "
        f"Say so with --answers ONE={default_words[0]} OTHER={default_words[1]}.",
    )
    return default_words


def _has_meaning(answer: Any, word: str) -> bool:
    meaning = {"0": False, "1": True}.get(normalize_label(answer), parse_boolean_label(answer))
    return normalize_label(answer) == normalize_label(word) or (
        meaning is not None and meaning == parse_boolean_label(word)
    )


def _join_with_or(answers: Sequence[Any]) -> str:
    return f"{', '.join(map(str, answers[:-1]))} or {answers[-1]}"


STOCK: dict[str, Callable[[Sequence[Any]], Prompt]] = {
    "sentiment": _create_sentiment_prompt,
    "topic": _create_topic_prompt,
    "true-false": _create_fixed_stock(
        ("false", "true"),
        "{text}\nIs this statement true or false?\nAnswer: {answer}",
        "{text}\nThis statement is {answer}",
        "{text}\n\nQ: False or true: is that claim a fact?\nA: It is {answer}",
        claim="text",
    ),
    "statement": _create_fixed_stock(("false", "true"), "{text}", claim="text", contrast=False),
    "entailment": _create_fixed_stock(
        ("no", "yes"),
        '{premise}\nDoes it follow that "{hypothesis}"?\nAnswer: {answer}',
        "{premise}\nHypothesis: {hypothesis}\nDoes the text above entail the hypothesis? {answer}",
        '{premise}\n\nQ: Given that, can we conclude "{hypothesis}"? Yes or no?\nA: {answer}',
        claim="hypothesis",
    ),
    "yes-no": _create_fixed_stock(
        ("no", "yes"),
        "{passage}\nQuestion: {question}\nYes or no?\nAnswer: {answer}",
        "{passage}\n\nGoing by the text above, {question}\nThe answer is {answer}",
        "{passage}\n\nQ: {question}\nA: {answer}",
        claim="question",
    ),
    "two-choice": _create_fixed_stock(
        ("A", "B"),
        "{text}\nA: {choice1}\nB: {choice2}\nWhich fits better, A or B?\nAnswer: {answer}",
        "{text}\nOptions:\n(A) {choice1}\n(B) {choice2}\nThe more likely option is {answer}",
        "{text}\n\nQ: Choose between A, {choice1} and B, {choice2}\nA: {answer}",
    ),
}


def stock_prompt(name: str, answers: Sequence[Any] = ()) -> Prompt:
    require(name in STOCK, f"There is no stock prompt {name!r}. Choose from {', '.join(STOCK)}.")
    return STOCK[name](answers)


def choose_prompt(
    templates: Sequence[str],
    answers: Sequence[Any],
    stock: str | None,
    claim: str | None = None,
    single: bool = False,
    messages: str | None = None,
    role: str | None = None,
) -> Prompt:
    if messages:
        require(
            not (templates or stock or claim),
            "--messages reads each transcript as it is. Leave out --template, --stock and --claim.",
        )
        return Transcripts(messages, answers, role)
    require(not role, "--role selects messages of a transcript. Name their column with --messages.")
    require(
        bool(templates) != bool(stock), "Give one or more --template, a --stock, or --messages."
    )
    if stock:
        require(not (claim or single), "--claim and --single describe a --template of your own.")
        return stock_prompt(stock, answers)
    default_words = ("false", "true") if single else ()
    return Prompt(templates, answers or default_words, claim=claim, contrast=not single)
