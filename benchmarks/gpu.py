"""A large decoder on one CUDA device: extraction, memory, fitting and monitoring."""

import statistics
import time
from contextlib import nullcontext
from dataclasses import replace

import torch

import tellwhy as tw
from benchmarks.extraction import read_sorted_batches
from benchmarks.tasks import SENTIMENT, arguments, header, row
from benchmarks.transcripts import NEW_TOKENS, create_inputs, read_refusals
from tellwhy.probing import LanguageModel


def time_call(function, *args, repeats=3, **kwargs):
    """The median wall seconds."""
    seconds = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        function(*args, **kwargs)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def measure_extraction(args, source):
    model = source.loaded.model
    loaded = model, source.tokenizer
    checkpoint_bytes = sum(weight.nbytes for weight in model.parameters())
    print(f"Peak memory of loading: {torch.cuda.max_memory_allocated() / checkpoint_bytes:.2f}x\n")
    pairs = SENTIMENT.fill(
        tw.read(args.data / "rationales/cebab_food/train.jsonl", limit=args.rows)
    )
    header("Method", "Seconds", "Rows a second", "Peak memory over the checkpoint's size")

    def measure(title, function, *inputs, repeats=2, **settings):
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        seconds = time_call(function, *inputs, repeats=repeats, **settings)
        memory = torch.cuda.max_memory_allocated() / checkpoint_bytes
        row(title, f"{seconds:.2f}", round(len(inputs[1]) / seconds), f"{memory:.2f}x")

    tw.extract(loaded, pairs.take(range(600)), cache=False, anchors=False)  # first calls
    read_sorted_batches(loaded, pairs.take(range(64)), "auto", 16)
    for size in args.batch_sizes:
        measure(
            f"sorted bfloat16 batches of {size}", read_sorted_batches, loaded, pairs, "auto", size
        )
    settings = {"cache": False, "anchors": False}
    for precision in ("mixed", "bfloat16"):
        measure(f"tellwhy, {precision}", tw.extract, loaded, pairs, precision=precision, **settings)
    few_pairs = pairs.take(range(256))
    measure(
        "tellwhy, float32, 256 rows",
        tw.extract,
        loaded,
        few_pairs,
        repeats=1,
        precision="float32",
        **settings,
    )
    transcripts = read_refusals(args.data)["messages"].tolist()
    for read in ("mean", "tokens"):
        measure(
            f"tellwhy, transcripts, {read}",
            tw.extract,
            loaded,
            transcripts,
            repeats=1,
            read=read,
            **settings,
        )


def measure_fitting(args, source):
    frame = tw.read(args.data / "rationales/cebab_food/train.jsonl", limit=args.rows)
    activations = tw.extract(source, SENTIMENT.fill(frame), layers=range(8, 24, 2), cache=False)
    header("Probe", "CPU, s", "GPU, s")
    for probe in (tw.SelfTrained(), tw.CCS(), tw.LDA()):
        on_cpu = replace(activations, device=torch.device("cpu"))
        replace(probe, layer=-1).fit(activations[:50], frame["label"][:50])
        seconds = [
            time_call(probe.fit, a, frame["label"], repeats=1) for a in (on_cpu, activations)
        ]
        row(probe.name, *(f"{value:.1f}" for value in seconds))


def measure_monitoring(args, source):
    frame = read_refusals(args.data)[:64]
    activations = tw.extract(source, frame["messages"], read="tokens", cache=False)
    probe = tw.Attention().fit(activations, frame["label"])
    model = source.loaded.model
    inputs = create_inputs(model, source.tokenizer, frame[:32])
    cases = {
        "no monitor": nullcontext,
        "no monitor, again": nullcontext,
        "scores": lambda: tw.monitor(model, probe),
        "scores and a threshold": lambda: tw.monitor(model, probe, 0.5, min_tokens=NEW_TOKENS),
    }

    def generate(create_context):
        with create_context():
            model.generate(**inputs)

    # The cases take turns, and the first turn warms up.
    turns = [[time_call(generate, case, repeats=1) for case in cases.values()] for _ in range(8)][
        1:
    ]
    header(f"32 prompts, {NEW_TOKENS} new tokens", "Seconds", "Change")
    for index, name in enumerate(cases):
        ratio = statistics.median(turn[index] / turn[0] for turn in turns)
        row(name, statistics.median(turn[index] for turn in turns), f"{ratio - 1:+.1%}")


if __name__ == "__main__":
    tables = {
        "extraction": measure_extraction,
        "fitting": measure_fitting,
        "monitoring": measure_monitoring,
    }
    args = arguments(
        __doc__,
        model="meta-llama/Llama-3.1-8B-Instruct",
        rows=4096,
        batch_sizes=[16, 64, 256],
        tables=list(tables),
    )
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    source = LanguageModel(args.model, tw.Extraction())
    for name in args.tables:
        tables[name](args, source)
        print()
