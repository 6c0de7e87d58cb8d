"""What labels add to `ask`, and how good an audit's intervals are."""

from pathlib import Path

import numpy as np

from benchmarks.label_simulation import SELECTIONS, Simulation
from benchmarks.tasks import arguments, header, row
from tellwhy.asking.run_storage import load_ask_run
from tellwhy.io.runs import Run


def print_twenty_labels(simulations, draw_count):
    header("Task", "No labels", "20 labels", "Best threshold", "Count within 1.25x")
    table = []
    for item in (item for item in simulations if item.initial.shape[1] == 2):
        draws = np.array([item.measure_twenty_labels(seed) for seed in range(draw_count)])
        table.append([*draws[:, :3].mean(0), ((draws[:, 3] >= 0.8) & (draws[:, 3] <= 1.25)).mean()])
        row(item.name, *table[-1])
    before, after, best, _ = means = np.mean(table, 0)
    row("mean", *means)
    print(f"\nShare of the best threshold's gain: {(after - before) / (best - before):.0%}\n")


def print_reviews(simulations, fold_count):
    header("Task", "No labels", "Held out, 50", 200, "Left, 50", 200)
    table = []
    for item in simulations:
        table.append(item.measure_reviews(fold_count))
        row(item.name, *table[-1])
    row("mean", *np.mean(table, 0))
    print()


def print_selections(simulations, draw_count):
    header("Labels", "Mean change", "Worst task")
    for selection in SELECTIONS:
        changes = [
            np.mean([item.measure_selection(selection, seed) for seed in range(draw_count)])
            for item in simulations
        ]
        row(selection, np.mean(changes), min(changes))
    print()


def print_audits(simulations, draw_count):
    values = np.hstack([item.measure_coverage(draw_count) for item in simulations])
    header("Interval", "Mean coverage", "Least coverage")
    for name, coverage in zip(("file", "group", "trial"), values, strict=False):
        row(name, coverage.mean(), coverage.min())
    print(f"\nAnswers: {values.shape[1]}. Median relative width: {np.median(values[3]):.2f}")
    under = [item for item in simulations if 0.7 < item.compute_f1(item.initial) < 0.8]
    rates = [item.measure_false_passes(draw_count // 5) for item in under]
    print(f"Runs from 0.7 to 0.8: {len(under)}. Most often reliable: {max(rates, default=0):.1%}\n")


def load_simulation(name, ask_run, labels):
    dataset, state = ask_run.dataset, ask_run.questions[None]
    pool = slice(dataset.pool_size)
    pool_labels = labels[dataset.first_rows[pool]]
    return Simulation(name, pool_labels, state.initial_probabilities[pool], dataset.embeddings)


def main():
    from benchmarks.questions import tasks

    args = arguments(__doc__, runs=Path("runs/questions"), sets=[""], draws=20)
    simulations = []
    for task in tasks(args.data, list(filter(None, args.sets))):
        task.ask(args.runs, force=True)
        ask_run = load_ask_run(Run.open(args.runs / task.name))
        simulations.append(load_simulation(task.name, ask_run, task.labels))
    print_twenty_labels(simulations, args.draws)
    print_reviews(simulations, fold_count=3)
    print_selections(simulations, args.draws)
    print_audits(simulations, 15 * args.draws)


if __name__ == "__main__":
    main()
