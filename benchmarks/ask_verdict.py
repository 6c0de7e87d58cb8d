"""The verdict of `ask` on questions that do not fit the file."""

from dataclasses import replace
from pathlib import Path

from benchmarks.questions import tasks
from benchmarks.tasks import arguments, header, row

ROWS = 200
NO_AND_YES = ["no", "yes"]
# The file, a question that does not fit it, and its answers. No row's true answer is yes.
UNFITTING = [
    ("news", "Is the customer asking about a refund?", NO_AND_YES),
    ("answer_type", "Is this message spam?", NO_AND_YES),
    ("routing", "Is the moon made of purple?", NO_AND_YES),
    ("complaint", "Is it blorp or fnargle?", ["blorp", "fnargle"]),
    ("answer_type", "How was the service?", ["bad", "good"]),
    ("refund", "Which sport is this about?", ["football", "golf", "tennis"]),
    ("service", "Which colour is it?", ["blue", "red"]),
]


def main():
    args = arguments(__doc__, runs=Path("runs/questions"))
    fitting = {task.name: task for task in tasks(args.data)}
    header("File", "Question", "Verdict", "Share of yes")
    for number, (name, question, answers) in enumerate(UNFITTING):
        task = replace(
            fitting[name], name=f"unfitting-{number}", question=question, answers=answers
        )
        results = replace(task, texts=task.texts[:ROWS]).ask(args.runs)
        yes = f"{results['shares'][1]:.1%}" if answers == NO_AND_YES else None
        row(name, question, results["verdict"], yes)


if __name__ == "__main__":
    main()
