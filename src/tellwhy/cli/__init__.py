"""The command line. A command's module is imported only when it runs, so that --help is quick."""

import gc
import io
import signal
import sys
import threading
from collections.abc import Sequence

from cyclopts import App, CycloptsError, CycloptsPanel, Parameter

from tellwhy.core.errors import TellwhyError

_COMMANDS = {
    "demo": "Try ask on generated support tickets. It needs no file.",
    "ask": "Answer a question about every row, with evidence and without labels.",
    "discover": "Find the themes of a file, with counts, quotes and a codebook for ask.",
    "review": "Label rows in the browser or in a file, to correct or audit a run of ask.",
    "learn": "Correct or measure a run of ask with a person's labels.",
    "probe": "Find what a language model believes, from its hidden states.",
    "highlight": "Train a classifier that predicts from a highlight of the text alone.",
    "predict": "Answer new rows with a saved run.",
    "evaluate": "Score a saved run on labelled rows.",
    "export": "Write a run's model as ONNX, without your texts.",
    "steer": "Add a probe's direction to the model, and see its answers change.",
    "tokens": "Colour each token of a text by a probe's score.",
    "report": "Write a run's page again, or one that compares runs.",
    "sweep": "Run models x datasets x methods x seeds, and tabulate them.",
    "cache": "List or clear the hidden states that are kept on disk.",
}


def program() -> int:
    """`main` as a process of its own."""
    # The libraries make a million lasting objects, and searching them for garbage takes seconds.
    # gc.freeze would also shorten the exit, but Triton then prints a page about leaked objects.
    gc.set_threshold(200_000, 50, 100)
    sys.unraisablehook = _repeat_lost_interrupt
    return main()


def _repeat_lost_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
    """Python discards a KeyboardInterrupt that is raised inside a finalizer."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(unraisable)


def main(tokens: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe holds few characters
        sys.stdout.reconfigure(errors="backslashreplace")
    app = App(
        name="tellwhy",
        help="What a language model believes, and which words decide it.",
        help_format="plaintext",
        default_parameter=Parameter(negative_iterable=(), json_dict=False, json_list=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
        error_formatter=_usage_error,
    )
    for index, (name, description) in enumerate(_COMMANDS.items()):
        app.command(f"tellwhy.cli.{name}:{name}", name=name, help=description, sort_key=index)
    try:
        app(tokens)
    except BrokenPipeError:
        return 1
    except (TellwhyError, OSError) as error:
        return _stop(f"Error: {error}", 1)
    except KeyboardInterrupt:
        return _stop("Interrupted. The same command goes on from here.", 130)
    return 0


def _usage_error(error: CycloptsError) -> object:
    """A setting that its class refuses is reported like our other errors, and not as bad usage."""
    if isinstance(error.__cause__, TellwhyError):
        raise error.__cause__
    return CycloptsPanel(error)


def _stop(message: str, status: int) -> int:
    from tellwhy.core.progress import note

    note(message, "red")
    return status
