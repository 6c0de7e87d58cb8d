"""The settings of the commands that load a run."""

from dataclasses import asdict, dataclass
from typing import Any

from tellwhy.core.settings import Settings
from tellwhy.modeling.runtime import RuntimeConfig


@dataclass(frozen=True, kw_only=True)
class Serving(Settings):
    model: str | None = None
    """Where the run's base model is, if it has moved."""
    device: str = "auto"
    """cpu, cuda, cuda:1 or mps. By default the fastest that is present."""
    device_map: str | None = None
    """Pass auto to spread a probe's large model over several GPUs."""
    trust_remote_code: bool = False
    """Run code that comes with the base model."""

    def get_runtime_config(self, cache: bool) -> RuntimeConfig:
        return RuntimeConfig.from_options(self, cache=cache)

    def get_extraction(self, cache: bool) -> Any:
        from tellwhy.probing import Extraction  # an exported model must not import PyTorch

        return Extraction(**asdict(self.get_runtime_config(cache)))
