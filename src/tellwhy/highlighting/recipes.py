"""The presets that fill in the settings of a word-level method that the user left out."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal

from tellwhy.core.errors import require
from tellwhy.core.settings import Settings
from tellwhy.highlighting.encoders import Encoder, FrozenEncoder, GRUEncoder, TunedEncoder
from tellwhy.highlighting.rationalizer import DEFAULT_ENCODER, get_default_batch_size

if TYPE_CHECKING:
    from tellwhy.highlighting.word_level import WordLevel


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    """The resolved training settings. `WordLevel` documents those that a user can set."""

    encoder: Encoder
    warm_start: int = 3
    predictor_epochs: int = 0
    """Epochs in which the predictor is trained before the generator is."""
    epochs: int = 30
    patience: int = 3
    batch_size: int = 64
    learning_rate: float = 1e-3
    generator_rate: float = 1.0
    class_weight: float = 1.0
    sparsity: float = 1.0
    contiguity: float = 1.0
    decays: bool = True
    """Whether the learning rates fall to 0 over the epochs."""
    best_by: Literal["loss", "accuracy"] = "loss"


_PAPER = {
    "warm_start": 0,
    "epochs": 100,
    "patience": 10,
    "batch_size": 128,
    "learning_rate": 1e-4,
    "generator_rate": 1.0,
    "class_weight": 0.9,
    "sparsity": 6.0,
    "contiguity": 6.0,
    "decays": False,
    "best_by": "accuracy",
}


def resolve_recipe(method: WordLevel, row_count: int) -> Recipe:
    """The preset for `row_count` training rows, overridden by the method's explicit settings."""
    encoder = _resolve_encoder(method)
    is_gru = isinstance(encoder, GRUEncoder)
    # An epoch of a small file has too few steps to show progress, so it gets more epochs.
    patience = min(10, max(3, 2400 // row_count))
    recipe = Recipe(
        encoder=encoder,
        epochs=10 * patience,
        patience=patience,
        batch_size=get_default_batch_size(row_count),
        learning_rate=3e-3 if is_gru else 1e-3,
        sparsity=1.0 if is_gru else 8.0,
        contiguity=1.0 if is_gru or method.warm_start == 0 else 0.0,
    )
    preset: dict[str, Any] = _PAPER if method.preset == "paper" else {}
    explicit = {
        f.name: getattr(method, f.name, None) for f in fields(recipe) if f.name != "encoder"
    }
    recipe = replace(recipe, **preset | {k: v for k, v in explicit.items() if v is not None})
    # Over a pretrained encoder, the generator would settle on the first words that the predictor
    # learns. A GRU's is slower, and an already confident predictor gives it too little gradient.
    return replace(recipe, predictor_epochs=0 if is_gru and recipe.epochs else recipe.warm_start)


def _resolve_encoder(method: WordLevel) -> Encoder:
    if isinstance(method.encoder, Encoder):
        require(
            method.fine_tune is None and method.vectors is None,
            "fine_tune and vectors go with an encoder's name. Set them on the object instead.",
        )
        return method.encoder
    paper = method.preset == "paper"
    plain = method.vectors or (paper and method.fine_tune is None)
    name = str(method.encoder or ("gru" if plain else DEFAULT_ENCODER))
    if name == "gru":
        require(not method.fine_tune, "fine_tune needs a Hugging Face model as the encoder.")
        return GRUEncoder(vectors=method.vectors and str(method.vectors))
    require(method.vectors is None, "Only the gru reads vectors. Pass --encoder gru.")
    tuned = paper if method.fine_tune is None else method.fine_tune
    return TunedEncoder(model=name) if tuned else FrozenEncoder(model=name)
