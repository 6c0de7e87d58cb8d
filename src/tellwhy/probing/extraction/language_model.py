"""A language model that is identified at once and loaded only when it has to run."""

import copy
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tellwhy.core import processes
from tellwhy.core.errors import require
from tellwhy.core.files import digest
from tellwhy.core.progress import note, warn
from tellwhy.io.cache import load_or_compute
from tellwhy.modeling.controls import Controls
from tellwhy.modeling.devices import pick_device
from tellwhy.modeling.models import ModelRef, fitting_in_memory, get_cached_digest, weights_digest
from tellwhy.modeling.precision import HALF_DTYPES, get_compute_dtype
from tellwhy.modeling.tokens import (
    count_and_example,
    find_unreadable_texts,
    format_unreadable_error,
)
from tellwhy.probing.extraction.chat import get_chat_openings
from tellwhy.probing.extraction.options import Extraction
from tellwhy.probing.prompts import Pairs

DEFAULT_MODEL = "google/flan-t5-base"
_OTHER_HEAD = re.compile(
    r"Classification|QuestionAnswering|MultipleChoice|(?<!Head)(?<!Heads)Model$"
)
_MAX_UPCAST_PARAMETERS = 1e9


@dataclass(frozen=True)
class LoadedModel:
    model: Any
    tokenizer: Any
    untrained: frozenset[torch.Tensor] = frozenset()
    """Weights that the checkpoint lacks, and that are therefore random."""
    allows_hub_kernels: bool = False

    @property
    def has_head(self) -> bool:
        """Whether the output head is there and was trained to predict tokens."""
        architectures = self.model.config.architectures or [""]
        return (
            self.model.get_output_embeddings() is not None
            and not self.untrained
            and not all(_OTHER_HEAD.search(name) for name in architectures)
        )

    @cached_property
    def is_causal(self) -> bool:
        return is_causal(self.model.config)

    @cached_property
    def decoder_start_id(self) -> int:
        start_id = getattr(self.model.config, "decoder_start_token_id", None)
        return self.model.generation_config.decoder_start_token_id if start_id is None else start_id

    @cached_property
    def controls(self) -> Controls:
        return Controls(self.tokenizer)

    @cached_property
    def chat_openings(self) -> tuple[str, ...]:
        return get_chat_openings(self.tokenizer)

    def is_rendered(self, text: str) -> bool:
        """Whether a text is already in the model's format: it starts as a chat or with BOS."""
        return text.startswith((*self.chat_openings, *filter(None, [self.tokenizer.bos_token])))


class LanguageModel:
    """A name, a directory or a `(model, tokenizer)`, to be loaded once for many extractions."""

    def __init__(self, source: Model | ModelRef, options: Extraction) -> None:
        require(
            isinstance(source, str | Path | ModelRef)
            or (isinstance(source, tuple | list) and len(source) == 2),
            "The model must be a Hugging Face name, a directory, or a pair (model, tokenizer).",
        )
        self._source: Any = source
        self.options = options
        self.route_states: dict[Any, Any] = {}

    @classmethod
    def of(cls, source: Model, options: Extraction) -> LanguageModel:
        return source if isinstance(source, LanguageModel) else cls(source, options)

    @cached_property
    def ref(self) -> ModelRef:
        if isinstance(self._source, ModelRef):
            return self._source
        if isinstance(self._source, str | Path):
            return ModelRef.locate(self._source, self.options.revision)
        return ModelRef.of(self._source[0])

    @cached_property
    def identity(self) -> str:
        """Changes with anything in the model or its tokenizer that could change a state."""
        if not self.is_preloaded:
            return self.ref.revision
        model, tokenizer = self._source
        state = weights_digest(model.buffers()), list(map(_get_module_settings, model.modules()))
        vocabulary = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else ""
        settings = tokenizer.chat_template, tokenizer.model_max_length, tokenizer.eos_token
        # The cached log-probabilities depend on the head, which `ref` leaves out.
        body = set(model.base_model.parameters())
        head = get_cached_digest([weight for weight in model.parameters() if weight not in body])
        return digest(self.ref, head, model.config.to_dict(), state, vocabulary, settings)

    @cached_property
    def config(self) -> Any:
        if self.is_preloaded:
            return self._source[0].config
        return self.ref.load("AutoConfig", trust_remote_code=self.options.trust_remote_code)

    @property
    def is_causal(self) -> bool:
        return is_causal(self.config)

    @property
    def is_preloaded(self) -> bool:
        """Whether the user loaded it."""
        return isinstance(self._source, tuple | list)

    @property
    def can_be_cached(self) -> bool:
        """No digest shows a user's hooks, as for steering, or weights that are kept on disk."""
        return not (self.is_preloaded and any(map(_is_opaque, self._source[0].modules())))

    @cached_property
    def device(self) -> torch.device:
        if self.is_preloaded and self.options.device == "auto":
            return self._source[0].device
        return pick_device(self.options.device)

    @property
    def weight_dtype(self) -> torch.dtype:
        """That of the checkpoint, or of the user's loaded model."""
        if self.is_preloaded:
            return self._source[0].dtype
        return self.config.dtype or self.config.get_text_config().dtype or torch.float32

    def resolve_precision(self, precision: str) -> Any:
        if precision != "auto":
            return precision
        is_mixed = self.device.type == "cuda" and self.weight_dtype in HALF_DTYPES
        return "mixed" if is_mixed else "float32"

    @cached_property
    def tokenizer(self) -> Any:
        if self.is_preloaded:
            return self._source[1]
        return self.ref.load("AutoTokenizer", trust_remote_code=self.options.trust_remote_code)

    def find_unreadable_texts(self, pairs: Pairs) -> np.ndarray:
        """Whether each row has a text that is mostly unknown tokens. No weights are loaded."""
        texts = [pairs[i] if pairs.verbatim else [*r.values()] for i, r in enumerate(pairs.rows)]

        def find_rows() -> list[int]:
            indices = np.flatnonzero(
                find_unreadable_texts(self.tokenizer, chain.from_iterable(texts))
            )
            return [index // len(texts[0]) for index in indices.tolist()]

        # Loading a tokenizer takes longer than all else in a run whose states are in the cache.
        is_cached = self.options.cache and not self.is_preloaded
        rows = load_or_compute((self.identity, texts), find_rows) if is_cached else find_rows()
        return np.isin(np.arange(len(pairs)), rows)

    def format_unreadable_error(self, pairs: Pairs, is_unreadable: np.ndarray) -> str:
        examples = count_and_example(pairs.passages(), is_unreadable)
        return format_unreadable_error(self.ref.name, examples, "--model")

    def readable(self, pairs: Pairs) -> np.ndarray:
        """Whether each row can be read, with a warning if some cannot."""
        if (is_unreadable := self.find_unreadable_texts(pairs)).any():
            warn(f"{self.format_unreadable_error(pairs, is_unreadable)} Those rows get no answer.")
        return ~is_unreadable

    @cached_property
    def loaded(self) -> LoadedModel:
        options = self.options
        if self.is_preloaded:
            model = self._source[0]
            with fitting_in_memory(model.name_or_path):
                model = model if model.device == self.device else _copy_to(model, self.device)
            return LoadedModel(model, self.tokenizer, allows_hub_kernels=True)
        require(
            not (options.device_map and processes.count() > 1),
            "--device-map spreads one process over the GPUs. Start it without a launcher.",
        )
        note(f"Loading {self.ref.name}")
        model, untrained = self.ref.load_checkpoint(
            _get_auto_class(self.config),
            self.device,
            dtype=self._choose_load_dtype(),
            device_map=options.device_map,
            trust_remote_code=options.trust_remote_code,
        )
        return LoadedModel(model, self.tokenizer, untrained, options.trust_remote_code)

    def _choose_load_dtype(self) -> torch.dtype:
        """A large half-precision checkpoint stays so. Float32 then casts one weight at a time."""
        precision = self.resolve_precision(self.options.precision)
        config = self.config.get_text_config()
        depth, width = (getattr(config, name, 0) for name in ("num_hidden_layers", "hidden_size"))
        is_large = 12 * depth * width**2 > _MAX_UPCAST_PARAMETERS
        if precision == "float32" and is_large and self.weight_dtype in HALF_DTYPES:
            return self.weight_dtype
        return get_compute_dtype(precision, self.weight_dtype)


Model = str | Path | tuple[Any, Any] | LanguageModel


def _copy_to(model: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    """A copy whose weights go straight to the device, without a second copy where they are."""
    weights = {id(w): torch.nn.Parameter(w.detach().to(device), False) for w in model.parameters()}
    return copy.deepcopy(model, weights).to(device)


def _get_auto_class(config: Any) -> str:
    from transformers.models.auto import modeling_auto

    if config.is_encoder_decoder:
        return "AutoModelForSeq2SeqLM"
    is_masked = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if is_masked and not getattr(config, "is_decoder", False):
        return "AutoModelForMaskedLM"
    is_remote = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    if is_remote or config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return "AutoModelForCausalLM"
    # These read images or sound too, and on text alone they are causal language models.
    is_multimodal = config.model_type in modeling_auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES
    return "AutoModelForMultimodalLM" if is_multimodal else "AutoModel"


def is_causal(config: Any) -> bool:
    return _get_auto_class(config) in ("AutoModelForCausalLM", "AutoModelForMultimodalLM")


def _is_opaque(module: torch.nn.Module) -> bool:
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    return (
        any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks)
        or ("forward" in vars(module) and "_hf_hook" not in vars(module))  # accelerate's only moves
        or any(weight.is_meta for weight in module.parameters(recurse=False))
    )


def _get_module_settings(module: torch.nn.Module) -> Any:
    """What a module keeps besides its weights, such as which adapter is on, and at what scale."""
    # Reading states sets the mode, and transformers then adds hooks. Neither changes a state.
    attributes = {k: v for k, v in vars(module).items() if k != "training" and "hook" not in k}
    return type(module).__name__, _keep_primitives(attributes)


def _keep_primitives(value: Any) -> Any:
    """The numbers, strings and booleans in `value`, without its tensors and other objects."""
    if isinstance(value, dict):
        items = {name: _keep_primitives(item) for name, item in value.items()}
        return {name: item for name, item in items.items() if item not in (None, {})}
    if isinstance(value, list | tuple):
        return [_keep_primitives(item) for item in value]
    return value if isinstance(value, str | int | float) else None
