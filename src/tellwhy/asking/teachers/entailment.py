"""An entailment model, which judges whether a text implies each answer's statement."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import regex
import torch
from torch import Tensor

from tellwhy.asking.question import Question
from tellwhy.asking.teachers.base import Reader, ScoringBatch, TeacherContext, score_alternatives
from tellwhy.core import processes
from tellwhy.core.errors import require
from tellwhy.core.files import digest
from tellwhy.core.progress import bar
from tellwhy.modeling.models import ModelRef
from tellwhy.modeling.runtime import RuntimeConfig
from tellwhy.modeling.torch_backend import TorchEncoder
from tellwhy.probing.extraction import store

ENGLISH = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
MULTILINGUAL = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
_FORMAT_2_NO_SCORE = {ENGLISH: -3.0}
_LATIN_LETTER, _LETTER = regex.compile(r"\p{Latin}"), regex.compile(r"\p{L}")
_WINDOW, _SHARD_ROWS = 384, 100


class EntailmentScorer(Reader):
    calibration = 2
    answers_any_question = True
    log_odds_scale = 0.4  # it is overconfident
    scores_answers_separately = True
    stored_type = "Entailment"

    def __init__(
        self,
        ref: ModelRef,
        runtime: RuntimeConfig,
        name: str = "entailment",
        precision: str = "float32",
        latin_only: bool = False,
    ) -> None:
        self.name, self.precision, self.latin_only = name, precision, latin_only
        self.trust = 1.0 if ref.name == MULTILINGUAL else 1.5
        self.yes_bias = 0.0 if ref.name == MULTILINGUAL else 0.75
        auto_class = "AutoModelForSequenceClassification"
        dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        self.encoder = TorchEncoder(ref, auto_class, self._run_model, _WINDOW, runtime, dtype)

    @classmethod
    def create(cls, question: Question, context: TeacherContext) -> list[Reader]:
        if question.is_scale:  # a numeral makes no statement
            return []
        model, precision = context.config.entailment_model, context.extraction.precision
        records = [{"name": "entailment", "model": model or ENGLISH}]
        # The English model reads related languages better than this one does, and the rest worse.
        if context.config.multilingual and not model:
            records[0]["latin_only"] = True
            records.append({"name": "multilingual-entailment", "model": MULTILINGUAL})
        return [
            cls.load(
                item | {"model": ModelRef.locate(item["model"]), "precision": precision},
                question,
                context,
            )
            for item in records
        ]

    @classmethod
    def load(cls, stored: dict[str, Any], question: Question, context: TeacherContext) -> Reader:
        name, runtime = stored["name"], RuntimeConfig.from_options(context.extraction)
        options = {key: stored[key] for key in ("precision", "latin_only") if key in stored}
        return context.get_or_create(name, lambda: cls(stored["model"], runtime, name, **options))

    def find_out_of_vocabulary(self, texts: Sequence[str]) -> np.ndarray:
        mask = self.encoder.tokenizer.find_out_of_vocabulary(texts)
        return mask | np.array([self.latin_only and not _is_latin(text) for text in texts], bool)

    def get_metadata(self) -> dict[str, Any]:
        return {
            "model": self.encoder.ref,
            "precision": self.precision,
            "latin_only": self.latin_only,
        }

    def score(self, question: Question, rows: ScoringBatch) -> np.ndarray:
        # The tone of a text is that of all its windows. Anything else may be in just one.
        averages = question.asks_for_sentiment
        texts = rows.texts if averages else rows.excerpts or rows.texts
        no_score = _FORMAT_2_NO_SCORE.get(self.encoder.ref.name, 0.0) * question.is_format_2

        def score_statements(alternative: Question) -> np.ndarray:
            statements = alternative.statements
            has_statement = np.array([statement is not None for statement in statements])
            mask = rows.candidate_mask & has_statement
            shards = processes.map_shards(
                lambda shard: self._load_or_score(statements, texts[shard], mask[shard], averages),
                texts,
            )
            return np.where(has_statement, np.concatenate(shards), no_score)

        return score_alternatives(question, score_statements)

    def compute_log_odds(
        self, texts: Sequence[str], statements: Sequence[str], averages: bool = False
    ) -> np.ndarray:
        """That each text implies its statement: the maximum over its windows, or their mean."""
        longest, tokenizer = max(statements, key=len), self.encoder.tokenizer
        require(
            len(tokenizer.tokenizer.encode(longest, add_special_tokens=False))
            < tokenizer.max_length // 2,
            f"The question or the answer in {longest[:60]!r} is too long. Shorten it.",
        )
        log_odds, starts = self.encoder.encode(texts, statements)
        if averages:
            return np.add.reduceat(log_odds, starts) / np.diff(starts, append=len(log_odds))
        return np.maximum.reduceat(log_odds, starts)

    def _load_or_score(
        self,
        statements: list[Any],
        texts: Sequence[str],
        candidate_mask: np.ndarray,
        averages: bool,
    ) -> Any:
        ref, key = self.encoder.ref, None
        if self.encoder.runtime.cache:
            settings = version("transformers"), _WINDOW, self.precision, averages
            key = digest(ref.revision, settings, statements, texts, candidate_mask)
        shards = np.split(np.arange(len(texts)), range(_SHARD_ROWS, len(texts), _SHARD_ROWS))
        metadata = {
            "model": ref.name,
            "rows": len(texts),
            "template": next(filter(None, statements)),
        }
        with store.opened(key, shards) as cache, bar("Judging statements", len(texts)) as advance:
            complete_shards = cache.whole_shards()
            for number, shard in enumerate(shards):
                if number not in complete_shards:
                    rows, answers = candidate_mask[shard].nonzero()
                    result = np.full(candidate_mask[shard].shape, np.nan, np.float32)
                    result[rows, answers] = self.compute_log_odds(
                        [texts[row] for row in shard[rows]],
                        [statements[k] for k in answers],
                        averages,
                    )
                    cache.put(number, result, metadata)
                advance(len(shard))
            return np.concatenate([cache.get(number) for number in range(len(shards))])

    def _run_model(self, model: Any, batch: dict[str, Tensor]) -> Tensor:
        names = [model.config.id2label[n].casefold() for n in range(model.config.num_labels)]
        entails = [name.startswith("entail") for name in names]
        require(
            sum(entails) == 1 and len(names) > 1,
            f"{self.encoder.ref.name} has the labels {names}, so it is not an entailment model. "
            "Name another with --entailment-model.",
        )
        if model.config.pad_token_id is None:  # a decoder finds its last token by this id
            model.config.pad_token_id = self.encoder.tokenizer.padding["input_ids"]
        _narrow_positions(model, batch["input_ids"].shape[1])
        logits, index = model(**batch).logits.float(), entails.index(True)
        others = torch.cat([logits[:, :index], logits[:, index + 1 :]], 1)
        return logits[:, index] - others.logsumexp(1)


def _is_latin(text: str) -> bool:
    sample = text[:400]
    return 2 * len(_LATIN_LETTER.findall(sample)) >= len(_LETTER.findall(sample))


def _narrow_positions(model: Any, length: int) -> None:
    """DeBERTa scores every token against all 512 relative positions, and then picks those it needs.

    With only the positions that can occur in this batch, the logits are the same and come sooner.
    """
    encoder: Any = getattr(model.base_model, "encoder", None)
    if model.config.model_type != "deberta-v2" or not getattr(encoder, "relative_attention", False):
        return
    if 2 * encoder.position_buckets > encoder.max_relative_positions:
        return  # a bucket index can then exceed the distance that it stands for
    table = type(encoder).get_rel_embedding(encoder)
    middle, reach = len(table) // 2, min(length, len(table) // 2)
    encoder.get_rel_embedding = lambda: table[middle - reach : middle + reach]
    for layer in encoder.layer:
        layer.attention.self.pos_ebd_size = reach
