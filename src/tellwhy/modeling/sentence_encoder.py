"""An embedding model as its sentence-transformers files define it.

The output for a window is [layer, width]: the mean state at a low and at a middle layer, and then
the model's own sentence embedding. A static model has only the last. Each is multiplied by the
window's token count, so that a sum over windows weights every token alike.
"""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn
from torch.nn import functional as F

from tellwhy.core.errors import TellwhyError, require
from tellwhy.modeling.devices import pick_device
from tellwhy.modeling.models import ModelRef
from tellwhy.modeling.models.guards import explained
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.modeling.text_encoder import WindowTokenizer
from tellwhy.modeling.torch_backend import TorchEncoder

_FORMAT_2_MAX_LENGTH = 256
_FLOAT16_MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "mpnet")
_POOLING_FLAGS = {  # as sentence-transformers wrote them before `pooling_mode`, in its order
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


def _average(states: Tensor, weights: Tensor) -> Tensor:
    return (weights[:, None] @ states)[:, 0] / weights.sum(1, keepdim=True).clamp_min(1e-9)


def _get_positions(mask: Tensor) -> Tensor:
    return torch.ones_like(mask).cumsum(1)


# Each takes states [row, token, width] and a float mask [row, token].
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": _average,
    "cls": lambda states, mask: _average(states, mask * (mask.cumsum(1) == 1)),
    "lasttoken": lambda states, mask: _average(
        states, mask * (mask.cumsum(1) == mask.sum(1, keepdim=True))
    ),
    "max": lambda states, mask: states.masked_fill(mask[..., None] == 0, -1e9).amax(1),
    "mean_sqrt_len_tokens": lambda states, mask: (
        _average(states, mask) * mask.sum(1, keepdim=True).sqrt()
    ),
    "weightedmean": lambda states, mask: _average(states, mask * _get_positions(mask)),
}


class Dense(nn.Module):
    """The attribute names are the keys of its weights file."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        shape = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*shape, bias=config.get("bias", True))
        self.activation = getattr(nn, config.get("activation_function", "Tanh").split(".")[-1])()
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Linear(*shape, bias=False) if len({*shape}) > 1 else nn.Identity()

    def forward(self, vectors: Tensor) -> Tensor:
        output = self.activation(self.linear(vectors))
        return output if self.residual is None else output + self.residual(vectors)


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=-1)


class SentenceModel(nn.Module):
    def __init__(
        self,
        body: Any,
        pooling_modes: list[str],
        head: nn.Module,
        prompt_length: int = 0,
        output_width: int | None = None,
    ) -> None:
        """`body` is a transformer or an `nn.Embedding`. Pooling skips `prompt_length` tokens."""
        super().__init__()
        self.body, self.head = body, head
        self.poolings = [_POOLINGS[mode] for mode in pooling_modes]
        self.prompt_length, self.output_width = prompt_length, output_width

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        mask, layers = batch["attention_mask"].float(), []
        if isinstance(self.body, nn.Embedding):
            top = self.body(batch["input_ids"])
        else:
            with self._autocast():
                output = self.body(**batch, output_hidden_states=True)
            top, depth = output.last_hidden_state, len(output.hidden_states) - 1
            layers = [_average(output.hidden_states[max(1, depth // n)], mask) for n in (6, 2)]
        pooled_mask = mask * (_get_positions(mask) > self.prompt_length)
        pooled = torch.cat([pool(top, pooled_mask) for pool in self.poolings], 1)
        layers.append(self.head(pooled)[:, : self.output_width])
        width = max(layer.shape[1] for layer in layers)
        stacked = torch.stack([F.pad(layer, (0, width - layer.shape[1])) for layer in layers], 1)
        return stacked * mask.sum(1)[:, None, None]

    def _autocast(self) -> AbstractContextManager[Any]:
        """Half precision on a GPU, for the architectures whose activations stay in its range."""
        if self.device.type == "cuda" and self.body.config.model_type in _FLOAT16_MODEL_TYPES:
            return torch.autocast("cuda", torch.float16)
        return nullcontext()


class SentenceEncoder(TorchEncoder):
    def __init__(self, ref: ModelRef, runtime: RuntimeConfig, use_declared_modules: bool) -> None:
        """Runs of format 2 took the mean of 256 tokens, whatever the model declared."""
        super().__init__(ref, "AutoModel", SentenceModel.__call__, _FORMAT_2_MAX_LENGTH, runtime)
        self.use_declared_modules = use_declared_modules

    @property
    def is_static(self) -> bool:
        return self._modules[0][0] == "StaticEmbedding"

    def get_token_vectors(self) -> np.ndarray:
        """[token id, width]: the static embeddings, or a transformer's input embeddings."""
        table = self._body if self.is_static else self._body.get_input_embeddings()
        return table.weight.detach().float().cpu().numpy()

    @cached_property
    def model(self) -> SentenceModel:
        modules, modes, prompt_length = self._modules[1:], ["mean"], 0
        architecture = (self._read_json("config.json").get("architectures") or [""])[0]
        if modules and modules[0][0] == "Pooling":
            pooling = self._read_json(modules.pop(0)[1], "config.json")
            flagged = [mode for flag, mode in _POOLING_FLAGS.items() if pooling.get(flag)]
            modes = pooling.get("pooling_mode") or flagged or modes
            if self._prompt and not pooling.get("include_prompt", True):
                special = self.tokenizer.tokenizer.encode(self._prompt).special_tokens_mask
                prompt_length = len(special) - special[-1]
        elif architecture.endswith("ForCausalLM") and getattr(self._body.config, "is_causal", True):
            modes = ["lasttoken"]
        while modules and modules[-1][0] == "Normalize":  # embeddings are normalized later
            modules.pop()
        with explained(self.name):
            head = nn.Sequential(*(self._load_module(*module) for module in modules))
            width = self._read_json("config_sentence_transformers.json").get("truncate_dim")
            modes = [modes] if isinstance(modes, str) else modes
            model = SentenceModel(self._body, modes, head, prompt_length, width)
        return model.to(pick_device(self.runtime.device)).eval()

    @cached_property
    def tokenizer(self) -> WindowTokenizer:  # type: ignore[override]
        if self.is_static:
            path = self._find_file(self._modules[0][1], "tokenizer.json")
            require(path, f"The model {self.name} has no tokenizer.json.")
            tokenizer = Tokenizer.from_file(str(path))
            tokenizer.post_processor = None
            unknown = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>")
            padding = {"input_ids": 0, "attention_mask": 0}
            return WindowTokenizer(tokenizer, 1 << 14, padding, unknown, self._prompt)
        config = self._read_json("sentence_bert_config.json")
        max_length = config.get("max_seq_length") if self.use_declared_modules else self._max_length
        windows = self.load_tokenizer(max_length)
        if config.get("do_lower_case"):
            steps = [normalizers.Lowercase(), windows.tokenizer.normalizer]
            windows.tokenizer.normalizer = normalizers.Sequence([s for s in steps if s is not None])
        return replace(windows, prefix=self._prompt)

    @cached_property
    def _modules(self) -> list[tuple[str, str]]:
        """The class name and the directory of each module."""
        declared = self._read_json("modules.json")
        modules = [(module["type"].split(".")[-1], module["path"]) for module in declared]
        is_static = self._read_json("config.json").get("model_type") == "model2vec"
        return modules or [("StaticEmbedding" if is_static else "Transformer", "")]

    @cached_property
    def _prompt(self) -> str:
        config = self._read_json("config_sentence_transformers.json")
        return (config.get("prompts") or {}).get(config.get("default_prompt_name")) or ""

    @cached_property
    def _body(self) -> Any:
        kind, directory = self._modules[0]
        if self.is_static:
            weights = self._load_weights(directory)
            table = weights["embeddings" if "embeddings" in weights else "embedding.weight"].float()
            table = table[weights["mapping"].long()] if "mapping" in weights else table
            table = table * weights["weights"].float()[:, None] if "weights" in weights else table
            return nn.Embedding.from_pretrained(table)
        if kind != "Transformer" or PurePosixPath(directory).parts:
            raise self._unsupported(f"{kind} in {directory!r}")
        from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING

        trust = self.runtime.trust_remote_code
        config = self.ref.load("AutoConfig", trust_remote_code=trust)
        # A checkpoint of the T5 family may lack its decoder.
        is_t5 = "t5" in config.model_type and type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING
        auto_class = "AutoModelForTextEncoding" if is_t5 else "AutoModel"
        device = pick_device(self.runtime.device)
        model = self.ref.load_model(auto_class, device, trust_remote_code=trust)
        model.config.use_cache = False
        return model.get_encoder() if config.is_encoder_decoder and not is_t5 else model

    def _load_module(self, kind: str, directory: str) -> nn.Module:
        if kind in ("Normalize", "Dropout"):
            return Normalize() if kind == "Normalize" else nn.Identity()
        config = self._read_json(directory, "config.json")
        module: nn.Module
        if kind == "Dense" and config.get("module_input_name") in (None, "sentence_embedding"):
            module = Dense(config)
        elif kind == "LayerNorm":
            module = nn.Sequential()
            module.add_module("norm", nn.LayerNorm(config["dimension"]))
        else:
            raise self._unsupported(kind)
        module.load_state_dict(self._load_weights(directory))
        return module

    def _load_weights(self, directory: str) -> dict[str, Tensor]:
        if path := self._find_file(directory, "model.safetensors"):
            return load_file(path)
        path = self._find_file(directory, "pytorch_model.bin")
        require(path, f"The model {self.name} has no weights in {directory or 'its directory'}.")
        return torch.load(str(path), "cpu", weights_only=True)

    def _read_json(self, *parts: str) -> Any:
        path = self.use_declared_modules and self._find_file(*parts)
        with explained(self.name):
            return json.loads(Path(path).read_bytes()) if path else {}

    def _find_file(self, *parts: str) -> str | None:
        return self.ref.find_file(str(PurePosixPath(*parts)))

    def _unsupported(self, module: str) -> TellwhyError:
        return TellwhyError(
            f"The model {self.name} has a sentence-transformers module that is not supported: "
            f"{module}. Choose another --embedding-model."
        )
