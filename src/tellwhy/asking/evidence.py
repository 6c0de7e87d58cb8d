"""The student's evidence: the passage that, read alone, supports the answer most."""

from collections.abc import Callable, Sequence

import numpy as np

from tellwhy.asking.passages import split_clauses, split_sentences
from tellwhy.modeling.predictions import Span


def select_passages(
    texts: Sequence[str], answers: np.ndarray, score: Callable[[list[str]], np.ndarray]
) -> list[list[Span]]:
    """One span for each text. `score` gives logits, and sees each passage once.

    It is a clause if that clause alone gives the answer, and otherwise the clause's sentence.
    """
    candidates = [
        [(clause, span) for span in split_sentences(text) for clause in split_clauses(text, span)]
        for text in texts
    ]
    passage_indices: dict[str, int] = {}
    indices = [
        [passage_indices.setdefault(text[a:b], len(passage_indices)) for (a, b), _ in pairs]
        if len(pairs) > 1
        else []
        for text, pairs in zip(texts, candidates, strict=True)
    ]
    if not passage_indices:
        return [[clause for clause, _ in pairs] for pairs in candidates]
    logits = score(list(passage_indices))
    # The margin over the highest other logit. Probabilities would round to 1 and tie.
    second, first = np.sort(logits, 1)[:, -2:].T[..., None]
    margins = logits - np.where(logits == first, second, first)
    evidence = []
    for pairs, rows, answer in zip(candidates, indices, answers.tolist(), strict=True):
        if not rows:
            evidence.append([clause for clause, _ in pairs])
            continue
        best = int(margins[rows, answer].argmax())
        clause, sentence = pairs[best]
        evidence.append([clause if margins[rows[best], answer] > 0 else sentence])
    return evidence
