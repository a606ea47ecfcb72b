import dataclasses
import json
import math
import subprocess
import sys
import time
from pathlib import Path

import open_clip
import pytest
import torch
import torch.nn.functional as F
from conftest import COLOURS, noise, python, tiny_clip, with_gelu
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.nn.utils import parameters_to_vector

import cliplab
from cliplab import labs, tokenizer
from cliplab.data.datasets import load_dataset
from cliplab.data.preprocess import Preprocess
from cliplab.data.prompts import PAPER_TEMPLATES
from cliplab.errors import InputError
from cliplab.train import captioned, loop, processes
from cliplab.train.classifier import Classifier, Design, load_classifier
from cliplab.train.contrastive import Contrastive, small_clip
from cliplab.train.loop import Run
from cliplab.train.pretrained import from_clip
from cliplab.train.step import Recipe, learning_rate
from cliplab.train.supervised import PRESETS, Supervised

ROWS = torch.arange(11)
RECIPE = Recipe(epochs=3, batch_size=4, lr=1e-3, patience=9)


def objective(model=None, **options):
    """Twelve images, each with a caption of its own."""
    model = model or tiny_clip()
    captions = [f"{'very ' * (i % 4)}thing {i}" for i in range(12)]
    data = captioned.prepare(
        [noise(i) for i in range(12)], captions, [[i] for i in range(12)], model
    )
    return Contrastive(model, data, **options)


def gradients(job, micro_batch=None, training=True):
    torch.manual_seed(0)
    job.model.zero_grad()
    job.loss(ROWS, training, micro_batch)[0].backward()
    return {name: p.grad for name, p in job.model.named_parameters() if p.grad is not None}


def assert_equal_gradients(found, expected):
    """A gradient that is missing on either side is a difference too."""
    assert expected
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


def test_loss_and_gradients_equal_open_clips():
    job = objective()
    vision = {"layers": 2, "width": 64, "patch_size": 8, "image_size": 32}
    theirs = open_clip.CLIP(24, vision, {"width": 64, "heads": 1, "layers": 2}, quick_gelu=True)
    theirs.load_state_dict(job.model.state_dict())
    batch = Preprocess(32).normalize(job.data.pixels[:11]), tokenizer.pad(job.data.texts[:11])
    loss = open_clip.ClipLoss()(*theirs(*batch))
    loss.backward()
    torch.testing.assert_close(job.loss(ROWS, False, None)[0], loss)
    found = gradients(job, training=False)
    assert len(found) == len(list(theirs.parameters()))
    assert_equal_gradients(found, {name: p.grad for name, p in theirs.named_parameters()})


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 6))
def test_the_loss_is_the_mean_surprise_at_the_matches(seed, images, texts):
    torch.manual_seed(seed)
    logits, positive = torch.randn(images, texts), torch.rand(images, texts) < 0.4
    positive[0], positive[:, 0] = True, True
    rows = [-z.log_softmax(0)[p].mean() for z, p in zip(logits, positive, strict=True)]
    columns = [-z.log_softmax(0)[p].mean() for z, p in zip(logits.T, positive.T, strict=True)]
    expected = (sum(rows) / images + sum(columns) / texts) / 2
    torch.testing.assert_close(labs.lab4.contrastive_loss(logits, positive), expected)


def test_repeats_are_positives(tiny):
    images, captions = [noise(0), noise(1), noise(0), noise(2)], ["a", "B", "c", "b "]
    data = captioned.prepare(images, captions, [[0], [1], [2], [3]], tiny)
    assert data.texts_of == {0: [0, 2], 1: [1], 3: [1]}
    texts, positive = data.batch([0, 1, 3])
    assert positive[:, texts.argsort()].int().tolist() == [[1, 0, 1], [0, 1, 0], [0, 1, 0]]


@pytest.mark.parametrize("last_blocks", [None, 1])
@pytest.mark.parametrize("micro_batch", [1, 4])
def test_micro_batches_give_the_whole_gradient(micro_batch, last_blocks):
    job = objective(last_blocks=last_blocks)
    whole = gradients(job)
    assert_equal_gradients(gradients(job, micro_batch), whole)


def test_micro_batches_replay_their_dropout_where_torch_cannot(monkeypatch):
    """On MPS, torch's checkpointing does not restore the random state. Here it cannot either."""
    monkeypatch.setattr(torch, "set_rng_state", lambda _: None)
    weights = torch.ones(50, requires_grad=True)
    outputs = processes.forward_in_parts(
        lambda rows: F.dropout(weights.expand(len(rows), -1)), ROWS, 4
    )
    outputs.sum().backward()
    assert torch.equal(weights.grad, outputs.sum(dim=0))
    assert not torch.equal(outputs[:4], outputs[4:8])


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(InputError, match="--nproc_per_node=1"):
        processes.own_device(torch.device("cuda"))


def test_stored_frozen_blocks_give_the_same_gradient():
    found = gradients(objective(last_blocks=1), training=False)
    trained = (
        "resblocks.1",
        "ln_post",
        "visual.proj",
        "ln_final",
        "text_projection",
        "logit_scale",
    )
    whole = gradients(objective(), training=False)
    assert_equal_gradients(found, {k: v for k, v in whole.items() if any(x in k for x in trained)})


def test_a_subclass_of_linear_keeps_its_own_parameters_in_training():
    class Shifted(torch.nn.Linear):
        def __init__(self):
            super().__init__(64, 256)
            self.shift = torch.nn.Parameter(torch.zeros(256))

        def forward(self, x):
            return super().forward(x) + self.shift

    model = tiny_clip()
    model.visual.transformer.resblocks[0].mlp.c_fc = Shifted()
    found = gradients(objective(model))
    name = "visual.transformer.resblocks.0.mlp.c_fc"
    torch.testing.assert_close(found[f"{name}.shift"], found[f"{name}.bias"])


def test_frozen_blocks_run_only_before_training():
    job = objective(last_blocks=1)
    expected = gradients(job)
    for tower in (job.model.visual, job.model):
        tower.transformer.resblocks[0].ln_1.weight.data.fill_(math.nan)
    assert_equal_gradients(gradients(job), expected)


TWO_PROCESSES = """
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
TORCHRUN = ("-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1")


def test_two_processes_give_the_whole_gradient(tmp_path):
    (tmp_path / "job.py").write_text(TWO_PROCESSES)
    tests = str(cliplab.ROOT / "tests")
    ran = python(*TORCHRUN, tmp_path / "job.py", tmp_path / "found.pt", PYTHONPATH=tests)
    assert ran.status == 0, ran.err
    assert_equal_gradients(gradients(objective()), torch.load(tmp_path / "found.pt"))


def test_the_command_under_torchrun(class_folder, tmp_path):
    flags = (f"--dataset={class_folder}", f"--out={tmp_path / 'run'}", "--epochs=2", "--json")
    ran = python(*TORCHRUN, "-m", "cliplab", "train", "--from_scratch", *flags)
    assert len(json.loads(ran.out)["history"]) == ran.err.count("validation loss") == 2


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
        run.take_step(ROWS)
        steps.append(parameters_to_vector(job.model.parameters()).detach() - before)
    assert 0 < (steps[1] - steps[0]).norm() < 0.1 * steps[0].norm()


def test_an_overflow_in_float16_skips_the_step_and_halves_the_scale(tmp_path):
    job = objective()
    run = Run(job, dataclasses.replace(RECIPE, precision="float16"), tmp_path)
    run.state.loss_scale.factor = 2.0**40
    run.take_step(ROWS)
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


def test_the_temperature_starts_at_7_hundredths_and_is_clamped():
    job = objective(small_clip())
    assert 1 / job.model.logit_scale.exp().item() == pytest.approx(0.07)
    job.model.logit_scale.data.fill_(9)
    job.constrain()
    assert job.model.logit_scale.exp().item() == pytest.approx(100)


def test_interpolation():
    job = objective(interpolate=0.25)
    job.model.text_projection.data += 1
    change = job.finished_weights()["text_projection"] - tiny_clip().text_projection
    torch.testing.assert_close(change, torch.full_like(change, 0.75))


def test_schedules():
    classic = [learning_rate(PRESETS["classic"].recipe, step, 10) for step in (0, 49, 50)]
    assert classic == [3e-4, 3e-4, 1.5e-4]
    rates = [learning_rate(RECIPE, step, 100) for step in range(300)]
    assert (rates.index(max(rates)), min(rates) > 0, rates[-1] < 1e-6) == (29, True, True)


@torch.no_grad()
def test_a_saved_clip_is_the_same_model(tmp_path):
    model = with_gelu(small_clip())
    cliplab.save(model, tmp_path / "clip.safetensors")
    batch = torch.randn(2, 3, 32, 32), cliplab.tokenize(["a b", "c"])
    torch.testing.assert_close(
        cliplab.load(tmp_path / "clip.safetensors")[0](*batch), model(*batch)
    )


def test_a_saved_classifier_keeps_its_preprocessing(class_folder, tmp_path):
    dataset = load_dataset(str(class_folder))
    design = Design(16, 4, 32, 1, 8, "gelu", dropout=0.1, mean=[0.5] * 3, std=[0.5] * 3)
    classifier = Classifier(design, dataset.classes)
    Run(
        Supervised(classifier, dataset), dataclasses.replace(RECIPE, epochs=1), tmp_path / "r"
    ).train()
    found = load_classifier(tmp_path / "r").predictions(dataset).logits
    torch.testing.assert_close(found, classifier.predictions(dataset).logits)
    with pytest.raises(InputError, match="vit-1 format"):
        cliplab.load(tmp_path / "r")


@torch.no_grad()
def test_transfer_starts_as_zero_shot(tiny):
    names, images = F.normalize(torch.randn(5, 24)), torch.randn(9, 3, 32, 32)
    classifier = from_clip(tiny, list("abcde"), names)
    assert classifier.vit(images).argmax(1).equal((tiny.encode_image(images) @ names.T).argmax(1))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with three classes of colours, their pairs.csv, and a CLIP trained on them."""
    folder = tmp_path_factory.mktemp("colours")
    rows = ["image,caption"]
    for i in range(45):
        name = list(COLOURS)[i % 3]
        place = folder / "classes" / ("train" if i < 36 else "test") / name
        place.mkdir(parents=True, exist_ok=True)
        noise(i, colour=COLOURS[name]).save(place / f"{i}.png")
        rows += [f"classes/test/{name}/{i}.png,a photo of a {name}."] * (i >= 42)
    (folder / "pairs.csv").write_text("\n".join(rows))
    model = small_clip()
    train = load_dataset(str(folder / "classes"), "train")
    data = captioned.from_classes(train, PAPER_TEMPLATES, model)
    Run(Contrastive(model, data), Recipe(10, 6, lr=5e-4, patience=10), folder / "clip").train()
    return folder


@pytest.fixture
def on_trained(run, trained, monkeypatch):
    monkeypatch.chdir(trained)
    return lambda line, *more: json.loads(run(*line.split(), *more, "--json").out)


def test_training_from_scratch_learns_the_classes(on_trained, tmp_path):
    line = "train --from_scratch --dataset=classes --batch_size=6 --epochs=10"
    assert on_trained(line, f"--out={tmp_path}")["top1"] == 100


def test_a_trained_clip_classifies(on_trained):
    line = "classify --model=clip --image_path=classes/test --labels=red,green,blue"
    rows = on_trained(line, "--prompt_template=a photo of a {}.")
    assert len(rows) == 9
    assert all(row["predictions"][0]["label"] == Path(row["image"]).parent.name for row in rows)


@pytest.mark.parametrize("command", ["eval", "probe"])
def test_a_trained_clip_is_evaluated(on_trained, command):
    figures = on_trained(f"{command} --model=clip --dataset=classes")
    assert (figures["n"], figures["top1"]) == (9, 100)


def test_a_trained_clip_retrieves(on_trained):
    figures = on_trained("retrieve --model=clip --pairs=pairs.csv")
    assert figures["text_to_image"]["r1"] == figures["image_to_text"]["r1"] == 100


def test_a_trained_clip_searches(on_trained):
    matches = on_trained("search classes/test a photo of a blue. --model=clip --top_k=3")
    assert [Path(match["image"]).parent.name for match in matches] == ["blue"] * 3


def test_a_fine_tune_starts_from_the_trained_clip(on_trained, tmp_path):
    line = "train --model=clip --dataset=classes --test_pairs=pairs.csv --last_blocks=1"
    before = on_trained(line, f"--out={tmp_path}")["before"]
    assert (before["top1"], before["text_to_image"]["r1"]) == (100, 100)


def test_two_supervised_vits_are_compared(on_trained, tmp_path):
    transfer, classic = tmp_path / "transfer", tmp_path / "classic"
    line = "train-vit --dataset=classes --epochs=1"
    alone = {
        str(transfer): on_trained(line, "--init=clip", f"--out={transfer}")["top1"],
        str(classic): on_trained(line, "--preset=classic", "--num_train=6", f"--out={classic}")[
            "top1"
        ],
    }
    checkpoints = [f"--checkpoint={path}" for path in alone]
    both = on_trained("train-vit --dataset=classes", *checkpoints, f"--out={tmp_path / 'both'}")
    assert alone[str(transfer)] == 100
    assert {name: figures["top1"] for name, figures in both["checkpoints"].items()} == alone
    assert (tmp_path / "both/report.html").read_text(encoding="utf-8").count("Errors:") == 2
