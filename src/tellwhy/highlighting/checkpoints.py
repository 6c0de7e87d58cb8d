"""The state of a fit after its last finished epoch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
from safetensors.torch import load, save
from torch import Tensor, frombuffer, uint8

from tellwhy.core import processes
from tellwhy.core.files import write_atomically

Groups = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class Checkpoint:
    """`key` stands for the settings and the data. A file's name holds the digest of its bytes."""

    directory: Path
    key: str

    def write(self, history: list[dict[str, Any]], groups: Groups) -> None:
        def write() -> None:
            tensors = join_groups(groups)
            tensors["history"] = frombuffer(bytearray(json.dumps(history).encode()), dtype=uint8)
            content = save({name: value.cpu().clone() for name, value in tensors.items()})
            path = self.directory / f"{self.key}-{xxhash.xxh3_64_hexdigest(content)}.safetensors"
            with write_atomically(path) as scratch:
                scratch.write_bytes(content)
            for older in self.directory.glob(f"*{self.key}-*"):
                if older != path:
                    older.unlink()

        processes.run_on_main_process(write)

    def read(self) -> tuple[list[dict[str, Any]], dict[str, Tensor]]:
        """The history and the joined groups. Both are empty if no whole checkpoint is there."""

        def newest() -> bytes | None:
            paths = self.directory.glob(f"{self.key}-*.safetensors")
            for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns):
                content = path.read_bytes()
                if path.stem.endswith(xxhash.xxh3_64_hexdigest(content)):
                    return content
            return None

        if (content := processes.run_on_main_process(newest)) is None:
            return [], {}
        tensors = load(content)
        return json.loads(tensors.pop("history").numpy().tobytes()), tensors


def join_groups(groups: Groups) -> dict[str, Tensor]:
    return {
        f"{prefix}.{name}": value
        for prefix, tensors in groups.items()
        for name, value in tensors.items()
    }


def select_group(tensors: dict[str, Tensor], group_name: str) -> dict[str, Tensor]:
    prefix = f"{group_name}."
    return {k.removeprefix(prefix): value for k, value in tensors.items() if k.startswith(prefix)}
