"""`tellwhy demo`: `ask` on generated support tickets, so that it needs no file."""

import random
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from tellwhy.asking.teachers.language_model import DEFAULT_TEACHER_MODEL
from tellwhy.core import processes
from tellwhy.workflows.ask import ask

MODEL = DEFAULT_TEACHER_MODEL
QUESTION = "Is the customer asking for a refund?"

_THINGS = ("kettle", "jacket", "desk lamp", "backpack", "blender", "phone case", "tent", "printer")
_OPENINGS = (
    "I ordered a {} last week.",
    "The {} arrived on Monday.",
    "I bought the {} as a present.",
    "Your {} is lovely.",
    "The {} was a real disappointment.",
    "I am writing about my {}.",
)
_REFUNDS = (
    "I would like my money back.",
    "Please refund the full amount.",
    "Can you put the payment back on my card?",
    "How do I get a refund?",
    "I want to be reimbursed.",
)
_OTHER_REQUESTS = (
    "Do you sell it in blue?",
    "Where can I find the manual?",
    "Please send me a copy of the invoice.",
    "How long is the warranty?",
    "Can you change my delivery address?",
    "How should I clean it?",
    "I cannot log in to leave a review.",
    "Please add me to your newsletter.",
    "Is there a larger size?",
    "When does your shop open?",
)
_CLOSINGS = ("", " Thanks.", " Please reply soon.", " Have a nice day!")


def tickets(rows: int = 240, seed: int = 0) -> pd.DataFrame:
    """Generated `text` and `label`. A fifth ask for a refund, whatever their tone."""
    draw, records = random.Random(seed), []
    for _ in range(rows):
        refund = draw.random() < 0.2
        opening = draw.choice(_OPENINGS).format(draw.choice(_THINGS))
        request = draw.choice(_REFUNDS if refund else _OTHER_REQUESTS)
        records.append((f"{opening} {request}{draw.choice(_CLOSINGS)}", "yes" if refund else "no"))
    return pd.DataFrame(records, columns=["text", "label"])


def demo(out: str | Path, model: str = MODEL, **options: Any) -> pd.DataFrame:
    """The labels that come with the tickets only score the answers."""
    return ask(tickets(), QUESTION, out=out, model=model, **options)


def free_folder() -> Path:
    """runs/demo, or the first of runs/demo-2 and so on that holds no finished run."""
    folders = (Path("runs/demo" if n == 1 else f"runs/demo-{n}") for n in count(1))
    return processes.run_on_main_process(
        lambda: next(f for f in folders if not (f / "run.json").exists())
    )
