import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

import tellwhy as tw
from tellwhy.io.runs import Run
from tests.workflows.small import PROMPT, REVIEWS


def test_two_processes_give_the_results_of_one(tmp_path, tiny_folder, tiny_entailment):
    data, model = tmp_path / "rows.jsonl", tiny_folder("t5")
    tw.write(REVIEWS[:61], data)
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    launch = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [
        sys.executable,
        "-m",
        *launch.split(),
        "-m",
        "tests.workflows.two_processes",
        data,
        model,
        tmp_path,
        tiny_folder("bert"),
        tiny_entailment,
    ]
    root = Path(__file__).parents[2]
    shown = subprocess.run(
        command, check=True, timeout=600, cwd=root, stdout=subprocess.PIPE, text=True
    )
    assert shown.stdout.count("Verdict:") == 3

    tw.probe(data, PROMPT, model=model, out=tmp_path / "alone")
    assert (
        Run.open(tmp_path / "probe").rows["prediction"]
        == Run.open(tmp_path / "alone").rows["prediction"]
    )
    for run, name in {"alone": "probed.jsonl", "ask": "asked.jsonl"}.items():
        together, alone = tw.read(tmp_path / name), tw.predict(tmp_path / run, data)
        assert together["text"].tolist() == alone["text"].tolist()
        np.testing.assert_allclose(
            together["probability"].astype(float), alone["probability"], atol=1e-3
        )
    assert together["highlight"].tolist() == alone["highlight"].tolist()
