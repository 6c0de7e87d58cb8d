"""A question's classifier as the parts of a run directory, and back."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tellwhy.asking.active_learning import ActiveLearner
from tellwhy.asking.classifiers import EnsembleClassifier, StudentClassifier, TextClassifier
from tellwhy.asking.correction import Correction
from tellwhy.asking.embedder import Embedder
from tellwhy.asking.head import RidgeHead
from tellwhy.asking.label_model import LabelModel, TeacherWeight
from tellwhy.asking.lexical import load_lexical_model
from tellwhy.asking.task import Task, dump_task, load_task
from tellwhy.asking.teachers.base import Reader, TeacherContext
from tellwhy.asking.teachers.config import TEACHER_TYPES, TeacherConfig
from tellwhy.core.errors import require
from tellwhy.highlighting import methods  # noqa: F401 (`load_part` needs their classes)
from tellwhy.io import ask_schema as schema
from tellwhy.io.parts import Part, StoredPart
from tellwhy.io.runs import Run
from tellwhy.modeling.estimator import load_part
from tellwhy.modeling.models import ModelRef
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.probing import DEFAULT_MODEL, Extraction, LanguageModel


def dump_classifier(classifier: TextClassifier) -> dict[str, Any]:
    """The parts by role."""
    task = classifier.task
    metadata = dump_task(task) | {
        "embedding_model": task.embedder.ref,
        "declared_modules": task.embedder.use_declared_modules,
    }
    if isinstance(classifier, StudentClassifier):
        part = Part(metadata, schema.dump_fields(classifier.head, schema.HEAD))
        parts = {schema.CLASSIFIER_ROLE: part, schema.HIGHLIGHTER_ROLE: classifier.highlighter}
        return {role: item for role, item in parts.items() if item} | dump_lexical_model(classifier)
    assert isinstance(classifier, EnsembleClassifier)
    label_model = classifier.label_model
    weights = {
        name: schema.dump_fields(weight, schema.TEACHER_WEIGHT)
        for name, weight in label_model.teacher_weights.items()
    }
    metadata |= {
        "readers": [
            {"name": teacher.name, "type": teacher.stored_type, **teacher.get_metadata()}
            for teacher in classifier.teachers
        ],
        "panel": {"seats": weights, **schema.dump_fields(label_model, schema.LABEL_MODEL)},
        "keep": classifier.keep,
    }
    return {schema.CLASSIFIER_ROLE: Part(metadata)}


def dump_lexical_model(classifier: TextClassifier) -> dict[str, Part]:
    if not isinstance(classifier, StudentClassifier) or not classifier.lexical_model:
        return {}
    metadata = {"embedding_model": classifier.task.embedder.static_embedder.ref}
    arrays = schema.dump_fields(classifier.lexical_model, schema.LEXICAL_MODEL)
    return {schema.LEXICAL_ROLE: Part(metadata, arrays)}


def dump_teacher_scores(learner: ActiveLearner) -> Part:
    dataset, scores = learner.dataset, learner.scores
    arrays = {f"scores.{name}": v.astype(np.float32) for name, v in scores.by_teacher.items()}
    arrays |= {"number": dataset.first_rows[: dataset.pool_size], "family": dataset.group_ids}
    metadata = {teacher.name: teacher.get_metadata() for teacher in learner.teachers}
    return Part({"readers": metadata}, arrays | {"role": scores.sources})


@dataclass(frozen=True)
class ClassifierLoader:
    """Loads the questions of a run by role suffix. They share their base models."""

    run: Run
    runtime: RuntimeConfig
    moved_model: str | None = None
    """The new location of whichever of the run's base models it holds."""

    @cached_property
    def embedder(self) -> Embedder:
        role = next(r for r in self.run.manifest["parts"] if r.startswith(schema.CLASSIFIER_ROLE))
        metadata = StoredPart(self.run, role).metadata
        ref = self.locate_model(metadata["embedding_model"])
        return Embedder.load(ref, self.runtime, metadata.get("declared_modules", False))

    def load_task(self, suffix: str = "") -> Task:
        return load_task(
            StoredPart(self.run, schema.CLASSIFIER_ROLE + suffix).metadata, self.embedder
        )

    def load_classifier(self, suffix: str = "") -> TextClassifier:
        part, task = StoredPart(self.run, schema.CLASSIFIER_ROLE + suffix), self.load_task(suffix)
        metadata, arrays = part.metadata, part.arrays
        overrides = metadata.get("labels", {})
        if "readers" not in metadata:
            highlighter = self._load_highlighter(schema.HIGHLIGHTER_ROLE + suffix)
            head = RidgeHead(**schema.load_fields(arrays, schema.HEAD))
            lexical = load_lexical_model(self.run, suffix)
            return StudentClassifier(task, head, highlighter, lexical, label_overrides=overrides)
        weights = {
            name: TeacherWeight(**schema.load_fields(stored, schema.TEACHER_WEIGHT))
            for name, stored in metadata["panel"]["seats"].items()
        }
        return EnsembleClassifier(
            task,
            [self._load_teacher(stored, task) for stored in metadata["readers"]],
            LabelModel(weights, **schema.load_fields(metadata["panel"], schema.LABEL_MODEL)),
            metadata["keep"],
            Correction(**schema.load_fields(arrays, schema.CORRECTION)) if arrays else None,
            label_overrides=overrides,
        )

    def locate_model(self, stored: dict[str, str]) -> ModelRef:
        ref = ModelRef(stored["name"], stored["revision"])
        if ref.in_memory:  # it was given as an object, so only its weights identify it
            name = self.moved_model or ref.name
            require(name, "The run's model had no name. Give it with --model.")
            model = LanguageModel(name, Extraction(**asdict(self.runtime)))
            ref.require_same_weights(model.loaded.model)
            return model.ref
        moved = self.moved_model and ModelRef.locate(self.moved_model)
        return moved if moved and moved.revision == ref.revision else ref.find_again()

    def _load_highlighter(self, role: str) -> Any:
        if role not in self.run.manifest["parts"]:
            return None
        highlighter = load_part(self.run, role)
        base_model = highlighter.summary()["base_model"]
        name = base_model and self.locate_model(base_model).name
        highlighter.use(name, self.runtime.device, self.runtime.trust_remote_code)
        return highlighter

    @cached_property
    def _context(self) -> TeacherContext:
        extraction = Extraction(**asdict(self.runtime))
        return TeacherContext(TeacherConfig(), self.embedder, DEFAULT_MODEL, None, extraction)

    def _load_teacher(self, stored: dict[str, Any], task: Task) -> Reader:
        types = {teacher_type.stored_type: teacher_type for teacher_type in TEACHER_TYPES.values()}
        require(
            stored["type"] and stored["type"] in types,
            f"The file of {self.run.directory} was too small to train on, and its reader "
            f"{stored['name']} is your own code, which a run does not store. Give the new rows to "
            "ask instead.",
        )
        stored = stored | {"model": self.locate_model(stored["model"])}
        return types[stored["type"]].load(stored, task.question, self._context)
