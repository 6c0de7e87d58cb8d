"""The PyTorch back end of `TextEncoder`. The tokenizer and the weights load on first use."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from tellwhy.core.errors import require
from tellwhy.modeling.devices import pick_device, retry_smaller
from tellwhy.modeling.linear import FastLinear
from tellwhy.modeling.models import ModelRef, window
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.modeling.text_encoder import Batch, TextEncoder, WindowTokenizer

_PACKED_BYTES = 1 << 29
_DEFAULT_MAX_LENGTH = 512


class TorchEncoder(TextEncoder):
    """`compute(model, batch)` gives the output for each row of a batch."""

    def __init__(
        self,
        ref: ModelRef,
        auto_class: str,
        compute: Callable[[Any, dict[str, Tensor]], Tensor],
        max_length: int,
        runtime: RuntimeConfig,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._dtype = dtype
        self.name, self.ref, self.compute, self.runtime = ref.name, ref, compute, runtime
        self._auto_class, self._max_length = auto_class, max_length
        self._fast_linear = FastLinear(_PACKED_BYTES)

    @cached_property
    def max_batch_tokens(self) -> int:  # type: ignore[override]
        return self.runtime.batch_tokens or (1024 if self.model.device.type == "cpu" else 16384)

    @cached_property
    def model(self) -> Any:
        device, trust = pick_device(self.runtime.device), self.runtime.trust_remote_code
        return self.ref.load_model(
            self._auto_class, device, dtype=self._dtype, trust_remote_code=trust
        )

    @cached_property
    def tokenizer(self) -> WindowTokenizer:  # type: ignore[override]
        return self.load_tokenizer(self._max_length)

    def load_tokenizer(self, max_length: int | None) -> WindowTokenizer:
        """Its windows hold `max_length` tokens, or fewer if the model has a lower limit."""
        loaded = self.ref.load("AutoTokenizer", trust_remote_code=self.runtime.trust_remote_code)
        require(loaded.is_fast, f"{self.name} has no fast tokenizer. Choose another model.")
        padding = dict.fromkeys(loaded("a", return_attention_mask=True), 0)
        padding["input_ids"] = loaded.pad_token_id or 0
        limits = max_length, self._get_model_window(loaded)
        max_length = min(filter(None, limits), default=_DEFAULT_MAX_LENGTH)
        tokenizer = Tokenizer.from_str(loaded.backend_tokenizer.to_str())
        return WindowTokenizer(tokenizer, max_length, padding, loaded.unk_token_id)

    def _get_model_window(self, tokenizer: Any) -> int | None:
        """From a model without weights, so that cached scores need no loading."""
        import transformers

        trust = {"trust_remote_code": self.runtime.trust_remote_code}
        config = self.ref.load("AutoConfig", **trust)
        with torch.device("meta"):
            return window(transformers.AutoModel.from_config(config, **trust), tokenizer)

    def forward(self, batch: Batch) -> np.ndarray:
        """Splits the batch, and all later ones, if memory runs out."""
        row_count, length = batch["input_ids"].shape

        def run_in_parts(batch_tokens: int) -> np.ndarray:
            size, outputs = max(1, batch_tokens // length), []
            for start in range(0, row_count, size):
                tensors = {
                    name: torch.from_numpy(values[start : start + size]).to(self.model.device)
                    for name, values in batch.items()
                }
                with torch.no_grad(), self._fast_linear:
                    outputs.append(self.compute(self.model, tensors).cpu().numpy())
            return np.concatenate(outputs)

        message = f"{self.name} does not fit in memory. Try a smaller model or another device."
        outputs, self.max_batch_tokens = retry_smaller(run_in_parts, self.max_batch_tokens, message)
        return outputs
