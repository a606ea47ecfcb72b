"""Heatmaps, the gap, and what excites a unit."""

import argparse
import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from conftest import noise
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import jensenshannon
from scipy.stats import wasserstein_distance

import cliplab
from cliplab.commands.flags import ranges
from cliplab.commands.pictures import picture_path, save_picture
from cliplab.data.images import read_image
from cliplab.data.preprocess import Preprocess
from cliplab.evaluate import gap
from cliplab.explain import heatmap
from cliplab.explain.feature import feature_picture
from cliplab.explain.gates import trace_gates
from cliplab.explain.heatmap import Watcher
from cliplab.explain.overlay import spread_over
from cliplab.explain.words import find_words
from cliplab.generate.export import for_transformers
from cliplab.towers.registers import widen


def test_attention_and_its_gradient_equal_transformers(tiny):
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 1, "image_size": 32, "patch_size": 8, "projection_dim": 24}
    config = transformers.CLIPVisionConfig(**sizes, attn_implementation="eager")
    peer = transformers.CLIPVisionModelWithProjection(config).eval()
    weights = {key: value for key, value in tiny.state_dict().items() if key.startswith("visual")}
    peer.load_state_dict(for_transformers(weights))
    images, texts = torch.randn(2, 3, 32, 32), torch.randn(2, 24)
    result = peer(images, output_attentions=True)
    last = result.attentions[-1]
    (slope,) = torch.autograd.grad(F.cosine_similarity(result.image_embeds, texts).sum(), last)
    expected = (last**heatmap.TEMPER * slope).relu()[:, 0, 0, 1:]

    watcher = Watcher(tiny).look(images)
    assert torch.allclose(watcher.heatmaps("gradient", texts).flatten(1), expected, 0, 1e-6)
    plain = watcher.heatmaps("attention").flatten(1)
    assert torch.allclose(plain, last[:, 0, 0, 1:], atol=1e-6)
    norms = result.last_hidden_state[:, 1:].norm(dim=2)
    assert torch.allclose(watcher.heatmaps("norm").flatten(1), norms, atol=1e-4)


def test_the_real_model_finds_each_half(real, photos):
    picture = Image.new("RGB", (448, 224))
    for half, photo in enumerate(photos[1:3]):
        picture.paste(read_image(photo).resize((224, 224)), (224 * half, 0))
    watcher = Watcher(real)
    goals = cliplab.Encoder(real).texts(["a cat", "a cup of coffee"])
    heat = watcher.look(watcher.pixels(picture).expand(2, -1, -1, -1)).heatmaps("gradient", goals)
    assert [spread_over(each, (224, 224)).argmax() % 224 // 112 for each in heat] == [0, 1]


def test_heatmaps_of_a_folder(run, tmp_path, tiny_file, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in/deep").mkdir(parents=True)
    for name in ("a.jpg", "a.png", "deep/a.jpg"):
        noise(0, (90, 30)).save(tmp_path / "in" / name)
    (tmp_path / "in/notes.txt").write_text("no image")
    common = ("explain", "heatmap", f"--model={tiny_file}", "--text=$a^ <cat>")
    methods = [f"--method={method}" for method in heatmap.METHODS]
    ran = run(*common, "--image_path=in", "--out=maps", *methods, "--json")
    assert "notes.txt" in ran.err
    assert [np.shape(row["maps"][3]["heat"]) for row in json.loads(ran.out)] == [(4, 4)] * 3
    assert len(list(tmp_path.glob("maps/**/*.jpg"))) == 3

    for _ in range(2):
        assert run(*common, "--image_path=in/a.png", "--patches").status == 0
    assert Image.open("heatmap.png").size == Image.open("heatmap-2.png").size == (640, 213)
    assert "exists already" in run(*common, "--image_path=in/a.png", "--out=in/a.png").err


@given(st.integers(0, 2**32 - 1))
def test_distances_equal_scipy(seed):
    dice = np.random.default_rng(seed)
    a, b = (dice.normal(dice.uniform(-1, 1), 0.2, n).clip(-1, 1) for n in (300, 170))
    histograms = [np.histogram(x, gap.BINS)[0] for x in (a, b)]
    assert gap.jensen_shannon(a, b) == pytest.approx(jensenshannon(*histograms, base=2), abs=1e-6)
    assert gap.wasserstein(a, b) == pytest.approx(wasserstein_distance(a, b), abs=1e-4)


def test_the_gap_on_known_features():
    images, texts = torch.tensor([[3.0, 0], [0, 2]]), torch.tensor([[-1.0, 0], [0, -5], [0, -1]])
    cosines = gap.similarities(images, texts, torch.tensor([0, 0, 1]))
    result = gap.measure_gap(images, texts, cosines)
    assert result.gap == pytest.approx(np.hypot(1 / 2 + 1 / 3, 1 / 2 + 2 / 3))
    means = [result.matching.mean, result.image_text.mean, result.text_text.mean]
    assert means == pytest.approx([-2 / 3, -1 / 2, 1 / 3])


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 9)), min_size=1))
def test_ranges(spans):
    typed = ", ".join(f"{low} - {low + more}" if more else str(low) for low, more in spans)
    numbers = [n for low, more in spans for n in range(low, low + more + 1)]
    assert ranges(typed) == list(dict.fromkeys(numbers))


@pytest.mark.parametrize("typed", ["", "a", "3-", "-3", "5-2", "1-2-3", "0-99999999999", "²"])
def test_bad_ranges(typed):
    with pytest.raises(argparse.ArgumentTypeError):
        ranges(typed)


def test_a_features_picture_excites_its_own_unit(tiny):
    units = (3, 50, 200)
    pictures = [Preprocess(32)(feature_picture(tiny, 1, unit, steps=30)) for unit in units]
    seen = []
    tiny.visual.transformer.resblocks[1].mlp.c_fc.register_forward_hook(
        lambda _, __, x: seen.append(x[1:, :, units].mean(0))
    )
    tiny.encode_image(torch.stack(pictures))
    assert seen[0].argmax(dim=0).tolist() == [0, 1, 2]
    assert all(p.requires_grad and p.grad is None for p in tiny.parameters())


def test_found_words_have_the_cosine_that_they_claim(real, photos):
    encoder = cliplab.Encoder(real)
    image = encoder.images([photos[1]])[0]
    phrases = find_words(real, image, steps=30)
    cosines = torch.cosine_similarity(encoder.texts([p.text for p in phrases]), image)
    assert cosines[0].item() == pytest.approx(phrases[0].cosine, abs=1e-4)
    assert cosines[0] > 0.28


def test_new_gates_are_nearly_open(tiny):
    widen(tiny.visual, torch.randn(2, 64), torch.randn(2, 64))
    trace = trace_gates(tiny, torch.randn(5, 3, 32, 32).split(2))
    assert trace["gate"] == pytest.approx([1 / (1 + np.exp(-4))] * 3)
    assert len(trace["cosine"]) == len(trace["class_norm"]) == 2


@pytest.mark.parametrize(
    "words",
    [
        "gap --pairs=pairs.csv",
        "map --pairs=pairs.csv",
        "map --pairs=pairs.csv --method=pca --num_samples=2",
        "feature --layers=0-1 --features=3,255 --steps=2",
        "gates --image_path=0.png",
        "heatmap --image_path=0.png --text=red",
    ],
)
def test_each_command_draws_with_a_widened_model(run, words, tables, tiny, monkeypatch):
    monkeypatch.chdir(tables)
    widen(tiny.visual, torch.randn(2, 64), torch.randn(2, 64))
    cliplab.save(tiny, "wide.safetensors")
    ran = run("explain", *words.split(), "--model=wide.safetensors", "--out=pictures/it.jpg")
    assert ran.status == 0, ran.err
    assert np.asarray(Image.open("pictures/it.jpg")).std() > 5
    shutil.rmtree("pictures")


def test_refusals(run, tiny_file, photos, tmp_path):
    model, out = f"--model={tiny_file}", f"--out={tmp_path}"
    assert "0 to 1" in run("explain", "feature", "--layers=2", "--features=0", model, out).err
    assert "0 to 255" in run("explain", "feature", "--layers=1", "--features=256", model, out).err
    assert "no registers" in run("explain", "gates", f"--image_path={photos[0]}", model, out).err
    assert "--text" in run("explain", "heatmap", f"--image_path={photos[0]}", model, out).err


def test_a_picture_that_appears_meanwhile_is_kept(tmp_path):
    path = picture_path(tmp_path, "generated")
    path.write_text("another run's")
    assert save_picture(noise(0), path) == tmp_path / "generated-2.png"
    assert path.read_text() == "another run's"


def test_an_unreadable_image_is_left_out_with_its_captions(run, tables, tiny_file):
    (tables / "3.png").write_bytes(b"")
    common = (f"--pairs={tables / 'pairs.csv'}", f"--model={tiny_file}", "--json")
    for command in (["explain", "gap"], ["retrieve"]):
        ran = run(*command, *common)
        assert (json.loads(ran.out)["captions"], "3.png" in ran.err) == (23, True)
