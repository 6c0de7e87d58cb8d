import subprocess
import sys
from pathlib import Path


def test_no_tensors_of_two_devices_meet_and_none_is_float64(tmp_path):
    command = [sys.executable, "-m", "tests.second_device", str(tmp_path)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
