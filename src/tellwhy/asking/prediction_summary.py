"""What `predict` may say of a file that no audit has measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tellwhy.asking.correction import to_logits
from tellwhy.asking.question import Tag
from tellwhy.asking.results import AskResults
from tellwhy.asking.shift import check_novelty
from tellwhy.asking.source_run import SourceRun, check_source_verdict
from tellwhy.core.checks import Verdict
from tellwhy.modeling.predictions import has_scores

_MEASURE = "run tellwhy ask --from-run on this file and audit it before you act on the counts"


@dataclass
class PredictionSummary:
    questions: Mapping[Tag, AskResults]
    source: SourceRun | None
    """None for an exported model, which holds nothing of its training texts."""
    _estimated_novel_count: float = 0.0
    _sample_size: int = 0
    _probabilities: list[list[np.ndarray]] = field(default_factory=list)

    def add_chunk(self, probabilities: list[Any], novel_count: int, sample_size: int) -> None:
        """`probabilities` has one [row, answer] table for each question."""
        self._probabilities.append([np.array(values, np.float32) for values in probabilities])
        answered_count = has_scores(self._probabilities[-1][0]).sum()
        self._estimated_novel_count += answered_count * novel_count / max(sample_size, 1)
        self._sample_size += sample_size

    def get_attributes(self) -> dict[str, Any]:
        """`verdict` and `summary`, and where they can be corrected, `shares` by tag and answer."""
        checks = [check_source_verdict(results) for results in self.questions.values()]
        attributes: dict[str, Any] = {}
        if self.source and self._probabilities:
            tables = [np.concatenate(chunks) for chunks in zip(*self._probabilities, strict=True)]
            tables = [table[has_scores(table)] for table in tables]
            novel_share = float(self._estimated_novel_count / max(len(tables[0]), 1))
            checks.insert(0, novelty := check_novelty(novel_share, self._sample_size))
            attributes["novel_share"] = novelty.value
            if novelty.status == "pass" and len(tables[0]):
                shares = dict(
                    map(self._estimate_shares, self.source.label_shifts, tables, strict=True)
                )
                attributes["shares"] = shares.get(None, shares)
        verdict = Verdict(tuple(filter(None, checks)), needs_audit=True)
        doubts = [check.reason for check in verdict.checks if check.status != "pass"]
        reason = doubts[0].removesuffix(".") if doubts else "No audit has measured these rows"
        return attributes | {"verdict": verdict.level, "summary": f"{reason}; {_MEASURE}."}

    def _estimate_shares(self, tag: Tag, probabilities: np.ndarray) -> tuple[Tag, dict[Any, float]]:
        assert self.source
        answers, bias = (
            self.questions[tag].answers,
            self.source.label_shifts[tag].fit_bias(probabilities),
        )
        counts = np.bincount((to_logits(probabilities) + bias).argmax(1), minlength=len(answers))
        return tag, dict(zip(answers, (counts / counts.sum()).tolist(), strict=True))
