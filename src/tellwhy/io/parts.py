"""The parts of a run directory: JSON in run.json, and arrays in ROLE.safetensors."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from tellwhy.core.files import jsonable
from tellwhy.io.runs import Run


@dataclass(frozen=True)
class Part:
    metadata: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def write(self, path: Path) -> dict[str, Any]:
        path.write_bytes(save({key: np.ascontiguousarray(v) for key, v in self.arrays.items()}))
        return {"learned": jsonable(self.metadata)}


@dataclass(frozen=True)
class StoredPart:
    """A part of an existing run. Writing it copies its file."""

    run: Run
    role: str

    @property
    def path(self) -> Path:
        return self.run.directory / f"{self.role}.safetensors"

    @property
    def metadata(self) -> dict[str, Any]:
        return self.run.manifest["parts"][self.role]["learned"]

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return load_file(self.path)

    def write(self, path: Path) -> dict[str, Any]:
        shutil.copyfile(self.path, path)
        return self.run.manifest["parts"][self.role]
