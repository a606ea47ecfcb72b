"""Registers, gates, the geometric parametrisation and long texts."""

import json

import numpy as np
import pytest
import torch
from conftest import noise, tiny_clip
from safetensors.torch import load_file, save_file

import cliplab
from cliplab import labs
from cliplab.model import CLIP
from cliplab.towers.convert import with_long_text, with_registers
from cliplab.towers.geometric import fold_geometric, with_geometric_mlps
from cliplab.towers.long_text import stretched
from cliplab.towers.registers import high_norm_patches
from cliplab.train import loop

IMAGES = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def published_layout(gates):
    """Random weights under the published names, and the plain model that they extend."""
    plain = tiny_clip()
    weights = plain.state_dict()
    rows = weights["visual.positional_embedding"]
    weights["visual.positional_embedding"] = torch.cat([rows[:1], torch.randn(4, 64), rows[1:]])
    weights["visual.register_tokens"] = torch.randn(4, 64)
    names = [f"transformer.intermediate_fusion_mlps.{i}" for i in range(gates)]
    for name in (*names, "fusion_mlp"):
        shapes = {"0.weight": (64, 128), "0.bias": (64,), "2.weight": (1, 64), "2.bias": (1,)}
        weights |= {f"visual.{name}.{key}": torch.randn(s) / 8 for key, s in shapes.items()}
    return plain, weights


def published_forward(plain, weights, gates):
    """The layout's description, step by step."""

    def blend(name, x):
        w = {key: weights[f"visual.{name}.{key}"] for key in ("0.weight", "0.bias", "2.weight")}
        mean = x[1:5].mean(0)
        hidden = (torch.cat([x[0], mean], 1) @ w["0.weight"].T + w["0.bias"]).relu()
        g = (hidden @ w["2.weight"].T + weights[f"visual.{name}.2.bias"]).sigmoid()
        return g * x[0] + (1 - g) * mean

    vit = plain.visual
    first = torch.cat([vit.class_embedding[None], weights["visual.register_tokens"]])
    x = torch.cat([first[:, None].expand(-1, 3, -1), vit.conv1(IMAGES).flatten(2).permute(2, 0, 1)])
    x = vit.ln_pre(x + weights["visual.positional_embedding"][:, None])
    for i, block in enumerate(vit.transformer.resblocks, start=gates - 2):
        x = block(x)
        if i >= 0:
            x[0] = blend(f"transformer.intermediate_fusion_mlps.{i}", x)
    return blend("fusion_mlp", vit.ln_post(x)) @ vit.proj


@pytest.mark.parametrize("gates", [1, 2])
@torch.no_grad()
def test_the_published_layout_opens_and_switches_off(tmp_path, gates):
    plain, weights = published_layout(gates)
    save_file(weights, tmp_path / "theirs.safetensors")
    model = cliplab.load(tmp_path / "theirs.safetensors", activation="quick_gelu")[0]
    expected = published_forward(plain, weights, gates)
    assert torch.allclose(model.encode_image(IMAGES), expected, atol=1e-5)

    cliplab.save(model, tmp_path / "ours.safetensors")
    assert load_file(tmp_path / "ours.safetensors").keys() == weights.keys()
    off = cliplab.load(tmp_path / "ours.safetensors", additions=False)[0]
    assert torch.equal(off.encode_image(IMAGES), plain.encode_image(IMAGES))
    assert off.state_dict().keys() == plain.state_dict().keys()


@pytest.mark.parametrize("fast", [False, True])
def test_a_widened_model_in_the_encoder(tmp_path, fast):
    save_file(published_layout(2)[1], tmp_path / "theirs.safetensors")
    model, preprocess = cliplab.load(tmp_path / "theirs.safetensors", activation="quick_gelu")
    pictures = [noise(i) for i in range(50)]
    expected = model.encode_image(torch.stack([preprocess(picture) for picture in pictures]))
    found = cliplab.Encoder(model, fast).images(pictures)
    assert torch.cosine_similarity(found, expected).min() > (0.99 if fast else 0.999999)


def test_the_size_of_a_widened_vit_l_14():
    with torch.device("meta"):
        model = CLIP(768, 224, 24, 1024, 14, 77, 49408, 768, 12, 12)
        assert sum(p.numel() for p in model.parameters()) == 427_616_513
        model = with_registers(model, torch.empty(4, 1024), torch.empty(4, 1024))
    assert sum(p.numel() for p in model.parameters()) == 452_815_117


def test_registers_start_from_the_largest_patches(tiny):
    def enlarge(_block, _inputs, x):
        x[[6, 7, 8], [0, 1, 2]] *= 100
        x[10] *= 50

    tiny.visual.transformer.resblocks[0].register_forward_hook(enlarge)
    tokens, positions = high_norm_patches(tiny.visual, IMAGES, 2)
    patches = tiny.visual.conv1(IMAGES).flatten(2)
    expected = torch.stack([patches[[0, 1, 2], :, [5, 6, 7]].mean(0), patches[:, :, 9].mean(0)])
    assert torch.allclose(tokens, expected, atol=1e-6)
    rows = tiny.visual.positional_embedding
    assert torch.allclose(positions, torch.stack([rows[6:9].mean(0), rows[10]]), atol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        with_long_text,
        with_geometric_mlps,
        lambda model: with_registers(model, *torch.ones(2, 3, 64)),
    ],
    ids=["long text", "geometric", "registers"],
)
def test_making_a_variant_leaves_the_original_as_it_is(tiny, convert):
    assert repr(convert(tiny)) != repr(tiny) or convert(tiny).context_length == 248
    assert (repr(tiny), tiny.context_length) == (repr(tiny_clip()), 77)
    assert torch.equal(tiny.encode_image(IMAGES), tiny_clip().encode_image(IMAGES))


def test_lengths_and_directions_fold_back(tiny):
    tiny = with_geometric_mlps(tiny, last_blocks=1)
    assert sum(key.endswith(".theta") for key in tiny.state_dict()) == 4
    assert torch.allclose(tiny.encode_image(IMAGES), tiny_clip().encode_image(IMAGES), atol=1e-5)
    for parameter in tiny.parameters():
        parameter.data += torch.randn_like(parameter) / 20
    folded = tiny_clip()
    folded.load_state_dict(fold_geometric(tiny.state_dict()))
    assert torch.allclose(folded.encode_image(IMAGES), tiny.encode_image(IMAGES), atol=1e-5)


def test_stretching_is_linear_interpolation():
    rows = torch.randn(77, 3)
    places = [*range(20), *np.arange(20, 76.1, 0.25)]
    expected = np.stack([np.interp(places, range(77), column) for column in rows.T], axis=1)
    assert np.allclose(stretched(rows)[:245], expected, atol=1e-6)
    assert torch.allclose(stretched(rows)[247], rows[76] + 0.75 * (rows[76] - rows[75]), atol=1e-6)


def test_a_stretched_model_keeps_short_texts(real, tmp_path):
    long = with_long_text(real)
    texts = ["a cat", "dog " * 18, "dog " * 40]  # the second has 20 tokens with its start and end
    before, after = (cliplab.Encoder(model).texts(texts) for model in (real, long))
    assert torch.allclose(before[:2], after[:2], atol=1e-5)
    assert not torch.allclose(before[2], after[2], atol=1e-2)
    assert cliplab.Encoder(long).texts(["dog " * 246]).isfinite().all()


def test_long_clips_two_tables(tiny, tmp_path):
    first, later = torch.randn(2, 248, 64)
    tables = {"positional_embedding": first, "positional_embedding_res": later}
    torch.save(tiny.state_dict() | tables, tmp_path / "longclip.pt")
    model = cliplab.load(tmp_path / "longclip.pt", activation="quick_gelu")[0]
    assert model.context_length == 248
    assert torch.equal(model.positional_embedding, torch.cat([first[:20], later[20:]]))


@pytest.fixture
def tune(run, tables, tiny_file):
    def call(name, *more):
        common = [f"--pairs={tables / 'pairs.csv'}", f"--model={tiny_file}", "--dataset=none"]
        return run("train", *common, f"--out={tables / name}", "--batch_size=8", "--json", *more)

    return call


def test_gated_training_moves_every_addition_and_closes_the_gap(tune, tables):
    figures = json.loads(tune("run", "--gated", "--last_blocks=1", "--lr=3e-3", "--epochs=6").out)
    assert figures["gap"] < 0.8 * figures["before"]["gap"]
    tune("still", "--gated", "--last_blocks=1", "--lr=0", "--epochs=1")
    start, end = (load_file(tables / name / "best.safetensors") for name in ("still", "run"))
    moved = {key for key in start if not torch.equal(start[key], end[key])}
    assert {key for key in start if "fusion" in key or "register" in key} <= moved
    assert not [key for key in moved if "resblocks.0" in key]


def test_all_changes_together_resume_exactly(tune, tables, monkeypatch):
    changes = ("--registers=2", "--gated", "--geometric", "--long_text", "--epochs=2")
    assert tune("whole", *changes).status == 0
    with monkeypatch.context() as patch:

        def interrupt(run, finish=loop.Run.finish_epoch):
            finish(run)
            raise KeyboardInterrupt

        patch.setattr(loop.Run, "finish_epoch", interrupt)
        assert tune("broken", *changes).status == 130
    assert tune("broken", *changes, "--resume").status == 0
    assert not [key for key in load_file(tables / "whole/best.safetensors") if "theta" in key]
    whole, broken = (cliplab.load(tables / f"{n}/last.safetensors")[0] for n in ("whole", "broken"))
    assert (whole.context_length, len(whole.visual.register_tokens)) == (248, 2)
    assert all(map(torch.equal, whole.parameters(), broken.parameters()))


def test_registers_without_gates_and_the_table(tune, run, tables, tiny_file, class_folder):
    tune("run", "--registers=3", "--epochs=1")
    assert not [key for key in load_file(tables / "run/best.safetensors") if "fusion" in key]
    assert "already" in tune("again", "--gated", f"--model={tables / 'run'}").err
    pairs, models = f"--pairs={tables / 'pairs.csv'}", (tiny_file, tables / "run")
    arguments = [*(f"--model={model}" for model in models), pairs, f"--dataset={class_folder}"]
    rows = json.loads(run("compare", *arguments, f"--centre_on={tables}/pairs.csv", "--json").out)
    assert [row["model"].partition(", ")[2] for row in rows] == ["", "centred", "", "no additions"]
    assert rows[1]["gap"] < rows[0]["gap"] / 2
    alone = run("explain", "gap", pairs, f"--model={models[1]}", "--no_additions", "--json")
    assert json.loads(alone.out)["gap"] == pytest.approx(rows[3]["gap"])
    assert len(run("compare", *arguments).out.splitlines()) == 6


def test_an_open_exercise_leaves_no_run_behind(tune, tables, monkeypatch):
    def todo(*_):
        raise NotImplementedError("Exercise epoch is open")

    with monkeypatch.context() as patch:
        patch.setattr(labs.lab4, "train_epoch", todo)
        assert "still a TODO" in tune("run").err
    ran = tune("run", "--epochs=1", f"--test_pairs={tables / 'pairs.csv'}", "--num_samples=5")
    assert json.loads(ran.out)["images"] == 5
    assert len({path.stat().st_mode for path in (tables / "run").iterdir()}) == 1
