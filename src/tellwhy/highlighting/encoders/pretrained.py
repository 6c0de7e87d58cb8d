"""What the frozen and the fine-tuned encoder share: a Hugging Face model read word by word."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tellwhy.core.errors import require
from tellwhy.highlighting.encoders.base import Encoder, FeatureExtractor, Runtime
from tellwhy.highlighting.words import plan_batches, ranges
from tellwhy.modeling.controls import Controls
from tellwhy.modeling.devices import retry_smaller
from tellwhy.modeling.linear import FastLinear
from tellwhy.modeling.models import ModelRef, fitting_in_memory, require_trained, text_part, window
from tellwhy.modeling.tokens import find_unreadable_texts, format_unreadable_error


@dataclass(frozen=True, kw_only=True)
class PretrainedEncoder(Encoder):
    model: str
    """A Hugging Face name or a directory."""
    window: int = 128
    """Tokens read at once. A longer text is read in several windows, and nothing is cut."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("window")

    def find_unreadable_texts(self, texts: Sequence[str], runtime: Runtime) -> np.ndarray:
        ref, trust = ModelRef.locate(self.model), runtime.trust_remote_code
        return find_unreadable_texts(ref.load("AutoTokenizer", trust_remote_code=trust), texts)

    def format_unreadable_error(self, what: str) -> str:
        return format_unreadable_error(
            self.model, what, "--encoder when you fit, or pass --encoder gru"
        )


class PretrainedExtractor(FeatureExtractor):
    backbone: Backbone

    def find_unreadable_texts(self, texts: Sequence[str]) -> np.ndarray:
        return find_unreadable_texts(self.backbone.tokenizer, texts)


@dataclass(frozen=True)
class WordTokens:
    """The tokens of each spelling, end to end."""

    ids: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    def get_ids(self, words: np.ndarray) -> np.ndarray:
        return self.ids[ranges(self.starts[words], self.counts[words])]


def sum_by_text(counts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Sums a count for each word over texts of those lengths."""
    return np.diff(np.r_[0, counts.cumsum()][np.r_[0, lengths.cumsum()]])


@dataclass(frozen=True)
class WindowBatch:
    """A padded batch of windows. `inside` marks the text's own tokens among the special ones."""

    ids: Tensor
    attended: Tensor | None
    inside: Tensor
    token_indices: Tensor
    """Where the tokens of `inside` are in the stream that was cut into windows."""


class Backbone:
    def __init__(self, ref: ModelRef, settings: PretrainedEncoder, runtime: Runtime) -> None:
        self.ref, self.runtime = ref, runtime
        trust = runtime.trust_remote_code
        self.tokenizer = ref.load("AutoTokenizer", trust_remote_code=trust)
        self.controls = Controls(self.tokenizer) if self.tokenizer.is_fast else None
        # On the CPU, so that only the layers and the copies that are used take a GPU's memory.
        model, self._untrained = ref.load_checkpoint(
            "AutoModel", torch.device("cpu"), trust_remote_code=trust
        )
        two_halves = hasattr(model, "decoder") or model.config.is_encoder_decoder
        model = text_part(model.get_encoder() if two_halves else model)
        model.config.use_cache = False
        self.model = model.eval().requires_grad_(False)

        bare = self.tokenizer("a", add_special_tokens=False)["input_ids"]
        whole = self.tokenizer("a")["input_ids"]
        start = next(at for at in range(len(whole)) if whole[at : at + len(bare)] == bare)
        self.before, self.after = whole[:start], whole[start + len(bare) :]
        limit = window(model, self.tokenizer) or 1 << 30
        self.max_length = min(settings.window, limit - len(self.before) - len(self.after))
        spare = (getattr(self.tokenizer, f"{role}_token_id") for role in ("mask", "unk", "eos"))
        self.blank = next((token for token in spare if token is not None), 0)
        self.width: int = model.config.hidden_size
        self.max_batch_tokens = 1024 if runtime.device.type == "cpu" else 1 << 15
        self._fast_linear = FastLinear(spare_bytes=1 << 27)

    @classmethod
    def restore(
        cls, learned: dict[str, Any], settings: PretrainedEncoder, runtime: Runtime
    ) -> Backbone:
        backbone = cls(
            ModelRef(**learned["base_model"]).find_again(runtime.moved_to), settings, runtime
        )
        if not learned.get("controls_are_text"):  # format 1
            backbone.controls = None
        return backbone

    def require_trained(self) -> None:
        require_trained(self.model, self._untrained, self.ref.name)

    def move_to_device(self) -> None:
        self.require_trained()
        with fitting_in_memory(self.ref.name):
            self.model.to(self.runtime.device)

    def run_frozen[Value](self, forward: Callable[[int], Value]) -> Value:
        """`forward(max_batch_tokens)` without gradients, and with fewer if memory runs out."""
        message = "The encoder does not fit in memory. Choose a smaller one."
        with torch.no_grad(), self._fast_linear:
            result, self.max_batch_tokens = retry_smaller(forward, self.max_batch_tokens, message)
        return result

    def state_dict(self) -> dict[str, Any]:
        return {"base_model": asdict(self.ref), "controls_are_text": self.controls is not None}

    def keep_layers(self, count: int | None) -> None:
        """Drops the upper layers: half of them by default, none if they share their weights."""
        if (stack := self._stack(count)) is not None:
            del stack[self._depth(count) :]

    def last_layer(self, count: int | None) -> nn.Module | None:
        """The last that `keep_layers` would keep, or None if they share their weights."""
        stack = self._stack(count)
        return None if stack is None else stack[self._depth(count) - 1]

    def _depth(self, count: int | None) -> int:
        return count or (self.model.config.num_hidden_layers + 1) // 2

    def _stack(self, count: int | None) -> nn.ModuleList | None:
        depth = self.model.config.num_hidden_layers
        require(count is None or count <= depth, f"{self.ref.name} has only {depth} layers.")
        stacks = [
            m for m in self.model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth
        ]
        if len(stacks) == 1:
            return stacks[0]
        require(count in (None, depth), f"{self.ref.name} can only be read at its last layer.")
        return None

    def tokenize(self, spellings: Sequence[str]) -> WordTokens:
        """Each word alone, so that its tokens tell nothing of its neighbours."""
        spaced = [" " + word.encode(errors="replace").decode() for word in spellings]
        tokenizer = self.tokenizer
        if self.controls and self.controls.found_in("".join(spaced)):
            tokenizer = self.controls.tokenizer
        token_ids = tokenizer(
            spaced,
            add_special_tokens=False,
            split_special_tokens=True,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )["input_ids"]
        token_ids = [ids or [self.blank] for ids in token_ids]
        counts = np.array([len(ids) for ids in token_ids])
        return WordTokens(
            np.fromiter(chain(*token_ids), np.int64), counts.cumsum() - counts, counts
        )

    def create_windows(
        self, stream: np.ndarray, sizes: np.ndarray, tokens: int
    ) -> Iterator[WindowBatch]:
        """Cuts each text of a stream of tokens into equal windows, and batches those by length."""
        cuts = -(-sizes // self.max_length)
        text = np.repeat(np.arange(len(sizes)), cuts)
        nth = ranges(np.zeros_like(cuts), cuts)
        lengths = sizes[text] * (nth + 1) // cuts[text] - sizes[text] * nth // cuts[text]
        starts = lengths.cumsum() - lengths
        lead, extra = len(self.before), len(self.before) + len(self.after)
        for chosen in plan_batches(lengths + extra, np.arange(len(lengths)), tokens, tokens):
            length = lengths[chosen, None]
            column = np.arange(length.max() + extra) - lead
            inside, attended = (column >= 0) & (column < length), column < length + len(self.after)
            token_indices = ranges(starts[chosen], lengths[chosen])
            ids = np.full(inside.shape, self.blank)
            ids[:, :lead] = self.before
            ids[inside] = stream[token_indices]
            ids[attended & (column >= length)] = self.after * len(chosen)
            ids_, attended_, inside_, token_indices_ = (
                torch.from_numpy(array).to(self.runtime.device)
                for array in (ids, attended.astype(np.int64), inside, token_indices)
            )
            yield WindowBatch(ids_, None if attended.all() else attended_, inside_, token_indices_)
