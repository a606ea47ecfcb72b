"""The commands on a CLIP that was trained from scratch, and the supervised ViT."""

import json
from pathlib import Path

import pytest
from conftest import COLOURS, noise

from cliplab.data.datasets import load_dataset
from cliplab.data.prompts import PAPER_TEMPLATES
from cliplab.train import captioned
from cliplab.train.contrastive import Contrastive, small_clip
from cliplab.train.loop import Run
from cliplab.train.step import Recipe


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
