"""The ONNX back end: the models of an exported directory, served without PyTorch."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tellwhy.asking.classifiers import StudentClassifier
from tellwhy.asking.embedder import Embedder
from tellwhy.asking.head import RidgeHead
from tellwhy.asking.lexical import load_lexical_model
from tellwhy.asking.question import Tag
from tellwhy.asking.task import load_task
from tellwhy.core.extras import require_extra
from tellwhy.highlighting.fitted import ExplainerMixin, Highlighter
from tellwhy.highlighting.sieve.highlighter import PassageHighlighter
from tellwhy.highlighting.sieve.selection import Rule
from tellwhy.highlighting.sieve.vocabulary import Vocabulary
from tellwhy.io import ask_schema as schema
from tellwhy.io.parts import StoredPart
from tellwhy.io.runs import Run
from tellwhy.modeling.text_encoder import Batch, TextEncoder, WindowTokenizer

_BATCH_TOKENS = 1024


class Graph:
    """An ONNX file as a function of arrays."""

    def __init__(self, path: Path) -> None:
        require_extra("onnx", "An exported model", "onnxruntime")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # in case it was imported earlier
        options, threads = onnxruntime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
        # Several graphs take turns, and the idle threads of one would slow the others.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def __call__(self, **inputs: np.ndarray) -> list[np.ndarray]:
        used = {node.name: inputs[node.name] for node in self._session.get_inputs()}
        return self._session.run(None, used)


@dataclass
class ExportedHighlighter(ExplainerMixin):
    classes_: list[Any]
    highlighter_: Highlighter
    evalx_ = None  # its weights would tell which words the texts held

    def get_highlighter(self) -> Highlighter:
        return self.highlighter_


class OnnxEncoder(TextEncoder):
    max_batch_tokens = _BATCH_TOKENS

    def __init__(self, part: StoredPart) -> None:
        metadata = part.metadata
        self.name, self._graph = metadata["model"], Graph(part.path.with_suffix(".onnx"))
        self.tokenizer = WindowTokenizer(
            _load_tokenizer(part),
            unknown_token_id=metadata["unknown"],
            **schema.load_fields(metadata["windows"], schema.WINDOW_TOKENIZER),
        )

    def forward(self, batch: Batch) -> np.ndarray:
        return self._graph(**batch)[0]


def load_highlighter(
    run: Run, suffix: str = "", open_graph: Callable[[Path], Graph] = Graph
) -> ExportedHighlighter:
    part = StoredPart(run, schema.HIGHLIGHTER_ROLE + suffix)
    metadata, arrays = part.metadata, dict(part.arrays)
    # In format 2, each highlighter has a graph of its own, which holds the head's weights.
    graph = open_graph(run.directory / f"{metadata.get('graph', part.path.stem)}.onnx")
    head = {name: arrays.pop(name) for name in list(arrays) if name.startswith("head.")}
    highlighter = PassageHighlighter(
        vocabulary=Vocabulary(_load_tokenizer(part), **metadata["vocabulary"]),
        forward=lambda ids, roles: graph(ids=ids, roles=roles, **head),
        tokens_at_once=_BATCH_TOKENS,
        rule=Rule(**metadata["rule"]),
        **metadata["settings"] | arrays,
    )
    return ExportedHighlighter(metadata["classes"], highlighter)


def load_students(run: Run) -> dict[Tag, StudentClassifier]:
    embedder_part, students = StoredPart(run, schema.EMBEDDER_ROLE), {}
    embedder, open_graph = Embedder(OnnxEncoder(embedder_part)), cache(Graph)
    for tag, suffix in embedder_part.metadata["questions"]:
        part = StoredPart(run, schema.CLASSIFIER_ROLE + suffix)
        has_highlighter = schema.HIGHLIGHTER_ROLE + suffix in run.manifest["parts"]
        students[tag] = StudentClassifier(
            load_task(part.metadata, embedder),
            RidgeHead(**schema.load_fields(part.arrays, schema.HEAD)),
            load_highlighter(run, suffix, open_graph) if has_highlighter else None,
            load_lexical_model(run, suffix),
        )
    return students


def _load_tokenizer(part: StoredPart) -> Tokenizer:
    return Tokenizer.from_file(str(part.run.directory / part.metadata["tokenizer"]))
