"""The reasons for each answer of an `ask` run: its evidence, grouped."""

import math

import numpy as np

from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.discovery.grouping import PassageGrouper, Passages
from tellwhy.asking.discovery.quotes import build_quote, select_quoted_passages
from tellwhy.asking.documents import format_quote
from tellwhy.asking.results import Theme, Themes
from tellwhy.asking.run import QuestionRun
from tellwhy.core.labels import MISSING

_MAX_TEXTS, _MIN_TEXTS_PER_ANSWER = 5000, 100  # so that a huge file costs no more
_MAX_CLUSTERS = 12


def find_reasons(
    dataset: TextDataset, state: QuestionRun, grouper: PassageGrouper
) -> tuple[list[Themes], np.ndarray]:
    """Each answer's reasons, and for each row the index of its reason, or MISSING."""
    answer_count, final_answers = len(state.results.answers), state.final_answers
    has_evidence = np.array(list(map(bool, state.highlights)))
    max_texts = max(_MIN_TEXTS_PER_ANSWER, _MAX_TEXTS // answer_count)
    reasons, reason_indices = [], np.full(len(dataset), MISSING)
    for answer in range(answer_count):
        indices = np.flatnonzero(has_evidence & (final_answers == answer))
        sample = np.sort(np.random.default_rng(0).permutation(indices)[:max_texts])
        evidence = [format_quote(dataset.texts[i], state.highlights[i]) for i in sample]
        themes: list[Theme] = []
        if any(evidence):
            passages = Passages.embed(evidence, sample, dataset.row_counts, grouper.embed)
            max_clusters = min(_MAX_CLUSTERS, math.ceil(math.sqrt(passages.count_distinct())))
            for group in grouper.group(passages, range(min(3, max_clusters), max_clusters + 1)):
                reason_indices[sample[group.members]] = len(themes)
                quotes = [
                    build_quote(
                        int(dataset.row_numbers[dataset.first_rows[sample[index]]]),
                        dataset.documents[sample[index]].text,
                        evidence[index],
                    )
                    for index in select_quoted_passages(passages, group)
                ]
                row_count = passages.count_rows(group.members)
                themes.append(Theme(title=group.title, rows=row_count, quotes=quotes))
        with_evidence, sampled = (int(dataset.row_counts[i].sum()) for i in (indices, sample))
        reasons.append(Themes(with_evidence=with_evidence, sampled=sampled, found=themes))
    return reasons, reason_indices[dataset.text_indices]
