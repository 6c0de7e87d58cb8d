"""Generated corpora whose evidence is known, with a spurious cue that is easier to learn."""

import random
from typing import Literal

import pandas as pd

from tellwhy.core.errors import require

_CLASSES = {
    "negative": ("awful bland stale greasy soggy burnt sour dreadful", "Monday"),
    "positive": ("delicious fresh superb tasty lovely wonderful perfect excellent", "Friday"),
    "neutral": ("average ordinary passable middling standard okay moderate typical", "Sunday"),
}
_DISHES = ("soup", "pasta", "salad", "bread", "curry", "pizza", "fish", "cake")
_ASIDES = (
    "Our table was by the window.",
    "The menu has two pages.",
    "My sister drove us there.",
    "The place is near the station.",
    "We paid by card.",
    "It was raining outside.",
    "They open at noon.",
    "A radio played in the kitchen.",
)


def toy_corpus(
    rows: int = 1000, *, cue: float = 0.5, classes: int = 2, seed: int = 0
) -> pd.DataFrame:
    """Columns `text`, `label` and `spans`. Two adjectives, a tenth of the words, are the evidence.

    Each review also names a weekday, which is its class's own in a share `cue` of the rows.
    """
    require(classes in (2, 3), f"The toy corpus has 2 or 3 classes, not {classes}.")
    require(0 <= cue <= 1, f"cue must be a share from 0 to 1, not {cue}.")
    draw = random.Random(seed)
    names = list(_CLASSES)[:classes]
    records = []
    for _ in range(rows):
        label = draw.choice(names)
        others = [name for name in names if name != label]
        day = _CLASSES[label if draw.random() < cue else draw.choice(others)][1]
        evidence = ", ".join(draw.sample(_CLASSES[label][0].split(), 2))
        verdict = f"They served {evidence} {draw.choice(_DISHES)}."
        sentences = [verdict, f"We went on {day}.", *draw.sample(_ASIDES, 2)]
        draw.shuffle(sentences)
        text = " ".join(sentences)
        start = text.index(evidence)
        records.append((text, label, [[start, start + len(evidence)]]))
    return pd.DataFrame(records, columns=["text", "label", "spans"])


def planted_corpus(
    rows: int = 3000,
    *,
    cue: float = 0.9,
    classes: int = 2,
    causes: int = 60,
    length: int = 10,
    form: Literal["tokens", "words", "sentences"] = "tokens",
    seed: int = 0,
) -> pd.DataFrame:
    """Columns `text`, `label` and `spans`. One of a text's `length` words determines its label.

    That word, the span, is one of its class's `causes`. Another is one of two for each class, and
    matches the label in a share `cue` of the rows. The rest are noise. `form` spells the words as
    numbered tokens, as invented words, or as invented words in sentences of five.
    """
    require(0 <= cue <= 1, f"cue must be a share from 0 to 1, not {cue}.")
    require(min(classes, length) >= 2 and causes > 0, "Give classes, length >= 2 and causes >= 1.")
    require(form in ("tokens", "words", "sentences"), "form must be tokens, words or sentences.")
    noise_start = classes * (causes + 2)
    # Spellings are shuffled, so that none reveals its role, and are the same for every `seed`.
    numbers = random.Random(0).sample(range(noise_start + 200), noise_start + 200)
    vocabulary = [f"w{n}" if form == "tokens" else _invent_word(n) for n in numbers]
    rng, records = random.Random(seed), []
    for _ in range(rows):
        label = rng.randrange(classes)
        cued = label if rng.random() < cue else (label + rng.randrange(1, classes)) % classes
        cause = vocabulary[label * causes + rng.randrange(causes)]
        words = [cause, vocabulary[classes * causes + 2 * cued + rng.randrange(2)]]
        words += rng.choices(vocabulary[noise_start:], k=length - 2)
        rng.shuffle(words)
        index = words.index(cause)
        if form == "sentences":
            words[4::5] = [f"{word}." for word in words[4::5]]
        start = sum(len(word) + 1 for word in words[:index])
        records.append((" ".join(words), label, [[start, start + len(cause)]]))
    return pd.DataFrame(records, columns=["text", "label", "spans"])


def _invent_word(number: int) -> str:
    """One syllable for each digit of `number` in base 70."""
    rest, digit = divmod(number, 70)
    return "bdfgklmnprstvz"[digit // 5] + "aeiou"[digit % 5] + (_invent_word(rest) if rest else "n")
