"""Heatmaps, the gap, and what excites a unit."""

import argparse
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from conftest import noise, python
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial.distance import jensenshannon
from scipy.stats import wasserstein_distance

import cliplab
from cliplab import defaults
from cliplab.commands.flags import ranges
from cliplab.commands.pictures import picture_path, save_picture
from cliplab.data.images import read_image
from cliplab.data.preprocess import Preprocess
from cliplab.evaluate import gap
from cliplab.evaluate.sheet import CAPTION_HEIGHT, MARGIN, thumbnail
from cliplab.explain import heatmap
from cliplab.explain.feature import feature_picture
from cliplab.explain.gates import trace_gates
from cliplab.explain.heatmap import Watcher
from cliplab.explain.overlay import spread_over
from cliplab.explain.words import find_words
from cliplab.towers.convert import with_registers
from cliplab.towers.transformers_layout import for_transformers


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
    expected = (last**heatmap.ATTENTION_POWER * slope).relu()[:, 0, 0, 1:]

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
    methods = [f"--method={method}" for method in defaults.HEATMAP_METHODS]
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
    generator = np.random.default_rng(seed)
    a, b = (generator.normal(generator.uniform(-1, 1), 0.2, n).clip(-1, 1) for n in (300, 170))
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
    tiny = with_registers(tiny, torch.randn(2, 64), torch.randn(2, 64))
    trace = trace_gates(tiny, torch.randn(5, 3, 32, 32).split(2))
    assert trace["gate"] == pytest.approx([1 / (1 + np.exp(-4))] * 3)
    assert len(trace["cosine"]) == len(trace["class_norm"]) == 2


@pytest.fixture
def drawn(run, tables, tiny, monkeypatch):
    """Runs `cliplab explain` on a model with registers. Gives its JSON and what it saved."""
    monkeypatch.chdir(tables)
    model = with_registers(tiny, torch.randn(2, 64), torch.randn(2, 64))
    cliplab.save(model, "wide.safetensors")
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *given: (figures.append(given[0]), save(*given)))

    def call(words):
        ran = run("explain", *words.split(), "--model=wide.safetensors", "--out=it.png", "--json")
        assert ran.status == 0, ran.err
        pixels = np.asarray(Image.open("it.png"))
        axes = figures[0].axes if figures else None
        return SimpleNamespace(json=json.loads(ran.out), pixels=pixels, axes=axes, model=model)

    return call


def test_the_gap_chart_shows_the_measured_cosines(drawn):
    result = drawn("gap --pairs=pairs.csv")
    (axes,) = result.axes
    assert axes.get_title() == f"Modality gap {result.json['gap']:.3f}"
    for stairs, name in zip(axes.patches, ("matching", "image_text", "text_text"), strict=True):
        density, edges, _ = stairs.get_data()
        mean = np.average((edges[:-1] + edges[1:]) / 2, weights=density)
        assert mean == pytest.approx(result.json[name]["mean"], abs=0.01)


@pytest.mark.parametrize(("flags", "count"), [("", 24), ("--method=pca --num_samples=2", 2)])
def test_the_map_joins_each_image_to_its_caption(drawn, flags, count):
    lines, images, captions = drawn(f"map --pairs=pairs.csv {flags}").axes[0].collections
    ends = np.array(lines.get_segments())  # [lines, 2 ends, 2 coordinates]
    assert ends.shape == (count, 2, 2)
    assert np.allclose(ends[:, 0], images.get_offsets())
    assert np.allclose(ends[:, 1], captions.get_offsets())


def test_the_gate_chart_shows_the_traced_numbers(drawn):
    result = drawn("gates --image_path=0.png")
    curves = [list(line.get_ydata()) for axes in result.axes for line in axes.lines]
    names = ("class_norm", "register_norm", "largest_patch_norm", "cosine", "gate")
    assert curves == [result.json[name] for name in names]


def test_a_sheet_has_a_row_for_each_unit_and_a_column_for_each_layer(drawn):
    result = drawn("feature --layers=0-1 --features=3,255 --steps=2")
    expected = thumbnail(feature_picture(result.model, layer=0, feature=255, steps=2), 224)
    top = 2 * MARGIN + 224 + CAPTION_HEIGHT
    assert np.array_equal(result.pixels[top : top + 224, MARGIN : MARGIN + 224], expected)


def test_a_heatmap_is_reddest_on_its_hottest_patch(drawn):
    result = drawn("heatmap --image_path=0.png --text=red --patches")
    heat = np.array(result.json[0]["maps"][0]["heat"])
    red = result.pixels[:, :, 0].reshape(4, 120, 4, 160).mean(axis=(1, 3))
    assert heat.shape == (4, 4)  # the registers are not among the patches
    assert red.flat[heat.argmax()] > red.flat[heat.argmin()] + 100


def test_the_gap_in_json_needs_no_matplotlib(tables, tiny_file):
    code = "import sys; from cliplab.commands.cli import main; main(); print(list(sys.modules))"
    flags = (f"--pairs={tables / 'pairs.csv'}", f"--model={tiny_file}", "--json")
    output = python("-c", code, "explain", "gap", *flags).out
    assert '"wasserstein"' in output and "'matplotlib'" not in output


def test_a_map_needs_two_readable_images(run, tables, tiny_file):
    (tables / "1.png").write_bytes(b"")
    (tables / "two.csv").write_text("image,caption\n0.png,red\n1.png,green")
    flags = (f"--pairs={tables / 'two.csv'}", f"--model={tiny_file}", f"--out={tables}")
    assert "two readable images" in run("explain", "map", *flags).err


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
