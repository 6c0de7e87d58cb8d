"""The settings of extraction."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from tellwhy.core.settings import Settings

_STATE_SETTINGS = ("layers", "read", "side", "chat", "log_probs", "max_tokens", "precision")


@dataclass(frozen=True, kw_only=True)
class Extraction(Settings):
    tokenization_version: ClassVar[int] = 3

    layers: tuple[int, ...] | None = None
    """The layers to keep, as hidden_states numbers them; -1 is the last. By default all, or three
    middle ones with read tokens."""
    read: Literal["auto", "last", "answer", "eos", "mean", "max", "tokens"] = "auto"
    """What to read: one token (last, answer, or an appended eos), the mean or max over a reply or
    text, or all its tokens. auto is last, unless the probe command is given transcripts or an
    attention probe."""
    side: Literal["auto", "encoder", "decoder"] = "auto"
    """The half of an encoder-decoder to read. By default the decoder if the answer is last."""
    chat: bool = False
    """Wrap each prompt in the model's chat template, with the answer as its reply."""
    log_probs: bool | None = None
    """Record the model's own answer. Without it, the model stops at the last layer kept."""
    max_tokens: int | None = None
    """Shorten passages to this many tokens. By default the model's window, at most 8,192."""
    precision: Literal["auto", "float32", "mixed", "bfloat16"] = "auto"
    """mixed has half-precision weights and a float32 residual stream. auto is mixed for a
    half-precision model on a CUDA device, and otherwise float32."""
    revision: str | None = None
    """The model's branch, tag or commit on the Hub."""
    device: str = "auto"
    """cpu, cuda, cuda:1 or mps. By default the fastest that is present."""
    device_map: str | None = None
    """Pass auto to spread a large model over several GPUs."""
    batch_tokens: int | None = None
    """Tokens in a batch: by default 768 on a CPU, and up to 16,384 on a GPU."""
    cache: bool = True
    """Keep the states on disk, so that a second run does not load the model."""
    trust_remote_code: bool = False
    """Run code that comes with the model."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("max_tokens", "batch_tokens")
        if self.layers is not None:
            layers = [self.layers] if isinstance(self.layers, int) else self.layers
            vars(self)["layers"] = tuple(map(int, layers)) or None

    def with_default_read(self, read: Any) -> Extraction:
        return replace(self, read=read) if self.read == "auto" else self

    def as_notebook(self) -> Extraction:
        """Reading as the CCS notebook does: at the end-of-text token, in any encoder."""
        read: Any = "eos" if self.read in ("auto", "last") else self.read
        return replace(self, read=read, side="encoder" if self.side == "auto" else self.side)

    def deciding(self) -> dict[str, Any]:
        """The settings that the states depend on. The others belong to one machine."""
        return {name: getattr(self, name) for name in _STATE_SETTINGS}


class Format2Extraction(Extraction):
    """The tokens that a probe of format 2 was fitted on: a rendered chat is ordinary text."""

    tokenization_version = 2


class Format1Extraction(Extraction):
    """Also, a chat's answer follows the generation prompt, and a row may hold control tokens."""

    tokenization_version = 1
