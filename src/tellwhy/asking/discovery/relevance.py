"""Which passages bear on an open question. A teacher scores a sample, and a student the rest."""

import re

import numpy as np
from sklearn.linear_model import Ridge

from tellwhy.asking.discovery.grouping import Passages
from tellwhy.asking.discovery.titles import Entails
from tellwhy.asking.question import NO_AND_YES, Question

_RANDOM_PASSAGES, _PASSAGES_PER_ROUND, _ROUNDS = 200, 100, 2
_THRESHOLD, _MAX_MARGIN = -3.0, 3.0  # in log odds
_AUXILIARY = r"(?:is|are|was|were|do|does|did|has|have|had|can|could|will|would|should)"
# The teacher judges one passage, so a statement about many people fails where "the writer" holds.
_PEOPLE = re.compile(
    r"^(are|were|do|have|did|would|can) (?:the |our |my )?(?:people|they|staff|(?:customer|user"
    r"|client|guest|reviewer|respondent|patient|student|employee|caller|buyer|member)s)\b",
    re.IGNORECASE,
)
_SINGULAR = {"are": "is", "were": "was", "do": "does", "have": "has"}
# Each rewrites an open question as a yes-or-no question or a statement. The first match applies.
_REWRITES = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (rf"{_AUXILIARY} .*", r"\g<0>?"),
        (
            r"(?:what|which|how) (?:is|are|was|were) (?:the|our|their|my) "
            r"(?:(?:main|top|biggest|most \w+|common) )?(.*)",
            r"This is about \1.",
        ),
        (
            rf"(?:what|how) {_AUXILIARY} .* (?:say|think|feel)\w* (?:about|of) (.*)",
            r"This is about \1.",
        ),
        (r"what (?:is|are|was|were) (\w+ (?:with|in|about) .*|\w+)", r"Something is \1."),
        (
            rf"what ({_AUXILIARY} .* (?:like|love|hate|dislike|enjoy|want)) (?:most )?(about .*)",
            r"\1 something \2?",
        ),
        (rf"(?:what|who) ({_AUXILIARY} .*)", r"\1 something?"),
        (rf"(?:why|how|when|where) ({_AUXILIARY} .*)", r"\1?"),
        (r"(?:what|which) (?:\w+ of )?(.+?) ((?:is|are|was|were) \w+ed\b.*)", r"Some \1 \2."),
        (rf"(?:what|which) (?:\w+ of )?(.+?) ({_AUXILIARY} .*)", r"\2 some \1?"),
        (r"what (.*)", r"Something \1."),
        (r"(.*)", r"This is about \1."),
    )
]


def build_statement(question: str) -> str:
    """What is true of a passage that bears on `question`.

    "What are people complaining about?" gives "The writer is complaining about something."
    """
    text = " ".join(question.split()).strip("¿?？. ")
    rewritten = next(
        match.expand(template) for regex, template in _REWRITES if (match := regex.fullmatch(text))
    )
    if not rewritten.endswith("?"):
        return rewritten
    singular = _PEOPLE.sub(lambda m: f"{_SINGULAR.get(m[1].lower(), m[1])} the writer", rewritten)
    return str(Question.from_choices(singular, NO_AND_YES).statements[1])


def find_relevant(passages: Passages, statement: str, entails: Entails, seed: int) -> np.ndarray:
    """A mask of the passages that imply `statement`."""
    texts, first_indices, inverse = np.unique(
        np.array(passages.texts, object), return_index=True, return_inverse=True
    )
    features = passages.embeddings[first_indices].reshape(len(texts), -1)
    margins, is_scored = np.zeros(len(texts)), np.zeros(len(texts), bool)
    queried = np.random.default_rng(seed).permutation(len(texts))[:_RANDOM_PASSAGES]
    for round_index in range(_ROUNDS + 1):
        log_odds = entails(texts[queried].tolist(), [statement] * len(queried))
        margins[queried] = (log_odds - _THRESHOLD).clip(-_MAX_MARGIN, _MAX_MARGIN)
        is_scored[queried] = True
        if not len(unscored := np.flatnonzero(~is_scored)):
            break
        student = Ridge(0.5).fit(features[is_scored], margins[is_scored])
        margins[unscored] = student.predict(features[unscored])
        if round_index < _ROUNDS:
            queried = unscored[np.argsort(abs(margins[unscored]))[:_PASSAGES_PER_ROUND]]
    return margins[inverse] > 0
