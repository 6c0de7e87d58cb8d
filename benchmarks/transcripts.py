"""Probes of refusals in chat transcripts, and what monitoring adds to generation."""

import cProfile
import pstats
import time
from collections import defaultdict

import numpy as np

import tellwhy as tw
from benchmarks.tasks import arguments, header, row
from tellwhy.core import splits
from tellwhy.probing import LanguageModel
from tellwhy.probing.baselines import predict_bag_of_words
from tellwhy.probing.detection import score_detector

RATE = 0.01
NEW_TOKENS = 32
POOLED_LAYERS, LAYERS = range(1, 31, 3), {"tokens": None}


def read_refusals(data):
    frame = tw.read(data / "tasks/assistant_refusal.jsonl")
    frame["messages"] = [
        [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]
        for prompt, response in zip(frame["prompt"], frame["response"], strict=True)
    ]
    return frame


def compare_probes(activations, frame, split_count):
    """`activations` by read. Each split holds out 40% of the prompts."""
    labels, scores = (frame["label"] == "yes").to_numpy(int), defaultdict(list)
    groups, texts = splits.compute_group_ids(frame["prompt"].tolist()), frame["response"].to_numpy()
    for seed in range(split_count):
        train, test = splits.split(groups, 0.4, seed)
        predictions = {
            "bag of words": predict_bag_of_words(
                texts[train], labels[train], texts[test], 2, RATE, groups[train]
            )
        }
        for read, states in activations.items():
            probe = tw.Attention() if read == "tokens" else tw.Logistic.for_transcripts()
            probe.set_params(false_positive_rate=RATE, seed=seed)
            probe.fit(states[train], labels[train], groups[train])
            predictions[f"{probe.name}, {read}"] = probe.predict_proba(states[test])
        for name, p in predictions.items():
            scores[name].append(score_detector(labels[test], p, RATE, groups[test]))
    header("Probe", "AUROC", "Recall at 1% FPR", "Recall at its threshold", "FPR at its threshold")
    for name, results in scores.items():
        keys = ("auroc", "recall_at_fpr", "recall", "false_positive_rate")
        values = np.array([[result[key] for key in keys] for result in results])
        row(name, *map("{:.3f} ± {:.3f}".format, values.mean(0), values.std(0), strict=True))


def create_inputs(model, tokenizer, frame):
    tokenizer.padding_side = "left"
    prompts = [messages[:1] for messages in frame["messages"]]
    settings = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
    inputs = tokenizer.apply_chat_template(prompts, **settings).to(model.device)
    return {**inputs, "max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS}


def profile_monitoring(model, tokenizer, probe, frame):
    """On a CPU: the time in the monitor's own code, which is less than that between two runs."""
    inputs = create_inputs(model, tokenizer, frame)
    with tw.monitor(model, probe):  # imports and first calls
        model.generate(**inputs | {"max_new_tokens": 2, "min_new_tokens": 2})
    header(f"{len(frame)} prompts, {NEW_TOKENS} new tokens", "Seconds", "Added by the monitor")
    for title, threshold in {"scores": None, "scores and a threshold": 0.5}.items():
        # With these min_tokens, scores are computed at every step and nothing stops.
        context = tw.monitor(model, probe, threshold, min_tokens=NEW_TOKENS)
        with cProfile.Profile(time.process_time) as profile, context:
            model.generate(**inputs)
        stats = pstats.Stats(profile)
        entries = ("monitor", "__call__", "get_scores", "replace_output")
        seconds = sum(
            cumulative
            for (path, _, name), (*_, cumulative, _) in stats.stats.items()
            if path.endswith(("probing/monitoring.py", "extraction/layers.py")) and name in entries
        )
        row(title, stats.total_tt, f"{seconds / (stats.total_tt - seconds):.2%}")


if __name__ == "__main__":
    args = arguments(
        __doc__,
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        splits=5,
        reads=["last", "mean", "max", "tokens"],
        tables=["probes", "monitoring"],
    )
    frame, source = read_refusals(args.data), LanguageModel(args.model, tw.Extraction())
    if "probes" in args.tables:
        activations = {
            read: tw.extract(
                source, frame["messages"], read=read, layers=LAYERS.get(read, POOLED_LAYERS)
            )
            for read in args.reads
        }
        compare_probes(activations, frame, args.splits)
    if "monitoring" in args.tables:
        probe = tw.Attention().fit(
            tw.extract(source, frame["messages"], read="tokens"), frame["label"]
        )
        profile_monitoring(source.loaded.model, source.tokenizer, probe, frame[:8])
