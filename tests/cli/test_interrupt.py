import subprocess
import sys

PROGRAM = """
import signal, sys, time, cyclopts
from tellwhy import cli

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def run_command(*args):
    Finalized()
    for _ in range(3000):
        time.sleep(0.01)

signal.signal(signal.SIGINT, signal.default_int_handler)
cyclopts.App.__call__ = run_command
sys.exit(cli.program())
"""


def test_ctrl_c_inside_a_finalizer_still_stops_the_command():
    process = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert process.returncode == 130
    assert process.stderr.startswith("Interrupted")
