"""Training in several processes."""

import json
import os

import pytest
import torch
from conftest import python
from test_training import assert_equal_gradients, gradients, objective

from cliplab import ROOT, parallel

JOB = """
import sys, torch
from test_training import gradients, objective
from cliplab.train import processes
job = objective()
with processes.process_group(torch.device("cpu")):
    found = gradients(job, micro_batch=4)
    processes.average_gradients(list(job.model.parameters()))
if processes.is_leader():
    torch.save(found, sys.argv[1])
"""
LAUNCHERS = [("-m", "cliplab.parallel", "2")]
if os.name != "nt":  # PyTorch's builds for Windows cannot start torchrun
    LAUNCHERS += [("-m", "torch.distributed.run", "--nproc_per_node=2", "-m", "cliplab")]


def test_two_processes_give_the_whole_gradient(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    assert parallel.run_in_processes(2, ["-c", JOB, str(tmp_path / "found.pt")]) == 0
    assert_equal_gradients(gradients(objective()), torch.load(tmp_path / "found.pt"))


@pytest.mark.parametrize("launcher", LAUNCHERS, ids=lambda words: words[1])
def test_only_the_leader_reports(class_folder, tmp_path, launcher):
    flags = (f"--dataset={class_folder}", f"--out={tmp_path / 'run'}", "--epochs=2", "--json")
    ran = python(*launcher, "train", "--from_scratch", *flags)
    assert ran.status == 0, ran.err
    assert len(json.loads(ran.out)["history"]) == ran.err.count("validation loss") == 2


def test_one_failure_stops_the_other_processes():
    code = "import os, sys, time; sys.exit(3) if os.environ['RANK'] == '1' else time.sleep(900)"
    assert parallel.run_in_processes(2, ["-c", code]) == 3
