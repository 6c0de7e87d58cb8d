"""Models as the parts of an exported directory, which `inference.onnx` loads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from torch.func import functional_call

from tellwhy.asking.classifiers import StudentClassifier
from tellwhy.asking.question import Tag
from tellwhy.asking.task import dump_task
from tellwhy.exporting.card import public_name
from tellwhy.exporting.graphs import GraphWriter, Traced
from tellwhy.highlighting.sieve.passages import Passage
from tellwhy.highlighting.sieve.selection import Outputs
from tellwhy.io import ask_schema as schema
from tellwhy.io.parts import Part
from tellwhy.modeling.text_encoder import Batch
from tellwhy.modeling.torch_backend import TorchEncoder

_WORDS = ("we", "waited", "long", "and", "the", "soup", "was", "good")
_SHAPES = ((8, 6), (1,), (600, 570, 540))
"""The words in each text of the batches that a graph is traced on and checked with."""


@dataclass
class Writer:
    directory: Path
    parts: dict[str, Part] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._graphs, self._tokenizer_files = GraphWriter(self.directory), dict[str, str]()
        self._graph_roles: dict[Any, str] = {}

    def add_highlighter(self, sieve: Any, role: str = schema.HIGHLIGHTER_ROLE) -> None:
        """The head's weights are inputs of the graph, so that all tags share one."""
        fitted, network = sieve.get_highlighter(), sieve.network_
        head = {name: v.numpy() for name, v in network.head.state_dict(prefix="head.").items()}
        key = network.states, *(weight.shape for weight in head.values())
        if self._graph_roles.setdefault(key, role) == role:
            self._add_network(role, fitted, network, head)
        settings = _get_fields(fitted, "vocabulary", "forward", "tokens_at_once", "rule")
        arrays = {k: settings.pop(k) for k in list(settings) if isinstance(settings[k], np.ndarray)}
        metadata = {
            "classes": sieve.classes_,
            "graph": self._graph_roles[key],
            "tokenizer": self._write_tokenizer(fitted.vocabulary.tokenizer, role),
            "vocabulary": _get_fields(fitted.vocabulary, "tokenizer"),
            "rule": fitted.rule._asdict(),
            "settings": settings | {"model": public_name(fitted.model)},
        }
        self.parts[role] = Part(metadata, arrays | head)

    def _add_network(self, role: str, fitted: Any, network: Any, head: Batch) -> None:
        def forward(batch: dict[str, Any]) -> Any:
            weights = {name: batch[name] for name in head}
            return functional_call(network, weights, (batch["ids"], batch["roles"]))

        batches = []
        for lengths in _SHAPES:
            texts = (_make_words(min(n, fitted.longest - row)) for row, n in enumerate(lengths))
            passages = [Passage(words, _WORDS[:2] * fitted.queried) for words in texts]
            for batch in fitted.vocabulary.batches(passages, 1 << 20):
                batches.append({"ids": batch.ids, "roles": batch.roles, **head})
        traced = Traced(network, forward, list(batches[0]), Outputs._fields)
        self._graphs.add(role, fitted.model, traced, batches)

    def add_students(self, students: Mapping[Tag, StudentClassifier]) -> None:
        suffixes = schema.get_role_suffixes(students)
        encoder = next(iter(students.values())).task.embedder.encoder
        assert isinstance(encoder, TorchEncoder)
        self._add_encoder(encoder, suffixes)
        for tag, student in students.items():
            arrays = schema.dump_fields(student.head, schema.HEAD)
            self.parts[schema.CLASSIFIER_ROLE + suffixes[tag]] = Part(
                dump_task(student.task), arrays
            )
            if student.lexical_model:
                arrays = schema.dump_fields(student.lexical_model, schema.LEXICAL_MODEL)
                self.parts[schema.LEXICAL_ROLE + suffixes[tag]] = Part({}, arrays)
            if student.highlighter:
                self.add_highlighter(student.highlighter, schema.HIGHLIGHTER_ROLE + suffixes[tag])

    def _add_encoder(self, encoder: TorchEncoder, suffixes: Mapping[Tag, str]) -> None:
        role, tokenizer, model = schema.EMBEDDER_ROLE, encoder.tokenizer, encoder.model
        samples = ([" ".join(_make_words(n // 2 + 1)) for n in lengths[:2]] for lengths in _SHAPES)
        batches = [b for texts in samples for b in tokenizer.create_batches(texts, 1 << 20)[0]]
        inputs = list(tokenizer.padding)
        traced = Traced(model, lambda b: [encoder.compute(model, b)], inputs, ["embeddings"])
        self._graphs.add(role, encoder.name, traced, batches)
        metadata = {
            "model": public_name(encoder.name),
            "tokenizer": self._write_tokenizer(tokenizer.tokenizer, role),
            "windows": schema.dump_fields(tokenizer, schema.WINDOW_TOKENIZER),
            "unknown": tokenizer.unknown_token_id,
            "questions": list(suffixes.items()),
        }
        self.parts[role] = Part(metadata)

    def _write_tokenizer(self, tokenizer: Tokenizer, role: str) -> str:
        """The name of its file, which equal tokenizers share."""
        name = self._tokenizer_files.setdefault(
            content := tokenizer.to_str(), f"{role}.tokenizer.json"
        )
        (self.directory / name).write_text(content, encoding="utf-8")
        return name


def _make_words(count: int) -> tuple[str, ...]:
    return tuple(_WORDS[n % len(_WORDS)] for n in range(max(1, count)))


def _get_fields(fitted: Any, *excluded: str) -> dict[str, Any]:
    return {f.name: getattr(fitted, f.name) for f in fields(fitted) if f.name not in excluded}
