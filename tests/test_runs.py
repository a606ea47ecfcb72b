"""A run: its files, its precision, and resuming it."""

import dataclasses
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from conftest import tiny_clip
from safetensors.torch import load_file
from test_training import RECIPE, ROWS, objective
from torch.nn.utils import parameters_to_vector

import cliplab
from cliplab.errors import InputError
from cliplab.files import newest
from cliplab.train import loop
from cliplab.train.loop import Run
from cliplab.train.step import Recipe


def test_a_killed_run_resumes_to_the_same_weights(run, class_folder, tmp_path):
    flags = (
        "train-vit",
        f"--dataset={class_folder}",
        "--epochs=8",
        "--patience=8",
        "--batch_size=8",
    )
    assert run(*flags, f"--out={tmp_path / 'whole'}").status == 0
    out = tmp_path / "killed"
    with subprocess.Popen([sys.executable, "-m", "cliplab", *flags, f"--out={out}"]) as process:
        while not (out / "curves.png").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert "Pass --resume" in run(*flags, f"--out={out}").err
    assert "lr 0.0008" in run(*flags, f"--out={out}", "--resume", "--lr=0.1").err
    assert "epoch 8/8" in run(*flags, f"--out={out}", "--resume").err
    for name in ("best.safetensors", "last.safetensors"):
        whole = load_file(tmp_path / "whole" / name)
        torch.testing.assert_close(load_file(out / name), whole, atol=0, rtol=0)


@pytest.mark.parametrize("options", [{}, {"last_blocks": 1, "interpolate": 0.5}])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_resuming_within_an_epoch(tmp_path, monkeypatch, options, precision):
    recipe = dataclasses.replace(RECIPE, precision=precision)
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    history = Run(objective(**options), recipe, tmp_path / "whole").train()

    broken = Run(objective(**options), recipe, tmp_path / "broken")
    broken.optimizer.register_step_post_hook(lambda *_: broken.state.step == 4 and sys.exit())
    with pytest.raises(SystemExit):
        broken.train()
    resumed = Run(objective(**options), recipe, tmp_path / "broken")
    resumed.resume()
    assert resumed.state.step == 4
    assert resumed.train() == history
    found, whole = (load_file(tmp_path / name / "last.safetensors") for name in ("broken", "whole"))
    torch.testing.assert_close(found, whole, atol=0, rtol=0)


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(tmp_path):
    job = objective()
    run = Run(job, RECIPE, tmp_path)
    job.constrain = lambda: run.state.step == 4 and job.model.visual.proj.data.fill_(math.nan)
    with pytest.raises(InputError, match="stopped being finite"):
        run.train()
    assert cliplab.load(tmp_path / "last.safetensors")[0].visual.proj.isfinite().all()


def test_a_finished_run_keeps_only_what_was_trained(tmp_path):
    job = objective(last_blocks=1, interpolate=0.5)
    history = Run(job, RECIPE, tmp_path).train()
    trained = {name for name, p in job.model.named_parameters() if p.requires_grad}
    assert load_file(tmp_path / "last.safetensors").keys() == trained
    last = cliplab.load(tmp_path / "last.safetensors")[0]
    torch.testing.assert_close(last.state_dict(), job.model.state_dict(), atol=0, rtol=0)
    again = Run(objective(last_blocks=1, interpolate=0.5), RECIPE, tmp_path)
    again.resume()
    assert again.train() == history


def test_the_last_checkpoint_refuses_another_runs_frozen_weights(tmp_path):
    Run(objective(last_blocks=1), RECIPE, tmp_path).train()
    cliplab.save(tiny_clip(seed=1), tmp_path / "best.safetensors")
    with pytest.raises(InputError, match=r"needs its own run's best\.safetensors"):
        cliplab.load(tmp_path / "last.safetensors")


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_step_in_mixed_precision_follows_the_float32_gradient(tmp_path, precision):
    steps = []
    for each in ("float32", precision):
        job = objective()
        run = Run(job, Recipe(1, 11, lr=1, optimizer="sgd", precision=each), tmp_path)
        run.state.loss_scale.factor = 1024
        before = parameters_to_vector(job.model.parameters()).detach()
        run.take_steps([ROWS])
        steps.append(parameters_to_vector(job.model.parameters()).detach() - before)
    assert 0 < (steps[1] - steps[0]).norm() < 0.1 * steps[0].norm()


def test_an_overflow_in_float16_skips_the_step_and_halves_the_scale(tmp_path):
    job = objective()
    run = Run(job, dataclasses.replace(RECIPE, precision="float16"), tmp_path)
    run.state.loss_scale.factor = 2.0**40
    run.take_steps([ROWS])
    assert run.state.loss_scale.factor == 2.0**39
    torch.testing.assert_close(job.model.state_dict(), tiny_clip().state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_run_resumes_in_its_own_precision(tmp_path, monkeypatch, precision):
    Run(objective(), dataclasses.replace(RECIPE, precision=precision), tmp_path).save_last()
    monkeypatch.setattr(loop, "best_precision", lambda _: "bfloat16")
    run = Run(objective(), RECIPE, tmp_path)
    assert run.state.precision == "bfloat16"
    run.resume()
    assert run.state.precision == precision


def test_early_stopping(tmp_path):
    recipe = dataclasses.replace(RECIPE, epochs=20, lr=0, patience=2)
    assert len(Run(objective(), recipe, tmp_path).train()) == 3


@pytest.mark.parametrize("name", ["best.safetensors", "last.safetensors", "curves.png"])
def test_a_file_that_is_held_open_does_not_end_the_run(tmp_path, monkeypatch, name):
    history = Run(objective(), RECIPE, tmp_path / "free").train()
    held, replace = tmp_path / "held" / name, Path.replace

    def replace_as_windows_does(source, target):
        if target == held:
            raise PermissionError
        return replace(source, target)

    held.parent.mkdir()
    run = Run(objective(), RECIPE, held.parent)
    run.save_last()
    held.touch()
    if os.name != "nt":
        monkeypatch.setattr(Path, "replace", replace_as_windows_does)
    with held.open("rb"):
        assert run.train() == history
    assert len(list(held.parent.iterdir())) == 4
    for file in ("", "last.safetensors"):
        found, free = (cliplab.load(tmp_path / each / file)[0] for each in ("held", "free"))
        torch.testing.assert_close(found.state_dict(), free.state_dict(), atol=0, rtol=0)

    monkeypatch.undo()
    again = Run(objective(), RECIPE, held.parent)
    again.resume()
    assert again.train() == history
    assert newest(again.last) == again.last
