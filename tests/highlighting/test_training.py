"""Early stopping, interruptions, memory and several processes."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tellwhy.core.errors import TellwhyError
from tellwhy.highlighting import DAR, MCD, FrozenEncoder
from tellwhy.highlighting.training import Trainer
from tellwhy.io.runs import Run
from tellwhy.modeling.estimator import load_part
from tests import tiny
from tests.highlighting.small import KINDS, SHORT, TOY, encoder, fitted, prepared, quick, weights
from tests.highlighting.two_processes import fit_all


def test_the_best_epoch_is_restored_and_a_collapsed_one_cannot_win(monkeypatch):
    script = iter([(0.1, ["empty"]), (0.6, []), (0.5, []), (0.2, ["empty"]), (0.7, []), (0.0, [])])
    seen = []

    def validate(self, *_):
        seen.append(weights(self.model))
        entropy, collapses = next(script)
        return {"validation": {"cross_entropy": 0, "loss": entropy}, "collapses": collapses}

    monkeypatch.setattr(Trainer, "_validate", validate)
    model = fitted(epochs=9, patience=2)
    assert (len(model.history_), model.best_epoch_["epoch"]) == (5, 3)
    torch.testing.assert_close(weights(model), seen[2], atol=0, rtol=0)


def test_a_collapse_is_reported(capsys):
    model = fitted(learning_rate=0.5, sparsity=0, contiguity=50, batch_size=4)
    assert "masks drawn in training" in model.best_epoch_["collapses"][0]
    assert "With seed 0, the masks" in capsys.readouterr().err


@pytest.mark.parametrize("method", [MCD, DAR])
def test_a_fit_broken_after_every_epoch_ends_as_an_unbroken_one(method, tmp_path, monkeypatch):
    settings = {"warm_start": 2, "epochs": 3}
    unbroken, run_epoch, ran = fitted(method, **settings), Trainer.run_epoch, []

    def one_epoch(self, *args):
        ran.append(self)
        if ran.count(self) > 1:
            raise KeyboardInterrupt
        return run_epoch(self, *args)

    monkeypatch.setattr(Trainer, "__eq__", object.__eq__)
    monkeypatch.setattr(Trainer, "run_epoch", one_epoch)
    for _ in unbroken.history_[1:]:
        with pytest.raises(KeyboardInterrupt):
            quick(method, **settings).fit(SHORT, TOY["label"], checkpoints=tmp_path)
    resumed = quick(method, **settings).fit(SHORT, TOY["label"], checkpoints=tmp_path)
    assert resumed.history_ == unbroken.history_
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)
    assert [path.suffix for path in tmp_path.iterdir()] == [".safetensors"]


def test_a_damaged_or_foreign_checkpoint_is_not_used(tmp_path, capsys):
    def resumes(model, texts=SHORT, labels=TOY["label"]):
        model.fit(texts, labels, checkpoints=tmp_path)
        return "Resuming" in capsys.readouterr().err

    assert [resumes(quick()), resumes(quick())] == [False, True]
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    assert not resumes(quick())
    assert not resumes(quick(keep=0.3))
    assert not resumes(quick(), texts=[*SHORT[:-1], "another"])
    assert not resumes(quick(), labels=TOY["label"][::-1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("when", ["forward", "backward"])
def test_running_out_of_memory_changes_no_gradient(kind, when, tiny_folder):
    def refuse(states):
        if len(states) > 2:
            raise torch.OutOfMemoryError

    def limit(module, inputs, states):
        if when == "forward":
            refuse(states)
        elif states.requires_grad:
            states.register_hook(refuse)

    results = []
    for limited in (False, True):
        model = quick(encoder=encoder(kind, tiny_folder))
        batch, optimizer_group = prepared(model, rows=5)
        if limited:
            model.predictor_.encoder.register_forward_hook(limit)
        torch.manual_seed(0)
        loss = optimizer_group.step(model.predictor_phase, batch, "generator", "predictor")["loss"]
        moments = {k: v for k, v in optimizer_group.state_dict().items() if k.endswith("exp_avg")}
        results.append((loss, moments))
    assert batch.micro_batcher.words == 2 * batch.mask.shape[1]
    torch.testing.assert_close(*results, atol=1e-6, rtol=1e-4)


def test_one_text_that_does_not_fit_is_refused():
    def refuse(*_):
        raise MemoryError

    model = fitted()
    model.generator_.encoder.register_forward_hook(refuse)
    with pytest.raises(TellwhyError, match="does not fit in memory"):
        model.explain(SHORT)


def test_a_base_model_that_moved_or_changed(tmp_path):
    base, elsewhere = tmp_path / "base", tmp_path / "elsewhere"
    model = fitted(encoder=FrozenEncoder(model=tiny.save("bert", base)))
    model.save(tmp_path / "run")

    def loaded():
        return load_part(Run.open(tmp_path / "run"), "highlighter")

    shutil.move(base, elsewhere)
    with pytest.raises(TellwhyError, match="is missing"):
        loaded().predict(SHORT)
    assert loaded().use(model=str(elsewhere)).explain(SHORT) == model.explain(SHORT)
    tiny.save("bert", base, seed=1)
    with pytest.raises(TellwhyError, match="has changed"):
        loaded().predict(SHORT)


def test_two_processes_take_the_steps_of_one(tmp_path, tiny_folder):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    launch = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    script = ["-m", "tests.highlighting.two_processes", tmp_path, tiny_folder("bert")]
    command = [sys.executable, "-m", *launch.split(), *script]
    subprocess.run(command, check=True, timeout=900, cwd=Path(__file__).parents[2])
    first, second = (load_file(tmp_path / f"{rank}.safetensors") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    for step, alone in fit_all(tiny_folder("bert")).items():
        # Adam turns a gradient that is 0 but for rounding into a whole step of either sign.
        assert ((first[step] - alone).abs() > 1e-5).float().mean() < 0.002
    run = Run.open(tmp_path / "run")
    assert run.results["scores"]["rows"] == len(run.rows["text"]) == 9
