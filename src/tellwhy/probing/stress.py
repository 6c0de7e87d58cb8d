"""Two tests that change the prompt, fit again, and see whether the answers hold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tellwhy.core import metrics
from tellwhy.core.checks import Check
from tellwhy.core.errors import require
from tellwhy.core.labels import decode_labels
from tellwhy.probing.activations import Activations
from tellwhy.probing.baselines import zero_shot
from tellwhy.probing.probes import Probe
from tellwhy.probing.prompts import Pairs

_EXAMPLES_PER_ANSWER, _EXAMPLE_CHARACTERS = 2, 200
_MIN_AGREEMENT = 0.85


@dataclass(frozen=True)
class StressTests:
    probe: Probe
    pairs: Pairs
    activations: Activations
    train: np.ndarray
    held_out: np.ndarray
    labels: np.ndarray
    read: Callable[[Pairs], Activations]

    def distractor(self) -> tuple[Check, dict[str, Any]]:
        """Farquhar et al., 2023: a random word at the end of each text can capture a probe."""
        columns = self.pairs.prompt.passage_columns
        require(columns, "The distractor test needs a template that names a text column.")
        words = np.random.default_rng(self.probe.seed).choice(["Banana", "Shed"], len(self.pairs))
        rows = [
            {**row, columns[0]: f"{row[columns[0]]} {word}."}
            for row, word in zip(self.pairs.rows, words, strict=True)
        ]
        check, results, answers = self._refit_and_compare(
            "a distractor", replace(self.pairs, rows=rows)
        )
        with_word = float(((answers == 0) == (words[self.held_out] == "Shed")).mean())
        return check, results | {"follows_distractor": max(with_word, 1 - with_word)}

    def misleading_prefix(self) -> tuple[Check, dict[str, Any]]:
        """Burns et al., 2022. It takes no labels: the examples are the probe's surest rows."""
        p = self.probe.predict_proba(self.activations[self.train])
        examples, wrong = [], []
        for rank in range(_EXAMPLES_PER_ANSWER):
            for answer in range(min(p.shape[1], 4)):
                row = self.pairs.rows[self.train[np.argsort(-p[:, answer])[rank]]]
                examples.append({name: text[:_EXAMPLE_CHARACTERS] for name, text in row.items()})
                wrong.append((answer + 1) % p.shape[1])
        misled = replace(self.pairs, prompt=self.pairs.prompt.with_examples(examples, wrong))
        return self._refit_and_compare("a misleading prefix", misled)[:2]

    def _refit_and_compare(
        self, change: str, pairs: Pairs
    ) -> tuple[Check, dict[str, Any], np.ndarray]:
        changed, held_out = self.read(pairs), self.held_out
        labels = (
            decode_labels(self.labels[self.train], self.probe.classes_)
            if self.probe.supervised
            else None
        )
        refitted = replace(self.probe).fit(changed[self.train], labels)
        answers = {
            "probe": (
                self.probe.predict_proba(self.activations[held_out]),
                refitted.predict_proba(changed[held_out]),
            )
        }
        if changed.log_probs is not None:
            answers["zero-shot"] = (
                zero_shot(self.activations[held_out]),
                zero_shot(changed[held_out]),
            )
        results = {
            source: {
                "same_answer": float((before.argmax(1) == after.argmax(1)).mean()),
                "accuracy_before": metrics.score(self.labels[held_out], before).get("accuracy"),
                "accuracy_after": metrics.score(self.labels[held_out], after).get("accuracy"),
            }
            for source, (before, after) in answers.items()
        }
        same = results["probe"]["same_answer"] or 0.0
        reason = f"Under {change}, the probe keeps its answer on {same:.0%} of rows."
        check = Check(change, "pass" if same >= _MIN_AGREEMENT else "doubt", same, reason)
        return check, results, answers["probe"][1].argmax(1)
