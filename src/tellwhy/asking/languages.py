"""Which texts are not in English, the language of the default models."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import version
from typing import Any

import numpy as np

from tellwhy.core.files import cache_home, write_atomically

_SAMPLE_LENGTH = 400
# English tweets, messages and names look up to 300 times likelier in some other language.
_MIN_LIKELIHOOD_RATIO = 400
# Common in English and rare in other languages. A text skips the language identifier if they make
# up `_MIN_ENGLISH_SHARE` of its bytes, which a signature such as "Sent from my iPhone" does not.
_ENGLISH_LIST = (
    "the and you your my this that with has not were been it its it's i'm i've don't can't didn't "
    "but they their there what when where which who how why very would could should about from out "
    "up get got our she his too really some know think good great thanks please love today going "
    "day much because only now new time make need does did can more than then them any after "
    "before still never always one work back something nothing everything people night well"
)
_ENGLISH_WORDS, _MIN_ENGLISH_SHARE = frozenset(_ENGLISH_LIST.split()), 0.2
_NO_LANGUAGE = "zxx"
_TABLES = ("nb_ptc", "nb_pc", "nb_classes", "tk_nextmove", "tk_output", "tk_row")


def detect_foreign_languages(texts: Sequence[str], fold_case: bool = True) -> list[str | None]:
    """The code of each text's language, or None for one that may be English.

    The model knows no words in capitals, so `fold_case` lowers a text that is mostly in them.
    """
    codes: list[str | None] = []
    for text in (text[:_SAMPLE_LENGTH] for text in texts):
        matches = _ENGLISH_WORDS.intersection((folded := text.lower()).split())
        matched_bytes, byte_count = len(" ".join(matches)) + 1, len(text.encode(errors="replace"))
        if len(matches) > 1 and matched_bytes >= _MIN_ENGLISH_SHARE * byte_count:
            codes.append(None)
        else:
            is_folded = fold_case and _is_mostly_upper_case(text)
            codes.append(_detect_foreign_language(folded if is_folded else text))
    return codes


def format_language_names(codes: Sequence[str | None]) -> str:
    """The commonest of those languages, as "Spanish" or "Spanish and German"."""
    from babel import Locale

    counts = Counter(code for code in codes if code)
    common = [code for code, count in counts.most_common(3) if count >= counts.total() / 10]
    names = [Locale("en").languages.get(code, code) for code in common or [*counts][:1]]
    return " and ".join(names)


def _is_mostly_upper_case(text: str) -> bool:
    return sum(map(str.isupper, text)) > sum(map(str.islower, text))


@lru_cache(4096)  # choosing the models and finding the rows to answer look at the same texts
def _detect_foreign_language(text: str) -> str | None:
    ranked = _load_identifier().rank(text)
    code, probability = ranked[0]
    is_sure = code != _NO_LANGUAGE and probability > _MIN_LIKELIHOOD_RATIO * dict(ranked)["en"]
    return code if is_sure else None


@cache
def _load_identifier() -> Any:
    """Unpacking its model takes half a second, so the cache keeps it unpacked."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    cache_path = cache_home() / "models" / f"py3langid-{version('py3langid')}.npz"
    with (
        suppress(Exception),
        np.load(cache_path) as arrays,
    ):  # it may be missing, or damaged in any way
        plain = {name: arrays[name].tolist() for name in ("nb_classes", "tk_output", "tk_row")}
        plain["tk_nextmove"] = arrays["tk_nextmove"].data
        return LanguageIdentifier(arrays["nb_ptc"], arrays["nb_pc"], **plain, norm_probs=True)
    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    with (
        suppress(OSError, AttributeError),
        write_atomically(cache_path) as path,
        path.open("wb") as file,
    ):
        np.savez(file, **{name: getattr(identifier, name) for name in _TABLES})
    return identifier
