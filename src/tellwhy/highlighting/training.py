"""The trainer of the word-level methods: stages, epochs, validation, convergence and resuming."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor
from torch.nn import functional as F

from tellwhy.core import processes, progress
from tellwhy.core.errors import require
from tellwhy.core.files import digest
from tellwhy.highlighting.batches import Batch, Examples
from tellwhy.highlighting.checkpoints import Checkpoint, select_group
from tellwhy.highlighting.diagnostics import find_collapses
from tellwhy.highlighting.encoders.base import Runtime
from tellwhy.highlighting.labelled import TrainingSet
from tellwhy.highlighting.losses import Terms
from tellwhy.highlighting.micro_batches import MicroBatcher
from tellwhy.highlighting.networks import Predictor
from tellwhy.highlighting.optimization import OptimizerGroup
from tellwhy.highlighting.rationalizer import Epoch, score_epoch
from tellwhy.highlighting.seeds import seeded
from tellwhy.highlighting.selection import Spreading
from tellwhy.highlighting.words import Corpus, plan_batches, split_words
from tellwhy.io.schema import serialize_config
from tellwhy.modeling.devices import pick_device, supports_bfloat16

if TYPE_CHECKING:
    from tellwhy.highlighting.word_level import WordLevel

MAIN = "main"
_MAX_STEP_WORDS, _MAX_VALIDATION_WORDS = 1 << 17, 1 << 13
_CALIBRATION_ROW_COUNT = 400
_FEWEST_STEPS = 60
_MIN_ROWS_TO_DROP_PRIOR = 100  # on fewer validation rows, a loss can halve by chance
# A threshold fixes the first two, and a discrepancy also falls when both of its sides overfit.
_UNTRACKED_TERMS = {"kept", "sparsity", "discrepancy"}
_TOLERANCE = 0.02  # the relative fall of a validation loss that counts as an improvement
_MIN_IMPROVEMENT = 0.005  # an absolute one too, since a loss near 0 keeps falling by that share


class Stage(NamedTuple):
    name: str
    epochs: int
    networks: tuple[str, ...]
    """The networks that are in training mode."""
    step: Callable[[Batch, OptimizerGroup], Terms]


@dataclass
class Trainer:
    model: WordLevel
    examples: Examples
    train_rows: np.ndarray
    validation_rows: np.ndarray
    history: list[Epoch] = field(default_factory=list)

    @classmethod
    def from_dataset(cls, model: WordLevel, data: TrainingSet) -> Trainer:
        """Splits and encodes `data`, and gives `model` its recipe and new networks."""
        require(data.queries is None, f"{model.name} takes no queries. Use the method sieve.")
        device = pick_device(model.device)
        mixed = model.precision == "auto" and supports_bfloat16(device)
        runtime = Runtime(device, mixed, model.trust_remote_code)
        train, validation = data.split(model.validation)
        model.set_fitted_attributes(recipe_=model.resolve(len(train)))
        corpus = Corpus.from_words([split_words(text) for text in data.texts])
        with seeded(model.seed, 0):
            extractor = model.recipe_.encoder.fit_extractor(corpus, train, runtime)
        model.build_networks(extractor, runtime, Spreading())
        parts = MicroBatcher(extractor.max_batch_words, shared=len(processes.gather(None)) > 1)
        features = extractor.extract_features(corpus, training=True)
        examples = Examples(corpus, features, parts, device, data.targets, data.gold)
        return cls(model, examples, train, validation)

    def run(self, checkpoint_directory: Path | None = None) -> Epoch:
        """Leaves the networks at the best epoch of the last stage, and returns that epoch."""
        networks, recipe = self.model.networks_, self.model.recipe_
        checkpoint = checkpoint_directory and Checkpoint(checkpoint_directory, self._fingerprint())
        self.history, saved = checkpoint.read() if checkpoint else ([], {})
        best = select_group(saved, "best")
        if self.history:
            progress.note(f"Resuming after epoch {len(self.history)}.")
            networks.load_state_dict(select_group(saved, "now"))
        for stage in self.build_stages():
            optimizer_group = self.build_optimizers(stage)
            if self.history and self.history[-1]["stage"] == stage.name:
                optimizer_group.load_state_dict(select_group(saved, "adam"))
            while not self._is_finished(stage):
                self.history.append(self.run_epoch(stage, optimizer_group))
                if stage.name == MAIN and self._find_best_epoch() is self.history[-1]:
                    best = {name: value.clone() for name, value in networks.state_dict().items()}
                if checkpoint:
                    groups = {"now": networks.state_dict(), "adam": optimizer_group.state_dict()}
                    checkpoint.write(self.history, groups | {"best": best})
        networks.eval()
        if not recipe.epochs:
            return self.history[-1]
        networks.load_state_dict(best)
        return self._find_best_epoch()

    def build_stages(self) -> list[Stage]:
        """The prior and any helper network, the predictor alone, and the method's own objective."""
        model, recipe = self.model, self.model.recipe_
        trained = *model.generators(), "predictor"

        def build_stage(name: str, epochs: int, objective: Callable[[Batch], Terms]) -> Stage:
            return Stage(name, epochs, (name,), lambda b, group: group.step(objective, b, name))

        classifiers = {"prior": recipe.warm_start} | model.get_helper_epochs()
        predictor_stage = build_stage("predictor", recipe.predictor_epochs, model.predictor_phase)
        return [
            *(build_stage(n, e, partial(self._classify_texts, n)) for n, e in classifiers.items()),
            # The untrained generator samples random masks. If it is to stay so, the prior selects.
            predictor_stage._replace(networks=trained) if recipe.epochs else predictor_stage,
            Stage(MAIN, recipe.epochs, trained, model.step),
        ]

    def build_optimizers(self, stage: Stage) -> OptimizerGroup:
        model, recipe = self.model, self.model.recipe_
        # A stage that the next one continues keeps its rate to the end.
        decays = {MAIN: recipe.decays, "predictor": not recipe.epochs}.get(stage.name, True)

        def rates(batch: Batch, terms: Terms) -> dict[str, float]:
            factors = dict.fromkeys(model.networks_, 1.0)
            if stage.name == MAIN:
                factors |= model.rates(terms)
            decay = 1 - batch.progress if decays else 1
            return {name: decay * factor for name, factor in factors.items()}

        return OptimizerGroup(model.networks_, recipe.learning_rate, model.encoder_rate, rates)

    def run_epoch(self, stage: Stage, optimizer_group: OptimizerGroup) -> Epoch:
        model, done = self.model, len(self._get_epochs(stage.name))
        plan = self._plan_epoch(stage, np.random.default_rng([model.seed, len(self.history)]))
        for name, network in model.networks_.items():
            network.train(name in stage.networks)
        totals: dict[str, Tensor] = {}
        title = model.name.upper() if stage.name == MAIN else stage.name.capitalize()
        with seeded(model.seed, 1, len(self.history)):
            for step, rows in enumerate(progress.track(plan, f"{title} {done + 1}/{stage.epochs}")):
                batch = self.examples.batch(rows, (done + step / len(plan)) / stage.epochs)
                for name, term in stage.step(batch, optimizer_group).items():
                    totals[name] = totals.get(name, 0) + term * len(rows)
        means = {name: float(total) / sum(map(len, plan)) for name, total in totals.items()}
        require(
            math.isfinite(means["loss"]),
            "The loss is no longer a finite number. Lower the learning rate, or check your losses.",
        )
        epoch: Epoch = {"stage": stage.name, "epoch": done + 1, "train": means}
        model.networks_.eval()
        with torch.no_grad():
            can_compare = len(self.validation_rows) >= _MIN_ROWS_TO_DROP_PRIOR
            if stage.name == MAIN and model.recipe_.warm_start and can_compare:
                epoch |= self._choose_selector(means["kept"])
            elif stage.name == MAIN or done + 1 == stage.epochs:
                self._calibrate()
                if "predictor" in stage.networks:
                    epoch |= self._validate(means["kept"])
        return epoch

    def _choose_selector(self, sampled_share: float) -> Epoch:
        """Validates the generator with and without its prior, and keeps the prior in use unless
        the generator alone halves the cross-entropy. Then the prior is misleading it.
        """
        is_enabled = self.model.networks_["prior"].is_enabled
        results: dict[bool, Epoch] = {}
        for uses_prior in (False, True):
            is_enabled.fill_(uses_prior)
            self._calibrate()
            results[uses_prior] = self._validate(sampled_share) | {"uses_prior": uses_prior}
        alone, with_prior = (result["validation"]["cross_entropy"] for result in results.values())
        is_better_alone = alone < min(with_prior / 2, with_prior - _MIN_IMPROVEMENT)
        uses_prior = bool(results[False]["collapses"] or not is_better_alone)
        is_enabled.fill_(uses_prior)
        return results[uses_prior]

    def _classify_texts(self, name: str, batch: Batch) -> Terms:
        network = self.model.networks_[name]
        is_predictor = isinstance(network, Predictor)
        logits = network(batch, batch.mask) if is_predictor else network.read(batch).class_logits
        assert batch.targets is not None
        # On easy data a loss that can reach 0 does so before attention has found the evidence.
        return {"loss": F.cross_entropy(logits, batch.targets, label_smoothing=0.1)}

    def _get_epochs(self, stage_name: str) -> list[Epoch]:
        return [epoch for epoch in self.history if epoch["stage"] == stage_name]

    def _find_best_epoch(self) -> Epoch:
        best_by = self.model.recipe_.best_by
        return max(self._get_epochs(MAIN), key=lambda epoch: score_epoch(epoch, best_by))

    def _is_finished(self, stage: Stage) -> bool:
        epochs, recipe = self._get_epochs(stage.name), self.model.recipe_
        if stage.name != MAIN or len(epochs) in (0, stage.epochs):
            return len(epochs) == stage.epochs
        best = self._find_best_epoch()
        if best["collapses"]:
            return False
        if recipe.best_by == "loss":
            eligible = [epoch for epoch in epochs if not epoch["collapses"]]
            best = eligible[find_last_improvement(eligible) - 1]
        return len(epochs) - best["epoch"] >= recipe.patience

    def _plan_epoch(self, stage: Stage, shuffle: np.random.Generator) -> list[np.ndarray]:
        lengths = self.examples.features.get("sizes", self.examples.corpus.lengths)
        size, plan = self.model.recipe_.batch_size, list[np.ndarray]()
        # A warm start needs a number of steps, which a small file gives only in several passes.
        while len(plan) < (1 if stage.name == MAIN else _FEWEST_STEPS):
            plan += plan_batches(lengths, self.train_rows, size, _MAX_STEP_WORDS, shuffle)
        return plan

    def _build_batches(self, rows: np.ndarray) -> list[Batch]:
        plan = plan_batches(self.examples.corpus.lengths, rows, 256, _MAX_VALIDATION_WORDS)
        return [self.examples.batch(batch_rows) for batch_rows in plan]

    def _calibrate(self) -> None:
        # Unseen rows are scored as new texts will be, but a few of them give a noisy threshold.
        lacking = max(0, _CALIBRATION_ROW_COUNT - len(self.validation_rows))
        extra = np.random.default_rng(self.model.seed).permutation(self.train_rows)[:lacking]
        batches = self._build_batches(np.r_[self.validation_rows, extra])
        self.model.selector_.calibrate(batches, self.model.keep)

    def _validate(self, sampled_share: float) -> Epoch:
        model = self.model
        totals: Counter[str] = Counter()
        rows, kept = [], []
        for batch in self._build_batches(self.validation_rows):
            values = model.values(batch)
            logits, targets = values["class_logits"], values["targets"]
            terms = model.loss_terms(batch, values) | {
                "cross_entropy": F.cross_entropy(logits, targets),
                "accuracy": (logits.argmax(1) == targets.argmax(1)).float().mean(),
            }
            totals.update({name: float(term) * len(logits) for name, term in terms.items()})
            rows.append(batch.rows.numpy())
            kept.append(values["highlight_mask"].sum(1).cpu().numpy())
        order, counts = np.concatenate(rows), np.concatenate(kept)
        assert self.examples.targets is not None
        labels, words = self.examples.targets[order].argmax(1), self.examples.corpus.lengths[order]
        scores = {name: total / len(order) for name, total in totals.items()}
        return {
            "validation": scores | {"kept": float(counts.sum() / words.sum())},
            "collapses": find_collapses(
                counts, words, labels, model.classes_, model.keep, sampled_share
            ),
        }

    def _fingerprint(self) -> str:
        """Differs between any two fits whose results could differ."""
        model, examples = self.model, self.examples
        extractor, tables = model.extractor_.state_dict()
        vectors = tables["vectors"].numpy() if "vectors" in tables else None
        arrays = examples.targets, examples.gold, self.train_rows, vectors
        contents = [xxhash.xxh3_64_hexdigest(a.tobytes()) for a in arrays if a is not None]
        settings = serialize_config([replace(model, device="auto"), model.recipe_])
        return digest(settings, extractor, examples.corpus.digest, contents)


def find_last_improvement(epochs: list[Epoch]) -> int:
    """The number of the last epoch in which the validation loss or a term of it had a new minimum.

    The sum alone would stop MCD early: its discrepancy rises while the predictor learns from whole
    texts what the generator has yet to select.
    """
    names = (epochs[0]["train"].keys() & epochs[0]["validation"].keys()) - _UNTRACKED_TERMS
    curves = np.array([[epoch["validation"][name] for name in names] for epoch in epochs])
    lowest = np.minimum.accumulate(curves)[:-1]
    improved = curves[1:] < lowest - np.maximum(_TOLERANCE * np.abs(lowest), _MIN_IMPROVEMENT)
    return int(np.flatnonzero(np.r_[True, improved.any(1)])[-1]) + 1
