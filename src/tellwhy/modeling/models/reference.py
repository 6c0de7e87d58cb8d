"""A model's identity, and the one place that loads a model."""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import xxhash

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.extras import is_installed, require_extra
from tellwhy.core.files import digest, file_digest
from tellwhy.io.cache import load_or_compute
from tellwhy.modeling.models.guards import (
    explained,
    fitting_in_memory,
    hub_kernels,
    require_trained,
)

_MODEL_FILES = {
    ".json",
    ".safetensors",
    ".bin",
    ".model",
    ".jinja",
    ".py",
    "vocab.txt",
    "merges.txt",
}
_DIGESTS: dict[Any, str] = {}
_DIRECTORY, _MEMORY = "files-", "weights-"
_CONFIG, _ADAPTER_CONFIG = "config.json", "adapter_config.json"
_CONFIGS = _CONFIG, _ADAPTER_CONFIG, "modules.json"  # a static embedding model has only the last


@dataclass(frozen=True)
class ModelRef:
    """A model's name and its exact revision: a Hub commit, or a digest of its files or weights.

    An adapter's revision goes on with `+` and the revision of its base model.
    """

    name: str
    revision: str

    @classmethod
    def locate(cls, name: str | Path, revision: str | None = None) -> ModelRef:
        """Identifies a name or a directory without loading it."""
        directory = Path(name).expanduser()
        pinned, _, base_revision = (revision or "").partition("+")
        config = next((p for file in _CONFIGS if (p := directory / file).is_file()), None)
        if config:
            name, own_revision = (
                directory.resolve(),
                _DIRECTORY + _compute_directory_digest(directory),
            )
        else:
            require(
                not directory.is_absolute() and not str(name).startswith("."),
                f"The model directory {name} is missing, or has no config.json. Put the model "
                "there, or name another with --model.",
            )
            config = _download_config(str(name), _get_commit(pinned))
            own_revision = config.parent.name
        if config.name == _ADAPTER_CONFIG:
            own_revision += "+" + cls.locate(_read_base_name(config), base_revision).revision
        return cls(str(name), own_revision)

    @classmethod
    def of(cls, model: torch.nn.Module, dtype: torch.dtype | None = None) -> ModelRef:
        """Identifies a loaded model by its weights, which may no longer be those of its name.

        With `dtype`, it is the model that would have been loaded in that dtype.
        """
        # The states do not depend on the head or the pooler, which differ with the class loaded.
        named = getattr(model, "base_model", model).named_parameters()
        weights = [weight for name, weight in named if not name.startswith("pooler.")]
        if dtype in (None, model.dtype):
            body = get_cached_digest(weights)
        else:
            body = weights_digest(weight.to(dtype) for weight in weights)
        return cls(str(getattr(model, "name_or_path", "")), _MEMORY + body)

    @property
    def in_memory(self) -> bool:
        return self.revision.startswith(_MEMORY)

    def find_again(self, moved_to: str | Path | None = None) -> ModelRef:
        """The model that a saved run was fitted on, or a refusal if it is gone or has changed."""
        current = self.locate(moved_to or self.name, self.revision)
        self.require_same(current)
        return current

    def require_same(self, other: ModelRef) -> None:
        require(
            other.revision == self.revision,
            f"The base model {other.name} has changed since this run was fitted (revision "
            f"{self.revision}, now {other.revision}). Restore that model, or fit again.",
        )

    def require_same_weights(self, model: torch.nn.Module) -> None:
        """For a model that was identified by its weights, in whichever dtype it had then."""
        dtypes = None, torch.float32, torch.bfloat16, torch.float16
        if all(self.of(model, dtype).revision != self.revision for dtype in dtypes):
            self.require_same(self.of(model))

    def load(self, auto_class: str, *, trust_remote_code: bool = False) -> Any:
        """The model's "AutoTokenizer" or "AutoConfig"."""
        base = self._base()
        if base and not (auto_class == "AutoTokenizer" and self.find_file("tokenizer_config.json")):
            return base.load(auto_class, trust_remote_code=trust_remote_code)
        return self._from_pretrained(auto_class, trust_remote_code=trust_remote_code)

    def load_model(
        self,
        auto_class: str,
        device: torch.device,
        *,
        dtype: torch.dtype = torch.float32,
        trust_remote_code: bool = False,
    ) -> Any:
        """The whole model, such as an "AutoModelForCausalLM", in evaluation mode on the device."""
        model, untrained = self.load_checkpoint(
            auto_class, device, dtype=dtype, trust_remote_code=trust_remote_code
        )
        require_trained(model, untrained, self.name)
        return model

    def load_checkpoint(
        self,
        auto_class: str,
        device: torch.device,
        *,
        dtype: torch.dtype = torch.float32,
        trust_remote_code: bool = False,
        device_map: str | None = None,
    ) -> tuple[Any, frozenset[torch.Tensor]]:
        """For a caller that needs only a part: the model, and the weights that were left random."""
        base = self._base() or self
        require(
            base is self or is_installed("peft"),
            f"{self.name} is an adapter, which needs another package: pip install peft",
        )
        # A configuration may name an attention kernel on the Hub, and that is remote code too.
        attention = base.load(
            "AutoConfig", trust_remote_code=trust_remote_code
        )._attn_implementation
        if device_map:
            require_extra("accelerate", "--device-map")
        elif device.type == "cuda" and is_installed("accelerate"):
            # Straight onto the GPU. Not on MPS, where changing a weight's type meanwhile can crash.
            device_map = str(device)
        with hub_kernels(allowed=trust_remote_code):
            model, report = base._from_pretrained(
                auto_class,
                dtype=dtype,
                device_map=device_map,
                use_kernels=False,
                attn_implementation=attention if attention in ("eager", "sdpa") else None,
                experts_implementation=None,
                output_loading_info=True,
                trust_remote_code=trust_remote_code,
            )
        untrained = _select_weights(model, report["missing_keys"])
        if base is not self:
            with explained(self.name):
                pinned = {"revision": _get_commit(self.revision)}
                report = model.load_adapter(self.name, adapter_kwargs=pinned)
            untrained |= _select_weights(model, report.missing_keys)
        names = [name for name, weight in model.named_parameters() if weight in untrained]
        with fitting_in_memory(self.name):
            model = model if device_map else model.to(device)
        return model.eval(), _select_weights(
            model, names
        )  # a move to another kind of device copies them

    def licence(self) -> str | None:
        """What its model card says, if that can be read."""
        from huggingface_hub import metadata_load

        with suppress(Exception):  # a card may hold anything
            card = metadata_load(self.find_file("README.md") or "") or {}
            named = card.get("license_name") or card["license"]
            return named if isinstance(named, str) else ", ".join(named)
        return None

    def _from_pretrained(self, auto_class: str, **options: Any) -> Any:
        import transformers

        with explained(self.name):
            auto = getattr(transformers, auto_class)
            return auto.from_pretrained(self.name, revision=_get_commit(self.revision), **options)

    def find_file(self, name: str) -> str | None:
        from transformers.utils import cached_file

        with suppress(OSError):
            return cached_file(self.name, name, revision=_get_commit(self.revision))
        return None

    def _base(self) -> ModelRef | None:
        """The model under this one, if this is an adapter."""
        revision = self.revision.partition("+")[2]
        if not revision:
            return None
        return self.locate(
            _read_base_name(Path(self.find_file(_ADAPTER_CONFIG) or self.name)), revision
        )


def weights_digest(weights: Iterable[torch.Tensor]) -> str:
    running = xxhash.xxh3_128()
    for weight in weights:
        if not weight.is_meta:
            flat = weight.detach().cpu().contiguous().view(-1)
            running.update(flat.view(torch.uint8).numpy().data)
    return running.hexdigest()


def get_cached_digest(weights: Sequence[torch.Tensor]) -> str:
    """`weights_digest`, computed again only after a checksum of the weights changes.

    The checksum runs on the weights' own device, so nothing large is copied from a GPU. A version
    counter alone would miss a change through `.data`.
    """
    weights = [weight for weight in weights if not weight.is_meta]
    versions = [(w.data_ptr(), w.shape, w.dtype, w.is_inference() or w._version) for w in weights]
    key = tuple(versions), weights_digest([_sum_rows(weight) for weight in weights])
    if key not in _DIGESTS:
        _DIGESTS[key] = weights_digest(weights)
    return _DIGESTS[key]


def _sum_rows(weight: torch.Tensor) -> torch.Tensor:
    """The sum of each row's bits, as 64-bit integers. A small or unaligned weight is left whole."""
    rows = weight.detach().contiguous()
    if rows.dim() < 2 or not rows.numel() or (rows[0].nbytes | rows.data_ptr()) % 8:
        return rows
    return rows.flatten(1).view(torch.int64).sum(1)


def _get_commit(revision: str) -> str | None:
    """What to ask the Hub for. A digest of files or weights means nothing to it."""
    own_revision = revision.partition("+")[0]
    return (
        None if not own_revision or own_revision.startswith((_DIRECTORY, _MEMORY)) else own_revision
    )


def _download_config(name: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    with explained(name):
        try:
            return Path(hf_hub_download(name, _CONFIG, revision=revision))
        except EntryNotFoundError:
            for file in _CONFIGS[1:]:
                with suppress(EntryNotFoundError):
                    return Path(hf_hub_download(name, file, revision=revision))
            raise


def _read_base_name(adapter_config: Path) -> str:
    with suppress(OSError, ValueError, KeyError, TypeError):
        if name := json.loads(adapter_config.read_bytes())["base_model_name_or_path"]:
            return str(name)
    raise TellwhyError(f"{adapter_config} names no model. Set base_model_name_or_path in it.")


def _select_weights(model: torch.nn.Module, names: Collection[str]) -> frozenset[torch.Tensor]:
    named = model.named_parameters(remove_duplicate=False)
    return frozenset(weight for name, weight in named if name in names)


def _compute_directory_digest(directory: Path) -> str:
    has_config = any((directory / name).exists() for name in (_CONFIG, _ADAPTER_CONFIG))
    paths = directory.iterdir() if has_config else directory.rglob("*")
    files = sorted(p for p in paths if {p.suffix, p.name} & _MODEL_FILES and p.is_file())
    # Reading gigabytes on every run is slow, so the digest is kept until a file is touched.
    # On Windows st_ctime is when it was created, and elsewhere a copy can keep st_mtime.
    statuses = {path.resolve(): path.stat() for path in files}
    stamps = [(p, s.st_size, s.st_ino, s.st_ctime_ns, s.st_mtime_ns) for p, s in statuses.items()]
    return load_or_compute(
        stamps, lambda: digest([(path.name, file_digest(path)) for path in files])
    )
