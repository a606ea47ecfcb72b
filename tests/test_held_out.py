"""A trained model is tested on images that it has not seen, or the command says that it is not."""

import io
import json
import shutil

import pytest
from conftest import noise
from PIL import Image, ImageDraw

from cliplab import load, save
from cliplab.data.datasets import load_train_and_test
from cliplab.data.perceptual_hash import are_among, perceptual_hashes


@pytest.fixture
def cliplab(run, tables, tiny_file, monkeypatch):
    """Runs a line in a folder with pairs.csv and `classes`. Gives its JSON and its remarks."""
    monkeypatch.chdir(tables)
    shutil.copy(tiny_file, "tiny.safetensors")
    for i in range(30):
        (tables / "classes" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        noise(100 + i).save(tables / "classes" / "ab"[i % 2] / f"{i}.png")

    def call(line):
        ran = run(*line.split(), "--json")
        assert ran.status == 0, ran.err
        return json.loads(ran.out), ran.err

    return call


TRAIN = "train --model=tiny.safetensors --epochs=1 --last_blocks=1"


def test_eval_scores_a_run_on_the_held_out_images_of_its_folder(cliplab):
    trained, _ = cliplab(f"{TRAIN} --dataset=classes --out=run")
    figures, said = cliplab("eval --dataset=classes --model=run")
    assert (figures["n"], figures["top1"]) == (trained["n"], trained["top1"])
    assert f"scored on the {trained['n']} held-out ones" in said
    assert cliplab("eval --dataset=classes --model=tiny.safetensors")[0]["n"] == 30


def test_renamed_and_converted_training_images_stay_out(cliplab, tables):
    trained, _ = cliplab(f"{TRAIN} --dataset=classes --out=run")
    first, second, *_ = load_train_and_test("classes")[0].images
    Image.open(first).save(first.with_suffix(".bmp"))
    second.rename(second.with_stem("renamed"))
    (tables / "classes").rename("moved")
    assert cliplab("eval --dataset=moved --model=run")[0]["n"] == trained["n"]


def test_a_fine_tune_of_a_run_remembers_that_runs_images(cliplab):
    trained, _ = cliplab(f"{TRAIN} --dataset=classes --out=run")
    cliplab(f"{TRAIN} --model=run --pairs=pairs.csv --dataset=none --out=again")
    assert cliplab("eval --dataset=classes --model=again")[0]["n"] == trained["n"]


def test_test_pairs_lose_the_images_that_are_training_pairs(cliplab):
    flags = "--pairs=pairs.csv --num_train=15 --test_pairs=pairs.csv --dataset=none"
    assert cliplab(f"{TRAIN} {flags} --out=run")[0]["images"] == 9
    assert cliplab("retrieve --pairs=pairs.csv --model=run")[0]["images"] == 9


def test_a_score_on_the_training_table_is_called_that(cliplab):
    flags = "--questions=questions.csv --model=tiny.safetensors"
    cliplab(f"vqa train {flags} --epochs=1 --out=run")
    figures, said = cliplab(f"vqa eval {flags} --checkpoint=run")
    assert figures["n"] == 48 and "training score, not a test" in said


def test_a_folder_of_converted_copies_alone_is_recognised(cliplab, tables):
    trained, _ = cliplab(f"{TRAIN} --dataset=classes --out=run")
    for path in list(tables.glob("classes/*/*.png")):
        Image.open(path).resize((80, 60)).save(path.with_suffix(".jpg"), quality=90)
        path.unlink()
    assert cliplab("eval --dataset=classes --model=run")[0]["n"] == trained["n"]


def test_a_saved_copy_of_a_run_remembers_its_images(cliplab):
    trained, _ = cliplab(f"{TRAIN} --dataset=classes --out=run")
    save(load("run")[0], "copy/model.safetensors")
    assert cliplab("eval --dataset=classes --model=copy")[0]["n"] == trained["n"]


def test_real_photos_are_recognised_when_small_and_not_confused(data):
    photos = sorted((data / "flickr8k/images").iterdir())[:600]
    known, copies = perceptual_hashes(photos[:300]), []
    for photo in photos[:300]:
        Image.open(photo).resize((128, 128)).save(file := io.BytesIO(), "JPEG", quality=60)
        copies.append(file.getvalue())
    assert all(are_among(perceptual_hashes(copies), known))
    assert not any(are_among(perceptual_hashes(photos[300:]), known))


def test_a_picture_that_is_known_in_two_versions_is_recognised(photos):
    pictures = [Image.open(photo) for photo in photos]
    known = perceptual_hashes([*pictures, *(picture.reduce(2) for picture in pictures)])
    assert all(are_among(perceptual_hashes([picture.reduce(3) for picture in pictures]), known))


def test_another_page_of_one_form_is_no_copy():
    pages = [Image.new("RGB", (200, 200), "white") for _ in range(60)]
    for number, page in enumerate(pages):
        ImageDraw.Draw(page).rectangle((10, 10, 150, 60), "black")
        ImageDraw.Draw(page).text((20, 100), f"Invoice {7919 * number}", "black")
    hashes = perceptual_hashes(pages)
    assert sum(are_among(hashes[40:], set(hashes[:40]))) <= 2
