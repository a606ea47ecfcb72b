"""The objectives: their losses and gradients, and what they save."""

import dataclasses
import math

import open_clip
import peft
import pytest
import torch
import torch.nn.functional as F
from conftest import noise, tiny_clip, with_gelu
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils import parameters_to_vector

import cliplab
from cliplab import labs, tokenizer
from cliplab.data.datasets import load_dataset
from cliplab.data.preprocess import Preprocess
from cliplab.errors import InputError
from cliplab.train import captioned, lora, processes
from cliplab.train.classifier import Classifier, Design, load_classifier
from cliplab.train.contrastive import Contrastive, small_clip
from cliplab.train.loop import Run
from cliplab.train.pretrained import from_clip
from cliplab.train.step import Recipe, rate_at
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


def test_infonce_and_the_sigmoid_loss_equal_open_clips():
    images, texts = F.normalize(torch.randn(2, 5, 8), dim=2)
    scale, bias = torch.tensor(10.0), torch.tensor(-4.0)
    logits = scale * images @ texts.T
    theirs = open_clip.ClipLoss()(images, texts, scale)
    torch.testing.assert_close(labs.lab4.infonce(logits), theirs)
    theirs = open_clip.loss.SigLipLoss()(images, texts, scale, bias)
    torch.testing.assert_close(labs.lab4.sigmoid_loss(logits, bias), theirs)


@given(st.floats(0.01, 10))
def test_clipping_equals_pytorchs(max_norm):
    ours, theirs = (torch.nn.Linear(3, 2) for _ in range(2))
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        a.grad, b.grad = (torch.linspace(-1, 2, a.numel()).view_as(a) for _ in range(2))
    norm = labs.lab4.clip_gradients(list(ours.parameters()), max_norm)
    assert norm == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm))
    torch.testing.assert_close(ours.weight.grad, theirs.weight.grad)


def test_lora_equals_pefts():
    ours = labs.lab4.LoRALinear(torch.nn.Linear(6, 4), rank=2, alpha=3)
    torch.nn.init.normal_(ours.up)
    config = peft.LoraConfig(r=2, lora_alpha=3, target_modules=["0"])
    theirs = peft.inject_adapter_in_model(config, torch.nn.Sequential(ours.linear))[0]
    theirs.lora_A.default.weight, theirs.lora_B.default.weight = ours.down, ours.up
    x = torch.randn(5, 6)
    torch.testing.assert_close(ours(x), theirs(x))
    merged = ours.merged_weight()
    theirs.merge()
    torch.testing.assert_close(merged, theirs.weight)


def test_a_merged_lora_equals_the_unmerged_one_and_leaves_the_original(tiny):
    model, batch = lora.with_lora(tiny, 2, 1), (torch.randn(2, 3, 32, 32), cliplab.tokenize("a"))
    for parameter in lora.train_only_lora(model):
        torch.nn.init.normal_(parameter)
    torch.testing.assert_close(lora.merged(model)(*batch), model(*batch))
    assert not torch.allclose(model(*batch)[0], tiny(*batch)[0])
    torch.testing.assert_close(tiny.state_dict(), tiny_clip().state_dict(), atol=0, rtol=0)


def test_repeats_are_positives(tiny):
    images, captions = [noise(0), noise(1), noise(0), noise(2)], ["a", "B", "c", "b "]
    data = captioned.prepare(images, captions, [[0], [1], [2], [3]], tiny)
    assert data.texts_of == {0: [0, 2], 1: [1], 3: [1]}
    texts, positive = data.batch([0, 1, 3])
    assert positive[:, texts.argsort()].int().tolist() == [[1, 0, 1], [0, 1, 0], [0, 1, 0]]


def test_micro_batches_give_the_whole_gradient_in_bfloat16():
    found, whole = {}, {}
    for grads, micro_batch in ((found, 4), (whole, None)):
        job = objective()
        with torch.autocast("cpu", torch.bfloat16):
            loss, _ = job.loss(ROWS, False, micro_batch)
        loss.backward()
        grads.update({name: p.grad for name, p in job.model.named_parameters()})
    found, whole = (parameters_to_vector(each.values()) for each in (found, whole))
    assert (found - whole).norm() < 0.05 * whole.norm()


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
    classic = [rate_at(PRESETS["classic"].recipe, 10, step) for step in (0, 49, 50)]
    assert classic == [3e-4, 3e-4, 1.5e-4]
    rates = [rate_at(RECIPE, 100, step) for step in range(300)]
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
