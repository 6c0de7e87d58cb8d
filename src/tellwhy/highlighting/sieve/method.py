"""The sieve's settings, and the steps of its fit."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tellwhy.core import processes
from tellwhy.core.errors import require
from tellwhy.core.files import digest
from tellwhy.highlighting.checkpoints import join_groups, select_group
from tellwhy.highlighting.diagnostics import find_collapses
from tellwhy.highlighting.encoders import FrozenEncoder
from tellwhy.highlighting.encoders.base import Runtime, shared
from tellwhy.highlighting.encoders.pretrained import Backbone
from tellwhy.highlighting.labelled import TrainingSet, parse_texts
from tellwhy.highlighting.rationalizer import (
    DEFAULT_ENCODER,
    Epoch,
    Rationalizer,
    StateDict,
    Trained,
    get_default_batch_size,
)
from tellwhy.highlighting.seeds import seeded
from tellwhy.highlighting.sieve import phases, selection
from tellwhy.highlighting.sieve.encoding import Encoded, PassageEncoder
from tellwhy.highlighting.sieve.highlighter import PassageHighlighter, find_wordless_texts, softmax
from tellwhy.highlighting.sieve.network import Head, Network
from tellwhy.highlighting.sieve.passages import Passages, repeat_group_indices
from tellwhy.highlighting.sieve.selection import Rule
from tellwhy.highlighting.sieve.training import HeadTrainer
from tellwhy.modeling.devices import pick_device
from tellwhy.modeling.models import ModelRef

_CALIBRATION_ROW_COUNT, _MAX_VALIDATION_ROWS = 400, 2000
_LOADED_MODELS = WeakValueDictionary[Any, PassageEncoder]()  # the tags of a run share theirs
_WORD_RATE = 3  # rare words need larger steps than passages do
_PASSAGE_LOGIT_SCALE = 1.5  # at 3, noisy labels send the choice to passages that say nothing


@dataclass(frozen=True, kw_only=True)
class Sieve(Rationalizer):
    """Finds the passages that hold the cause of the label, and then the words within them."""

    name: ClassVar[str] = "sieve"

    rounds: int = 4
    """Rounds of the two phases that learn which passages are relevant. 0 leaves it to attention."""
    passage_words: int = 48
    """A clause with more words than this is cut into even pieces."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("epochs", "passage_words")
        self.require_not_negative("rounds")
        require(
            self.encoder != "gru" and isinstance(self.encoder, str | Path | FrozenEncoder | None),
            "sieve reads with a frozen Hugging Face model. For another encoder, pass --method mcd.",
        )

    def passage_loss(self, logits: Tensor, targets: Tensor, text_logits: Tensor) -> Tensor:
        """What it costs the generator to draw each passage. Each argument is [passage, class].

        The logits are sharpened, so that a passage is avoided more for being wrong than unclear.
        """
        return F.cross_entropy(_PASSAGE_LOGIT_SCALE * logits, targets, reduction="none")

    def resolve(self, rows: int) -> Sieve:
        encoder = self.encoder
        if not isinstance(encoder, FrozenEncoder):
            encoder = FrozenEncoder(model=str(encoder or DEFAULT_ENCODER), window=512, dropout=0.4)
        return replace(
            self,
            encoder=encoder,
            epochs=self.epochs or 3,
            batch_size=self.batch_size or get_default_batch_size(rows),
            learning_rate=self.learning_rate or 1e-3,
        )

    def build_training_set(self, texts: Any, *others: Any) -> TrainingSet:
        text_list = parse_texts(texts)
        return super().build_training_set(
            np.where(find_wordless_texts(text_list), "", np.array(text_list, object)), *others
        )

    def train(self, data: TrainingSet, checkpoints: Path | None) -> Trained:
        self.set_fitted_attributes(recipe_=self.resolve(len(data.split(self.validation)[0])))
        runtime = Runtime(pick_device(self.device), False, self.trust_remote_code)
        # Once the passages are encoded, the rest takes seconds and is not worth dividing.
        stored, history = processes.run_on_main_process(lambda: self._fit_head(data, runtime))
        if not processes.is_main():
            self.set_fitted_attributes(highlighter_=self.restore(stored, runtime))
        return Trained(self.highlighter_, history, history[-1])

    def stored(self) -> StateDict:
        fitted = self.highlighter_
        learned = {name: getattr(fitted, name) for name in ("longest", "sharpness", "queried")}
        learned |= {"rule": fitted.rule._asdict(), "thresholds": fitted.thresholds.tolist()}
        head = {name: value.cpu() for name, value in self.network_.head.state_dict().items()}
        return learned | {"lexicon": self.base_}, join_groups({"head": head})

    def restore(self, stored: StateDict, runtime: Runtime) -> PassageHighlighter:
        (learned, tensors), encoder = stored, self.recipe_.encoder
        base = ModelRef(**learned["lexicon"]["base_model"]).find_again(runtime.moved_to)
        if (model := _LOADED_MODELS.get(key := (base, encoder, runtime))) is None:
            backbone = Backbone.restore(learned["lexicon"], encoder, runtime)
            model = _LOADED_MODELS[key] = PassageEncoder(backbone, encoder.layer)
            backbone.keep_layers(encoder.layer)
            backbone.move_to_device()
        head = self._create_head(model, learned["queried"])
        head.load_state_dict(select_group(tensors, "head"))
        stored_fields = {name: learned[name] for name in ("longest", "sharpness", "queried")}
        rule, thresholds = Rule(**learned["rule"]), np.array(learned["thresholds"])
        return self._create_highlighter(
            model, head, rule=rule, thresholds=thresholds, **stored_fields
        )

    def _fit_head(self, data: TrainingSet, runtime: Runtime) -> tuple[StateDict, list[Epoch]]:
        recipe, (train, validation) = self.recipe_, data.split(self.validation)
        key = recipe.encoder, runtime, self.passage_words, digest(data.texts, data.queries)
        model, longest, passages, encoded = shared(lambda: key, lambda: self._encode(data, runtime))
        targets = torch.from_numpy(data.targets)
        relevance, curve = self._fit_relevance(passages, encoded, targets, train)
        trainer = HeadTrainer(
            passages, encoded, targets, relevance, self.keep, recipe.encoder.dropout
        )
        head = self._create_head(model, any(data.queries or ()))
        permute = np.random.default_rng(self.seed).permutation
        held_out = permute(validation)[:_MAX_VALIDATION_ROWS]
        stages = {"phases": [{"loss": loss} for loss in curve]}
        with seeded(self.seed, 1):
            epochs, size, rate = recipe.epochs, recipe.batch_size, recipe.learning_rate
            stages["main"] = trainer.fit(head, train, epochs, size, rate, self.seed)
            if self.rounds:
                schedule = epochs, size, _WORD_RATE * rate, self.seed
                cycle_limit = 1 if self.epochs else None
                stages["words"] = trainer.fit_words(head, train, held_out, cycle_limit, *schedule)
        history = [
            {"stage": stage, "epoch": number, "train": means}
            for stage, epochs in stages.items()
            for number, means in enumerate(epochs, 1)
        ]
        rule = Rule()._replace(reach=self.smoothing * Rule().reach)
        fitted = self._create_highlighter(
            model,
            head,
            longest=longest,
            rule=rule,
            thresholds=np.zeros(len(data.classes)),
            queried=head.queried,
        )
        # Unseen rows are scored as new texts will be, but a few of them give a noisy threshold.
        extra = permute(train)[: max(0, _CALIBRATION_ROW_COUNT - len(held_out))]
        fitted, scores = self._calibrate(fitted, trainer, data, held_out, extra)
        history[-1] |= scores
        self.set_fitted_attributes(highlighter_=fitted)
        return self.stored(), history

    def _encode(
        self, data: TrainingSet, runtime: Runtime
    ) -> tuple[PassageEncoder, int, Passages, Encoded]:
        encoder = self.recipe_.encoder
        model = PassageEncoder(
            Backbone(ModelRef.locate(encoder.model), encoder, runtime), encoder.layer
        )
        longest = max(1, min(self.passage_words, model.backbone.max_length // 3))
        passages = Passages.from_texts(data.texts, data.queries, longest)
        return model, longest, passages, Encoded.from_passages(passages, model)

    def _fit_relevance(
        self, passages: Passages, encoded: Encoded, targets: Tensor, train: np.ndarray
    ) -> tuple[Tensor | None, list[float]]:
        rows = train[phases.find_multi_passage_texts(passages)[train]]
        if not (self.rounds and len(rows)):
            return None, []
        arrays = (
            passages.lengths,
            passages.get_content_indices(rows),
            repeat_group_indices(passages.counts[rows]),
        )
        lengths, content, text = map(torch.from_numpy, arrays)
        # Against a soft label every sure passage would seem partly wrong.
        hard_targets = F.one_hot(targets[rows].argmax(1), targets.shape[1]).float()
        choice = phases.TrainingPassages(encoded.meanings, lengths, content, text, hard_targets)
        return phases.relevance(choice, self.rounds, self.passage_loss)

    def _calibrate(
        self,
        fitted: PassageHighlighter,
        trainer: HeadTrainer,
        data: TrainingSet,
        held_out: np.ndarray,
        extra: np.ndarray,
    ) -> tuple[PassageHighlighter, Epoch]:
        """With its thresholds and its sharpness, and its scores on the held-out rows."""
        rows = np.r_[held_out, extra]
        queries = [data.queries[row] if data.queries else "" for row in rows]
        passages = Passages.from_texts([data.texts[row] for row in rows], queries, fitted.longest)
        contents = np.zeros(len(passages.distinct), int)
        contents[passages.content] = trainer.passages.get_content_indices(rows)
        outputs = trainer.outputs(self.network_.head, contents)
        answers = outputs.pooled(passages).argmax(1)
        scores = fitted.rule.scores(passages, outputs, answers)
        cuts = selection.thresholds(passages, scores, answers, len(data.classes), self.keep)
        text, count = repeat_group_indices(passages.corpus.lengths), len(held_out)
        kept = (selection.margins(passages, scores, cuts[answers]) > 0) & (text < count)
        logits = fitted.logits(passages.corpus, kept, queries, {})[:count]
        targets = data.targets[held_out]

        def loss(sharpness: float, expected: np.ndarray) -> float:
            return float(-(expected * np.log(softmax(sharpness * logits).clip(1e-9))).sum(1).mean())

        # As if one more row were wrong, so that a few right ones do not give certainty.
        smoothed = targets + (1 / targets.shape[1] - targets) * 2 / (count + 2)
        sharpness = float(
            min(np.geomspace(0.1, 10, 41), key=lambda candidate: loss(candidate, smoothed))
        )
        counts, words = np.bincount(text, kept)[:count], passages.corpus.lengths[:count]
        validation = {
            "cross_entropy": loss(sharpness, targets),
            "accuracy": float((logits.argmax(1) == targets.argmax(1)).mean()),
            "kept": float(counts.sum() / words.sum()),
        }
        messages = find_collapses(counts, words, targets.argmax(1), data.classes, self.keep)
        fitted = replace(fitted, thresholds=cuts, sharpness=sharpness)
        return fitted, {"validation": validation, "collapses": messages}

    def _create_head(self, model: PassageEncoder, queried: bool) -> Head:
        with seeded(self.seed, 0):
            head = Head(model.states.width, self.recipe_.encoder.units, len(self.classes_), queried)
        return head.to(model.device)

    def _create_highlighter(
        self, model: PassageEncoder, head: Head, **learned: Any
    ) -> PassageHighlighter:
        network = Network(model.states, head).eval()
        self.set_fitted_attributes(network_=network, base_=model.backbone.state_dict())
        name = model.backbone.ref.name
        forward = model.wrap_for_arrays(network)
        return PassageHighlighter(
            name, model.vocabulary, forward, model.backbone.max_batch_tokens, **learned
        )
