"""Reduces the wording of a yes-or-no question to plain questions, which small models can answer.

They misread negations and disjunctions, so those are computed: "not" is the complement of the
plain question, and "or" is the union of two. Only English function words are recognized, and a
question that has none of them is left as it is.
"""

import re
from dataclasses import dataclass

from tellwhy.asking.passages import split_sentences


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DO = _parse_words("do does did")
MODALS = _parse_words("can could will would shall should may might must")
AUXILIARIES = DO | MODALS | _parse_words("am is are was were has have had")
QUESTION_WORDS = _parse_words("what which who whom whose where when why how")
PRONOUNS = _parse_words(
    "i you he she it we they there anyone anybody anything someone somebody something everything"
)
ARTICLES = _parse_words("the a an")
DETERMINERS = ARTICLES | _parse_words("this that these those any my our their his her its your")
PREPOSITIONS = _parse_words("about from for in on at to by with without of regarding as")
_CONJUNCTIONS = _parse_words("if whether when because that who which where")
_FUNCTION_WORDS = AUXILIARIES | PRONOUNS | DETERMINERS | PREPOSITIONS | _CONJUNCTIONS
_COMMANDS = _parse_words(
    "flag find mark label tag identify select list show detect highlight pick count get keep filter"
    " check tell say decide determine indicate classify look search return"
)
_TEXT_NOUNS = _parse_words(
    "this it text review message comment ticket email tweet post response sentence document"
)
_REPORTING_VERB = re.compile(
    r"(mention|say|said|talk|discuss|refer|contain|includ|ask|request|stat(e|ing)\b|stated|report"
    r"|describ|express|relat|complain|nam(e|ing)|specif|about\b)"
)
_SENTIMENT_WORD = re.compile(
    r"(positiv|negativ|neutr|sentim|tone|mood|emotion|feel|(dis)?lik|lov|enjoy|recommend|complain"
    r"|(dis|un)?(satisf|happy|pleased|favou?rabl)|good|bad|mixed|rat(e|ing)|stars?$|opinion"
    r"|angr|anger|joy|sad|upset|frustrat|disappoint|prais|critici[sz])"
)
_GENERIC_NOUNS = _TEXT_NOUNS | _parse_words(
    "customer reviewer writer author user person critic guest product item purchase experience"
    " film movie book overall scale how what or and not neither very show express sound seem"
)


@dataclass(frozen=True)
class ParsedQuestion:
    plain_text: str
    """The question without its negation, and as a question if it was an instruction."""
    disjuncts: list[str]
    """Its alternatives. The answer is yes if that of any one is."""
    is_negated: bool
    """Whether that answer is then inverted."""
    is_open: bool
    """Whether it asks what, why or how, so that yes and no do not answer it."""


def parse_question(text: str) -> ParsedQuestion:
    typed_words = extract_question_words(text)
    words = _rewrite_instruction(typed_words)
    affirmative_words = _remove_negation(words)
    parts = [affirmative_words or words, *_split_disjunction(affirmative_words or words)]
    plain_text, *disjuncts = (
        text if part == typed_words else f"{' '.join(part)}?" for part in parts
    )
    is_open = words[0].casefold() in QUESTION_WORDS
    return ParsedQuestion(plain_text, disjuncts, bool(affirmative_words), is_open)


def extract_question_words(text: str) -> list[str]:
    """The words of the clause that asks, without a preamble or "Answer yes or no"."""
    sentences = [text[start:end] for start, end in split_sentences(text)] or [text]
    asking = (item for item in sentences if item.rstrip("\"'”)")[-1:] in "?？؟")
    commanding = (item for item in sentences if item.split()[0].casefold() in _COMMANDS)
    sentence = " ".join((next(asking, None) or next(commanding, sentences[0])).split())
    sentence = re.sub(r"[\s,:(]*\b(yes|y) ?(or|/) ?(no|n)\b[\s:)]*", " ", sentence, flags=re.I)
    sentence = re.sub(
        r"\b(ca|wo)n['’]t|\bcannot|n['’]t\b", _expand_contraction, sentence, flags=re.I
    )
    words = sentence.strip("¿?？؟. ").split() or [text]
    if words[0].casefold() not in AUXILIARIES:  # as in "In this review, is the room clean?"
        for index, word in enumerate(words[1:], 1):
            if words[index - 1][-1] in ",:" and word.casefold() in AUXILIARIES | QUESTION_WORDS:
                return words[index:]
    return words


def is_about_sentiment(text: str) -> bool:
    """Whether `text` has a word for sentiment, and names no aspect such as the service."""
    words = set(re.findall(r"[^\W\d_]+", text.casefold()))
    if words.isdisjoint(AUXILIARIES | DETERMINERS):  # another language, or a fragment
        return any(word.startswith(("positi", "negati", "négati", "sentim")) for word in words)
    words -= _FUNCTION_WORDS | _GENERIC_NOUNS
    aspects = {word for word in words if not _SENTIMENT_WORD.match(word)}
    return bool(words - aspects) and {word.removesuffix("s") for word in aspects} <= _GENERIC_NOUNS


def _expand_contraction(match: re.Match[str]) -> str:
    return {"ca": "can not", "wo": "will not"}.get(match[0][:2].casefold(), " not")


def _rewrite_instruction(words: list[str]) -> list[str]:
    """An instruction such as "Flag reviews that mention X" asks "Does this text mention X"."""
    words = words[words[0].casefold() == "please" and len(words) > 1 :]
    folded = [word.casefold() for word in words]
    noun_index = 2 if folded[:2] == ["how", "many"] else 1 if folded[0] == "which" else None
    if noun_index and len(words) > noun_index + 1 and folded[noun_index].endswith("s"):
        return _create_question_about_text(words[noun_index + 1 :])
    if folded[0] not in _COMMANDS or len(words) < 2:
        return words
    for index, word in enumerate(folded[1:-1], 1):
        remainder = words[index + 1 :]
        if word in ("if", "whether", "where", "when") or folded[index - 1 : index + 1] == [
            "in",
            "which",
        ]:
            return remainder
        if word in ("that", "which", "who"):
            return _create_question_about_text(remainder)
        if index > 1 and folded[index - 1].endswith("s"):
            if word == "without":
                return ["Does", "this", "text", "not", "mention", *remainder]
            if word in PREPOSITIONS or word.endswith(("ing", "ed")):
                return [
                    "Is",
                    "this",
                    "text",
                    "about" if word in ("on", "with") else word,
                    *remainder,
                ]
    skipped = _parse_words("all any every me for out the")
    topic = next((words[i:] for i in range(1, len(words)) if folded[i] not in skipped), words)
    return ["Is", "this", "text", "about", *topic]


def _create_question_about_text(predicate: list[str]) -> list[str]:
    singular = {"are": "Is", "is": "Is", "were": "Was", "do": "Does", "does": "Does"}
    if auxiliary := singular.get(predicate[0].casefold()):
        return [auxiliary, "this", "text", *predicate[1:]]
    return ["Does", "this", "text", *predicate]


def _remove_negation(words: list[str]) -> list[str] | None:
    """The plain question, if `words` deny something of the text itself.

    "Is the card not working?" has no complement: a text that never names the card is no to both.
    """
    folded = [word.casefold() for word in words]
    for index, word in enumerate(folded):
        before, after = words[:index], words[index + 1 :]
        if word in _CONJUNCTIONS - {"that"} or word == "or" or (word == "that" and index > 1):
            return None
        following = folded[index + 1 : index + 5 if index == 1 else index + 3]
        reports = any(map(_REPORTING_VERB.match, following))
        is_reported = index > 0 and bool(_REPORTING_VERB.match(folded[index - 1]))
        is_of_text = index > 1 and folded[index - 1] in _TEXT_NOUNS and folded[index - 1] != "it"
        if word in ("not", "never") and after and (reports or is_of_text):
            return before + after
        if word == "neither":
            return before + ["or" if item == "nor" else item for item in after]
        if word == "nothing" and is_reported and set(following[:1]) <= PREPOSITIONS:
            return [*before, "something", *after]
        if word == "no" and after and (reports or (is_reported and folded[index - 1][:2] != "sa")):
            return [*before, "some", *after]
        if word in ("fail", "fails", "failed") and following[:1] == ["to"] and reports:
            return before + after[1:]
        if word in ("unmentioned", "unrelated"):
            return [*before, word.removeprefix("un"), *after]
    return None


def _split_disjunction(words: list[str]) -> list[list[str]]:
    """One question for each item of "a, b or c". The items are taken to be parallel phrases."""
    folded = [word.casefold().rstrip(",") for word in words]
    if "or" not in folded[1:-1]:
        return [words]
    split = folded.index("or", 1)
    right = folded[split + 1 :]
    if right == ["not"]:
        return [words[:split]]
    if right[0] in ("more", "less", "fewer", "so", "other") or folded[split - 1][:1].isdigit():
        return [words]
    if right[0] in AUXILIARIES and right[1:2] and right[1] in PRONOUNS | DETERMINERS:
        return [words[:split], *_split_disjunction(words[split + 1 :])]
    # The items before "or" are separated by commas.
    commas = [index + 1 for index in range(1, split - 1) if words[index].endswith(",")]
    first_end = commas[0] if commas else split
    start = _find_item_start(folded[:first_end], right)
    is_subject = start == 1 and folded[0] in AUXILIARIES
    shares_complement = (
        folded[start - 1] not in DETERMINERS
        and len(right) > 2
        and right[0] not in _FUNCTION_WORDS
        and right[1] in PREPOSITIONS | DETERMINERS
        and first_end - start == 1
    )
    end = split + 1 + first_end - start if is_subject or shares_complement else len(words)
    bounds = [*zip([start, *commas], [*commas, split], strict=True), (split + 1, end)]
    prefix = [word for word in words[:start] if word.casefold() != "either"]
    questions = [[*prefix, *(w.rstrip(",") for w in words[a:b]), *words[end:]] for a, b in bounds]
    return questions[:-1] + _split_disjunction(questions[-1])


def _find_item_start(left: list[str], right: list[str]) -> int:
    """The index in `left` of the phrase that is parallel to `right`."""
    for index in range(len(left) - 1, 0, -1):
        word = left[index]
        if (
            word == right[0]
            or (word in DETERMINERS and right[0] in DETERMINERS and (index > 1 or len(left) <= 3))
            or (word.endswith("ing") and right[0].endswith("ing") and right[1:])
        ):
            return index
    length = next((i for i, word in enumerate(right) if word in _FUNCTION_WORDS), len(right))
    subject_end = 4 if left[0] in DO else 3 if left[0] in AUXILIARIES else 0
    start = len(left) - 1
    while (
        len(left) - start < length
        and start > subject_end
        and left[start - 1] not in _FUNCTION_WORDS
    ):
        start -= 1
    return start
