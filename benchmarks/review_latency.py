"""The time from a label to the next row in `review --serve`, at 20,000 rows.

python -m benchmarks.review_latency

The texts, their embeddings and the labels are generated, and one label in ten is flipped. The
embeddings have the default model's shape, and a label runs no encoder. A request's CPU time covers
the refit, the write to disk, the choice of the next row and the rendering. Its wall time is
measured by an HTTP client.
"""

import tempfile
import time
import zlib
from pathlib import Path
from unittest.mock import patch

import numpy as np

from tellwhy.asking.embedder import Embedder, normalize_vectors
from tellwhy.workflows.review_controller import ReviewController
from tests.asking.words import ask
from tests.review_client import get_true_answer, serve_in_thread

ROW_COUNT, LABEL_COUNTS = 20_000, {"teach": 200, "audit": 99}
TOPICS = ["I want a refund", "Send my money back", "Where is it", "It is lovely", "It came late"]


def generate_embeddings(_, texts):
    def draw(text):
        return np.random.default_rng(zlib.crc32(text.encode())).standard_normal((3, 384), "f")

    vectors = [draw(text.partition(",")[0]) + draw(text) for text in texts]
    return normalize_vectors(np.array(vectors, np.float32).reshape(-1, 3, 384))


def time_labels(client, count, generator):
    """Each label's CPU and wall time, in milliseconds."""
    cpu_times, wall_times, handle = [], [], ReviewController.handle

    def handle_with_timer(controller, request):
        start = time.thread_time()
        state = handle(controller, request)
        cpu_times.append(time.thread_time() - start)
        return state

    with patch.object(ReviewController, "handle", handle_with_timer):
        for _ in range(count):
            answer = get_true_answer(client.state["row"]["text"]) ^ (generator.random() < 0.1)
            start = time.perf_counter()
            assert client.send("label", [int(answer)]) == 200
            wall_times.append(time.perf_counter() - start)
    return 1000 * np.array([cpu_times, wall_times])


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    texts = [f"{generator.choice(TOPICS)}, order {number}" for number in range(ROW_COUNT)]
    with (
        patch.object(Embedder, "embed", generate_embeddings),
        tempfile.TemporaryDirectory() as directory,
    ):
        ask(texts, out=Path(directory, "run"))
        print("| Step | Labels | CPU ms, median | CPU ms, slowest | Wall ms, median |")
        print("|---|---|---|---|---|")
        with serve_in_thread(Path(directory, "run")) as client:
            for step, count in LABEL_COUNTS.items():
                if step == "audit":
                    client.send("audit")
                cpu, wall = time_labels(client, count, generator)
                figures = np.median(cpu), cpu.max(), np.median(wall)
                print(f"| {step} | {count} |", *(f"{n:.0f} |" for n in figures), flush=True)
