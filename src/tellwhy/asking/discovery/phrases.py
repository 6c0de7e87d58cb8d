"""The phrases of a passage that could be part of a title."""

import regex
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from tellwhy.highlighting.words import is_wording

_MAX_PHRASE_WORDS = 3
_MAX_NEGATION_GAP = 2  # the stop words between a negation and the word that it negates
_STOP_WORDS = (
    ENGLISH_STOP_WORDS
    # scikit-learn's list has some words that name a subject.
    - {"bill", "interest", "system", "fire", "name", "call", "amount", "top", "up", "thin", "empty"}
    | {"did", "does", "just", "really", "got", "tell", "know", "want", "need", "like", "said"}
    | {"says", "say", "use", "make", "new", "went", "came", "going", "definitely", "things", "let"}
    | {"help", "thanks", "thank", "hi", "hello", "quite", "bit", "extremely", "pretty", "way"}
)
_PARTICLES = {"up"}
_NEGATION = regex.compile(r"not|no|never|cannot|without|hardly|\w+n['’]t|(?:do|is|ca|wo|did)nt")
_CONTRACTION = regex.compile(r"['’](?:s|m|d|ve|re|ll)$")
_SUFFIX = regex.compile(r"(?<=\w{3})(?:ing|ed|es|(?<!s)s|e)\b")
# Scripts without spaces give overlapping pairs of characters.
_TOKEN = regex.compile(
    r"(?=(\p{Han}{2}))\p{Han}|\p{Han}|([^\W\p{Han}]+(?:['’&-][^\W\p{Han}]+)*)|[^\w\s]"
)


def extract_phrases(passage: str) -> dict[str, str]:
    """Maps each phrase's stem to its spelling. A negated word occurs only as "not WORD"."""
    wording = " ".join(filter(is_wording, passage.split()))
    phrases: dict[str, str] = {}
    window: list[tuple[str, bool]] = []  # each word, and whether a phrase may start with it
    negation = ""
    for han_pair, word in _TOKEN.findall(wording):
        word = _CONTRACTION.sub("", word)
        key = word.casefold()
        if not word:
            window, negation = [], ""
            phrases |= {han_pair: han_pair} if han_pair else {}
        elif _NEGATION.fullmatch(key):
            window, negation = [], "no " if key in ("no", "without") else "not "
        elif key in _STOP_WORDS or len(key) < 2 or key[0].isdigit():
            window.append((word, False))
            negation = negation if len(window) <= _MAX_NEGATION_GAP else ""
        else:
            window.append((negation + word, key not in _PARTICLES))
            negation = ""
            for start in range(max(0, len(window) - _MAX_PHRASE_WORDS), len(window)):
                if window[start][1]:
                    phrase = " ".join(token for token, _ in window[start:])
                    phrases[stem_phrase(phrase)] = phrase
    return phrases


def stem_phrase(phrase: str) -> str:
    """The same key for "charge", "Charges" and "charged"."""
    return _SUFFIX.sub("", phrase.casefold().replace("-", " "))
