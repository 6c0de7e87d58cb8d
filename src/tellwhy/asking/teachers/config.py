"""Which teachers a question gets, on which models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tellwhy.asking import embedder, languages
from tellwhy.asking.embedder import Embedder
from tellwhy.asking.question import Question
from tellwhy.asking.teachers import entailment
from tellwhy.asking.teachers.base import Reader, TeacherContext
from tellwhy.asking.teachers.entailment import EntailmentScorer
from tellwhy.asking.teachers.language_model import (
    DEFAULT_TEACHER_MODEL,
    LogProbabilityScorer,
    ProbeScorer,
)
from tellwhy.asking.teachers.similarity import MAX_CANDIDATES, SimilarityScorer
from tellwhy.core import splits
from tellwhy.core.errors import require
from tellwhy.core.progress import note, warn
from tellwhy.core.settings import Settings
from tellwhy.modeling.devices import pick_device, supports_bfloat16
from tellwhy.modeling.models import ModelRef
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.modeling.tokens import format_unreadable_error
from tellwhy.probing import Extraction, Model

TEACHER_TYPES: dict[str, type[Reader]] = {
    "entailment": EntailmentScorer,
    "language-model": LogProbabilityScorer,
    "probe": ProbeScorer,
    "similarity": SimilarityScorer,
}
"""The built-in teachers, by their name in --readers."""
DEFAULT_TEACHERS = ("entailment", "language-model", "similarity")
_FOREIGN_SHARE = 0.1
_ROWS_FOR_LANGUAGE = 1000


@dataclass(frozen=True, kw_only=True)
class TeacherConfig(Settings):
    readers: tuple[str, ...] | None = None
    """Any of entailment, language-model, probe and similarity. By default all but the probe."""
    entailment_model: str | None = None
    """A Hugging Face name or a folder. By default deberta-v3-base-zeroshot-v2.0."""
    embedding_model: str | None = None
    """The sentence model, on which the small model is built. By default MiniLM, or e5 for tone."""
    multilingual: bool | None = None
    """Use models that read many languages. By default, if a tenth of the texts are not English."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not isinstance(self.readers, str), "Give the readers as a list.")
        for reader in self.readers or ():
            require(
                reader.name if isinstance(reader, Reader) else reader in TEACHER_TYPES,
                f"{reader!r} is not a reader. Choose from {', '.join(TEACHER_TYPES)}, or give an "
                "object of your own subclass of tellwhy.Reader, with a name.",
            )
        names = [getattr(reader, "name", reader) for reader in self.readers or ()]
        require(len(set(names)) == len(names), f"The readers {names} must have different names.")

    def resolve_extraction(self, extraction: Extraction | None, model: Model) -> Extraction:
        """The precision auto is bfloat16 for the default models, on hardware that has it."""
        settings = extraction or Extraction()
        if settings.precision != "auto":
            return settings
        is_default = model == DEFAULT_TEACHER_MODEL and not self.entailment_model
        has_probe = "probe" in (self.readers or ())  # bfloat16 blurs the contrast that it reads
        is_fast = is_default and not has_probe and supports_bfloat16(pick_device(settings.device))
        return replace(settings, precision="bfloat16") if is_fast else settings

    def resolve_language(self, question: Question, texts: Sequence[str]) -> TeacherConfig:
        """With `multilingual` decided. `texts` are those that are not blank."""
        if self.multilingual is not None:
            return self
        sample = [texts[row] for row in splits.sample(len(texts), _ROWS_FOR_LANGUAGE)]
        codes = languages.detect_foreign_languages(sample)
        if sum(map(bool, codes)) < _FOREIGN_SHARE * len(codes):
            codes = languages.detect_foreign_languages(
                [" ".join([question.text, *question.descriptions])]
            )
        if any(codes):
            names = languages.format_language_names(codes)
            note(f"This is {names}, so the multilingual models read it.")
        return replace(self, multilingual=any(codes))

    def load_embedder(self, questions: Sequence[Question], runtime: RuntimeConfig) -> Embedder:
        is_about_tone = questions and all(question.asks_for_sentiment for question in questions)
        english = embedder.TONE if is_about_tone else embedder.ENGLISH
        default = embedder.MULTILINGUAL if self.multilingual else english
        loaded = Embedder.load(ModelRef.locate(self.embedding_model or default), runtime)
        require(
            all(map(SimilarityScorer(loaded).supports, questions)),
            format_unreadable_error(
                loaded.encoder.name, "the question or its answers", "--embedding-model"
            )
            + " Or say in words what each answer means, with --describe.",
        )
        return loaded

    def load_theme_teacher(self, loaded: Embedder, extraction: Extraction) -> EntailmentScorer:
        """Checks titles, in the languages that `loaded` reads. Its weights load on first use."""
        is_multilingual = self.multilingual or loaded.encoder.name == embedder.MULTILINGUAL
        default = entailment.MULTILINGUAL if is_multilingual else entailment.ENGLISH
        ref = ModelRef.locate(self.entailment_model or default)
        runtime = RuntimeConfig.from_options(extraction)
        return EntailmentScorer(ref, runtime, precision=extraction.precision)

    def create_teachers(self, question: Question, context: TeacherContext) -> list[Reader]:
        teachers: list[Reader] = []
        for item in self.readers or DEFAULT_TEACHERS:
            is_instance = isinstance(item, Reader)
            teachers += [item] if is_instance else TEACHER_TYPES[item].create(question, context)  # type: ignore[list-item]
        supported = [teacher for teacher in teachers if teacher.supports(question)]
        is_expected = self.multilingual and not self.readers  # the multilingual teachers remain
        for name in [t.name for t in teachers if t not in supported and not is_expected]:
            warn(f"The reader {name} cannot read the question or its answers, and is left out.")
        require(
            supported or not question.is_scale,
            "Only the language model can rate on a scale of numbers. Add language-model to the "
            "--readers, or say what each number means with --describe.",
        )
        require(
            supported,
            "None of those --readers can answer this question about this file. The probe needs "
            f"150 rows and at most {MAX_CANDIDATES} answers. Leave out --readers.",
        )
        return supported
