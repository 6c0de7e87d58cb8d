"""The requests of `ask --llm`, with a simulated LLM that answers from the files' own labels.

`requests` runs the cascade beside BARGAIN_A, which needs `pip install bargain`. Both get the same
local scores, 95% agreement and 95% confidence. `throughput` runs `ask` against a loopback server.
"""

import json
import os
import tempfile
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import tellwhy as tw
from benchmarks.tasks import arguments, header, row
from tellwhy.asking.embedder import ENGLISH, MULTILINGUAL, Embedder
from tellwhy.asking.llm.cascade import Cascade
from tellwhy.asking.llm.guarantee import MIN_ANSWER_SHARE, Constraints
from tellwhy.asking.llm.zero_shot import fit_similarity_head
from tellwhy.asking.question import Question
from tellwhy.asking.task import Task
from tellwhy.modeling.models import ModelRef
from tellwhy.modeling.runtime import RuntimeConfig
from tests.llm_server import MockLLMServer

TWEETS = {"question": "Is this tweet negative or positive?", "answers": ["negative", "positive"]}
DEFAULT_LEVELS, AGREEMENT_ONLY = Constraints(0.95, 0.8, 0.8), Constraints(0.95, 0, 0)
NOISE_LEVELS = (0, 0.05)
LATENCY, CONCURRENCY = 0.2, 16


def load_task(data, name):
    if name == "tweets":
        entry, path = TWEETS, "rationales/tweets/train.jsonl"
    else:
        entry = json.loads((data / "questions/index.json").read_text())[name]
        path = f"questions/{name}.jsonl"
    frame = tw.read(data / path)
    labels = np.array([entry["answers"].index(label) for label in frame["label"]])
    return entry["question"], entry["answers"], frame["text"].tolist(), labels


def compute_local_scores(name, question, answers, texts, cache_directory):
    model = ModelRef.locate(MULTILINGUAL if name == "spanish" else ENGLISH)
    embedder, path = Embedder.load(model, RuntimeConfig()), cache_directory / f"{name}.npy"
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.save(path, embedder.embed(texts))
    embeddings, task = (
        np.load(path),
        Task(Question.from_choices(question, answers), embedder, False),
    )
    head = fit_similarity_head(embeddings, task.answer_embeddings)
    return embeddings, head.predict_proba(embeddings)


def add_noise(labels, answer_count, noise, seed):
    random = np.random.default_rng([seed, 1])
    other_labels = (labels + random.integers(1, answer_count, len(labels))) % answer_count
    return np.where(random.random(len(labels)) < noise, other_labels, labels)


def run_cascade(embeddings, local_scores, labels, levels, seed):
    """The share of the rows that were sent, and whether every guarantee held."""
    outcomes = np.eye(local_scores.shape[1])[labels]
    cascade = Cascade(
        embeddings, [local_scores], np.ones(len(labels), int), levels, 0.95, seed=seed
    )
    result = cascade.run(lambda indices: lambda: [outcomes[indices]])
    predictions = np.eye(outcomes.shape[1])[result.probabilities[0].argmax(1)]
    correct, predicted = (predictions * outcomes).sum(0), predictions.sum(0)
    # A rare answer is allowed the errors of one with MIN_ANSWER_SHARE of the rows.
    correct_with_floor = correct + np.maximum(MIN_ANSWER_SHARE * len(labels) - predicted, 0)
    recall = correct_with_floor / (correct_with_floor + outcomes.sum(0) - correct)
    precision = correct_with_floor / (correct_with_floor + predicted - correct)
    held = correct.sum() / len(labels) >= levels.agreement
    held &= (recall >= levels.recall).all() and (precision >= levels.precision).all()
    return result.is_answered.mean(), held


def run_bargain(local_scores, labels, seed):
    from BARGAIN.process.BARGAIN_A import BARGAIN_A

    proxy = SimpleNamespace(
        reset=lambda: None,
        get_preds_and_scores=lambda rows, _: (
            local_scores[rows].argmax(1),
            local_scores[rows].max(1),
        ),
    )
    oracle = SimpleNamespace(
        reset=lambda: None,
        is_answer_correct=lambda rows, _, predictions: labels[rows] == predictions,
        get_pred=lambda _, rows: labels[rows],
    )
    bargain = BARGAIN_A(proxy, oracle, target=0.95, delta=0.05, verbose=False, seed=seed)
    with warnings.catch_warnings(action="ignore"):
        return np.mean(bargain.process(list(range(len(labels))), return_oracle_usage=True)[1])


def measure_requests(args):
    """Each cell has the exact LLM's figure, then that with 5% noise."""
    header("File", "Rows", "BARGAIN", "Agreement only", "Default levels", "Guarantee held")
    names, table = [*json.loads((args.data / "questions/index.json").read_text()), "tweets"], []
    for name in args.sets or names:
        question, answers, texts, labels = load_task(args.data, name)
        embeddings, scores = compute_local_scores(name, question, answers, texts, args.cache)
        shares, held_counts = [], []
        draw_count = args.few_draws if name in ("tweets", "banking77") else args.draws
        for noise in NOISE_LEVELS:
            draws = list(
                enumerate(add_noise(labels, len(answers), noise, n) for n in range(draw_count))
            )
            bargain = [run_bargain(scores, y, seed) for seed, y in draws]
            plain, default = (
                np.array([run_cascade(embeddings, scores, y, levels, seed) for seed, y in subset])
                for levels, subset in (
                    (AGREEMENT_ONLY, draws[: args.few_draws]),
                    (DEFAULT_LEVELS, draws),
                )
            )
            shares.append([np.mean(bargain), plain[:, 0].mean(), default[:, 0].mean()])
            held_counts.append(f"{default[:, 1].sum():.0f} of {draw_count}")
        table.append(np.transpose(shares))
        row(name, f"{len(labels):,}", *map(format_shares, table[-1]), "; ".join(held_counts))
    row("Mean", "", *map(format_shares, np.mean(table, 0)), "")


def format_shares(shares):
    return "; ".join(f"{share:.0%}" for share in shares)


def measure_throughput(args):
    header("File", "Requests", "Requests a second", "Of the ideal", "Seconds for all of ask")
    for name in args.sets or ["complaint"]:
        question, answers, texts, labels = load_task(args.data, name)
        answer_of = {text.strip(): answers[n] for text, n in zip(texts, labels, strict=True)}
        server = MockLLMServer(
            lambda text, _, lookup=answer_of, first=answers[0]: lookup.get(text.strip(), first),
            latency=LATENCY,
        )
        with server, tempfile.TemporaryDirectory() as os.environ["TELLWHY_CACHE"]:
            start = time.monotonic()
            tw.ask(texts, question, answers, llm="simulated", llm_url=server.url)
            seconds, times = time.monotonic() - start, server.request_times[1:]  # 0 is the check
        rate = len(times) / (times[-1] + LATENCY - times[0])
        row(
            name,
            len(times) + 1,
            f"{rate:.1f}",
            f"{rate * LATENCY / CONCURRENCY:.0%}",
            f"{seconds:.0f}",
        )


def main():
    defaults = {"draws": 18, "few_draws": 3, "cache": Path("runs/llm-embeddings")}
    args = arguments(__doc__, measure="requests", sets=[""], **defaults)
    args.sets = list(filter(None, args.sets))
    {"requests": measure_requests, "throughput": measure_throughput}[args.measure](args)


if __name__ == "__main__":
    main()
