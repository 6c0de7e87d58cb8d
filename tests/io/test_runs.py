import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

import tellwhy as tw
from tellwhy.core.errors import TellwhyError
from tellwhy.core.progress import plain
from tellwhy.io.runs import Run, open_run_writer
from tellwhy.modeling.models import ModelRef
from tests import tiny


def create_run(directory, value=1, overwrite=False):
    with open_run_writer(directory, overwrite) as run_writer:
        return run_writer.finish("probe", {}, {"value": value})


def test_a_finished_run_is_replaced_only_on_request_and_only_by_a_whole_one(tmp_path):
    create_run(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(TellwhyError, match="--overwrite"):
        create_run(tmp_path, 2)
    with pytest.raises(KeyboardInterrupt), open_run_writer(tmp_path, overwrite=True):
        raise KeyboardInterrupt
    assert Run.open(tmp_path).results == {"value": 1}
    assert create_run(tmp_path, 2, overwrite=True).results == {"value": 2}
    assert sorted(p.name for p in tmp_path.iterdir()) == ["notes.txt", "results.json", "run.json"]


def test_the_users_own_files_are_not_replaced(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(TellwhyError, match="could replace"):
        create_run(tmp_path)
    assert (tmp_path / "results.json").read_text() == "mine"


def test_checkpoints_outlive_an_interruption_and_are_not_a_run(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_run_writer(tmp_path / "run") as run_writer:
        (run_writer.checkpoints / "epoch").write_text("1")
        raise KeyboardInterrupt
    with pytest.raises(TellwhyError, match="did not finish"):
        Run.open(tmp_path / "run")
    with open_run_writer(tmp_path / "run") as run_writer:
        assert (run_writer.checkpoints / "epoch").read_text() == "1"
        with pytest.raises(TellwhyError, match="Another command"):
            create_run(tmp_path / "run")


@pytest.mark.parametrize("name", ["run.json", "results.json"])
def test_damage_is_noticed(tmp_path, name):
    create_run(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-4])
    with pytest.raises(TellwhyError, match="damaged"):
        Run.open(tmp_path)


def edit_manifest(directory, change):
    manifest = json.loads((directory / "run.json").read_text())
    change(manifest)
    (directory / "run.json").write_text(json.dumps(manifest, indent=4))


def get_learned(manifest):
    return manifest["parts"]["probe"]["learned"]


@pytest.mark.parametrize("stored_format", [1, 2])
@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: get_learned(manifest)["classes_"].reverse(),
        lambda manifest: get_learned(manifest).pop("layers_"),
        lambda manifest: manifest.update(settings=None),
        lambda manifest: manifest["files"].pop("probe.safetensors"),
        lambda manifest: manifest["parts"]["probe"].update(settings=None),
    ],
)
def test_an_edited_manifest_is_damaged(tmp_path, stored_format, change):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/probe", tmp_path / "run")
    if stored_format == 2:
        tw.load(run).save(run, overwrite=True)
    edit_manifest(run, lambda _: None)  # its layout means nothing
    assert tw.load(run).classes_ == ["negative", "positive"]
    edit_manifest(run, change)
    with pytest.raises(TellwhyError, match="damaged"):
        tw.load(run)


def test_any_change_to_a_new_manifest_is_noticed(tmp_path):
    create_run(tmp_path)
    edit_manifest(tmp_path, lambda manifest: manifest["settings"].update(text="another"))
    with pytest.raises(TellwhyError, match="damaged"):
        Run.open(tmp_path)


@pytest.mark.parametrize("step", range(5))
def test_a_swap_that_is_interrupted_at_any_step_is_completed(tmp_path, monkeypatch, step):
    def write_run(names, value):
        with open_run_writer(tmp_path, overwrite=True) as run_writer:
            for name in names:
                (run_writer.staging / name).write_text(value)
            run_writer.finish("probe", {}, {"value": value})

    def replace(source, target, calls=itertools.count()):  # noqa: B008
        if target.parent == tmp_path and next(calls) == step:
            raise KeyboardInterrupt
        os.replace(source, target)  # noqa: PTH105

    write_run(["a.safetensors", "stale.safetensors", "answers.csv"], "old")
    (tmp_path / "notes.txt").write_text("the user's")
    new_files = ["a.safetensors", "b.safetensors", "answers.csv"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        write_run(new_files, "new")
    assert Run.open(tmp_path).results == {"value": "new"}
    write_run(new_files, "again")
    assert set(os.listdir(tmp_path)) == {*new_files, "notes.txt", "run.json", "results.json"}  # noqa: PTH208


def test_a_full_disk_is_reported_with_the_path_and_keeps_the_old_run(tmp_path):
    create_run(tmp_path)
    with (
        pytest.raises(TellwhyError, match=f"{tmp_path} could not be written .No space"),
        open_run_writer(tmp_path, overwrite=True),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert Run.open(tmp_path).results == {"value": 1}


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(TellwhyError, match="Upgrade"):
        Run.open(tmp_path)


def test_a_base_model_may_move_but_not_change(tmp_path):
    ref = ModelRef.locate(tiny.save("gpt2", tmp_path / "a"))
    shutil.move(tmp_path / "a", tmp_path / "b")
    with pytest.raises(TellwhyError, match="missing"):
        ref.find_again()
    assert ref.find_again(tmp_path / "b").revision == ref.revision
    tiny.save("gpt2", tmp_path / "a", seed=1)
    with pytest.raises(TellwhyError, match="has changed"):
        ref.find_again()


def test_a_models_own_code_runs_only_on_request(tmp_path):
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(TellwhyError, match="--trust-remote-code"):
        ModelRef.locate(tmp_path).load("AutoConfig")
    assert not (tmp_path / "ran").exists()


def test_terminal_escapes_and_markup_stay_text():
    assert plain("\x1b[2J[red]a[/red]\r").plain == "\\x1b[2J[red]a[/red]\\r"
