"""The papers' design: a generator samples single words, and a separate predictor reads them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from tellwhy.core.errors import require
from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.checkpoints import join_groups, select_group
from tellwhy.highlighting.encoders.base import FeatureExtractor, Runtime
from tellwhy.highlighting.inference import WordHighlighter
from tellwhy.highlighting.labelled import TrainingSet
from tellwhy.highlighting.losses import (
    Contiguity,
    CrossEntropy,
    HighlightSupervision,
    Loss,
    Sparsity,
    Terms,
    Values,
    compute_loss_terms,
)
from tellwhy.highlighting.networks import Builder, Generator, Predictor
from tellwhy.highlighting.optimization import OptimizerGroup
from tellwhy.highlighting.rationalizer import Rationalizer, StateDict, Trained, score_epoch
from tellwhy.highlighting.recipes import Recipe, resolve_recipe
from tellwhy.highlighting.seeds import seeded
from tellwhy.highlighting.selection import Spreading
from tellwhy.highlighting.training import Trainer

_SAVED_NETWORKS = (
    "generator",
    "predictor",
    "prior",
)  # networks that only help in training are not saved


@dataclass(frozen=True, kw_only=True)
class WordLevel(Rationalizer):
    """Select-then-predict with one loss for all networks. A method overrides the hooks below."""

    fine_tune: bool | None = None
    """Whether a Hugging Face encoder is trained too. By default only in the paper's preset."""
    vectors: str | None = None
    """A GloVe or word2vec text file for the gru, which otherwise learns its vectors."""
    preset: Literal["default", "paper"] = "default"
    """What fills in the settings left out. paper is the MCD paper's recipe, from a cold start."""
    warm_start: int | None = None
    """Epochs for a classifier whose attention is a prior on the highlight. 0 gives no prior."""
    patience: int | None = None
    """Training stops after this many epochs in which no term of the validation loss falls."""
    encoder_rate: float = 3e-5
    """The learning rate of a fine-tuned encoder."""
    generator_rate: float | None = None
    """The generator's learning rate as a share of learning_rate."""
    sparsity: float | None = None
    """The weight of the penalty for keeping more or fewer words than keep."""
    contiguity: float | None = None
    """The weight of the penalty for each start and end of a span."""
    supervision: float = 0.0
    """The weight of a loss on gold spans. At 0, training never sees them."""
    shared_encoder: bool = False
    """Whether the predictor reads through the generator's encoder."""
    precision: Literal["auto", "float32"] = "float32"
    """auto trains in bfloat16 where the hardware has it. Predictions are always in float32."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("patience", "encoder_rate")
        self.require_not_negative(
            "warm_start", "generator_rate", "sparsity", "contiguity", "supervision"
        )
        recipe = self.resolve(1)
        require(recipe.epochs or recipe.warm_start, "From a cold start, epochs must be above 0.")

    # The hooks that define an objective

    @property
    def generator_(self) -> Generator:
        return self.networks_["generator"]

    @property
    def predictor_(self) -> Predictor:
        return self.networks_["predictor"]

    @property
    def selector_(self) -> Generator:
        """What selects outside training: the generator, through its prior if that is in use."""
        uses_prior = self.recipe_.warm_start and self.networks_["prior"].is_enabled
        return self.networks_["prior" if uses_prior else "generator"]

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        """Each gets an optimizer. "generator" and "predictor" serve the predictions."""
        generator = build.generator()
        shared = generator.encoder if self.shared_encoder else None
        return {"generator": generator, "predictor": build.predictor(shared)}

    def generators(self) -> dict[str, Generator]:
        return {name: net for name, net in self.networks_.items() if name.startswith("generator")}

    def values(self, batch: Batch, generator: str = "generator") -> dict[str, Any]:
        """The tensors that losses read, from one selection."""
        values = self.select(batch, generator)
        return values | {"class_logits": self.predictor_(batch, values["highlight_mask"])}

    def select(self, batch: Batch, generator: str) -> dict[str, Any]:
        # Training never samples from the prior. That knows the class, so it would select a
        # correlate of the label in just the texts where it is right, and no loss would show it.
        network = self.networks_[generator]
        logits, mask = (network if network.training else self.selector_)(batch)
        values = {"mask": batch.mask, "targets": batch.targets, "keep": self.keep}
        values |= {} if batch.gold is None else {"gold": batch.gold}
        return {"highlight_logits": logits, "highlight_mask": mask, **values}

    def criteria(self) -> list[Loss]:
        """Every loss of the method, once."""
        return [self.cross_entropy(), *self.penalties(), *self.supervised()]

    def cross_entropy(self, logits: str = "class_logits") -> Loss:
        return CrossEntropy(logits=logits, weight=self.recipe_.class_weight)

    def penalties(self) -> list[Loss]:
        both = Sparsity(weight=self.recipe_.sparsity), Contiguity(weight=self.recipe_.contiguity)
        return [penalty for penalty in both if penalty.weight]

    def supervised(self) -> list[Loss]:
        return [HighlightSupervision(weight=self.supervision)] if self.supervision else []

    def requires_spans(self) -> bool:
        return self.supervision > 0

    def loss_terms(self, batch: Batch, values: Values) -> Terms:
        return compute_loss_terms(self.criteria(), values)

    def objective(self, batch: Batch) -> Terms:
        return self.loss_terms(batch, self.values(batch))

    def predictor_phase(self, batch: Batch) -> Terms:
        """The losses that train the predictor."""
        return self.objective(batch)

    def step(self, batch: Batch, optimizer_group: OptimizerGroup) -> Terms:
        return optimizer_group.step(self.objective, batch, *self.generators(), "predictor")

    def rates(self, terms: Terms) -> dict[str, float]:
        """Factors on the learning rates of a step, by network."""
        return dict.fromkeys(self.generators(), self.recipe_.generator_rate)

    def get_helper_epochs(self) -> dict[str, int]:
        """For each further network, the epochs in which it learns whole texts, to be frozen."""
        return {}

    # Fitting and storage

    def resolve(self, rows: int) -> Recipe:
        return resolve_recipe(self, max(rows, 1))

    def train(self, data: TrainingSet, checkpoints: Path | None) -> Trained:
        trainer = Trainer.from_dataset(self, data)
        best_epoch = trainer.run(checkpoints)
        return Trained(self._build_highlighter(), trainer.history, best_epoch)

    def get_selection_score(self) -> tuple[bool, float]:
        return score_epoch(self.best_epoch_, self.recipe_.best_by)

    def stored(self) -> StateDict:
        extractor, tables = self.extractor_.state_dict()
        weights = {
            n: self.networks_[n].state_dict() for n in _SAVED_NETWORKS if n in self.networks_
        }
        learned = {"lexicon": extractor, "spreading": self.spreading_._asdict()}
        return learned, join_groups({"lexicon": tables, **weights})

    def restore(self, stored: StateDict, runtime: Runtime) -> WordHighlighter:
        learned, tensors = stored
        with seeded(0):
            encoder, tables = self.recipe_.encoder, select_group(tensors, "lexicon")
            extractor = encoder.restore(learned["lexicon"], tables, runtime)
        self.build_networks(extractor, runtime, Spreading(**learned.get("spreading", {})))
        weights = {name: select_group(tensors, name) for name in _SAVED_NETWORKS}
        if self.recipe_.warm_start and not weights["prior"]:
            # An older warm start stored the attention classifier as the generator, and no other.
            weights["prior"] = weights.pop("generator") | {"is_enabled": torch.tensor(True)}
            weights["prior"].pop("sampling_bias", None)
            self.networks_["prior"].score_words = None
        for name in weights.keys() & self.networks_.keys():
            self.networks_[name].load_state_dict(weights[name])
        return self._build_highlighter()

    def _build_highlighter(self) -> WordHighlighter:
        encoder = self.recipe_.encoder
        return WordHighlighter(encoder, self.extractor_, self.selector_, self.predictor_)

    def build_networks(
        self, extractor: FeatureExtractor, runtime: Runtime, spreading: Spreading
    ) -> None:
        build = Builder(
            extractor=extractor,
            classes=len(self.classes_),
            dropout=self.recipe_.encoder.dropout,
            mixed=runtime.mixed,
            keep=self.keep,
            has_prior=self.recipe_.warm_start > 0,
            smoothing=self.smoothing,
            spreading=spreading,
        )
        with seeded(self.seed, 0):
            networks: Any = nn.ModuleDict(self.networks(build))
            if build.has_prior:
                networks["prior"] = build.attention_classifier()
                networks["prior"].score_words = networks["generator"].score
                networks["prior"].register_buffer("is_enabled", torch.tensor(True))
        networks.to(runtime.device).eval()
        self.set_fitted_attributes(extractor_=extractor, networks_=networks, spreading_=spreading)
