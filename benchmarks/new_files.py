"""`ask --from-run` and `predict` on files whose share of yes differs from the earlier file's."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tellwhy as tw
from benchmarks.tasks import arguments, header, row
from tellwhy.workflows.review_session import ReviewSession

SOURCE_ROWS, LABEL_COUNT, SHARES = 600, 100, (0.05, 0.8)


def teach_run(texts, labels, question, directory, **options):
    """The directory of a run that has learned from labels which it asked for one at a time."""
    tw.ask(texts, question, out=directory / "asked", force=True, **options)
    session, entries = ReviewSession.from_run(directory / "asked"), []
    for _ in range(LABEL_COUNT):
        index = session.select_next_row(audit=False)
        entries.append((index, {None: int(labels[session.get_row(index)[0] - 1])}, "requested"))
        session.set_labels(entries)
    session.save(directory / "taught")
    return directory / "taught"


def measure_task(name, texts, labels, question, **options):
    """Each new file is the largest with that share among the rows that the run has not seen."""
    with TemporaryDirectory() as directory:
        source = texts[:SOURCE_ROWS], labels[:SOURCE_ROWS]
        run = teach_run(*source, question, Path(directory), **options)
        no, yes = (SOURCE_ROWS + np.flatnonzero(labels[SOURCE_ROWS:] == n) for n in (0, 1))
        for share in SHARES:
            size = min(len(yes) / share, len(no) / (1 - share))
            rows = np.r_[yes[: round(size * share)], no[: round(size * (1 - share))]]
            new_texts = [texts[index] for index in rows]
            predicted = tw.predict(run, new_texts).attrs
            results = tw.ask(new_texts, from_run=run).attrs["results"]
            shares = source[1].mean(), labels[rows].mean(), predicted["counts"]["yes"] / len(rows)
            row(name, len(rows), *shares, results["shares"][1], predicted["novel_share"])


def main():
    from benchmarks.questions import tasks

    args = arguments(__doc__, sets=["complaint", "offensive"])
    header("Task", "Rows", "Earlier share", "True share", "Uncorrected", "--from-run", "Novel")
    for task in tasks(args.data, args.sets):
        measure_task(task.name, task.texts, task.labels, task.question)


if __name__ == "__main__":
    main()
