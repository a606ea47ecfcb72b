import io
import json
import random
import shutil
import zlib
from pathlib import Path

import pytest
from conftest import noise
from PIL import Image, ImageDraw

from cliplab.data.copies import copy_groups
from cliplab.data.datasets import hold_out, load_train_and_test
from cliplab.errors import InputError


def saved(picture, format="JPEG", scale=1, **options):
    file = io.BytesIO()
    picture.resize([round(side * scale) for side in picture.size]).save(file, format, **options)
    return file.getvalue()


def page(text):
    """A screenshot that is mostly white."""
    picture = Image.new("RGB", (1000, 700), "white")
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 0, 1000, 40), fill="navy")
    draw.text((50, 100), text, fill="black", font_size=16)
    return picture


def fill(root, classes, seeds):
    """Each seed's picture, in the classes by turns."""
    for seed in seeds:
        folder = root / classes[seed % len(classes)]
        folder.mkdir(parents=True, exist_ok=True)
        noise(seed).save(folder / f"IMG_{seed}.png")


def double(root):
    for file in list(root.rglob("*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem} (1)"))


def file_names(dataset):
    return {Path(name).name for name in dataset.names}


@pytest.mark.parametrize(
    "options",
    [
        {"format": "PNG"},
        {"format": "WEBP"},
        {"quality": 95},
        {"quality": 30},
        {"scale": 0.5},
        {"scale": 0.23, "quality": 60},
    ],
    ids=str,
)
def test_a_photo_saved_again_is_a_copy(photos, options):
    copies = [saved(Image.open(photo), **options) for photo in photos]
    assert copy_groups(copies + photos) == [*range(len(photos))] * 2


def test_many_versions_of_a_photo_are_one_group(photos):
    picture = Image.open(photos[0])
    versions = [saved(picture, scale=s, quality=q) for s in (0.3, 1) for q in range(70, 85)]
    assert copy_groups(versions) == [0] * 30


@pytest.mark.parametrize("size", [(40, 30), (600, 400)])
def test_noisy_pictures_of_one_colour_are_not_copies(size):
    assert copy_groups([noise(seed, size) for seed in range(12)]) == [*range(12)]


def test_plain_pictures_are_copies_only_if_equal():
    pictures = [Image.new("RGB", (50, 50), (red, 30, 30)) for red in (200, 201, 205, 200)]
    assert copy_groups(pictures) == [0, 1, 2, 0]


def test_screenshots_that_differ_in_one_word_are_not_copies():
    pages = [page(f"Your order of {thing} has been sent.") for thing in ("pens", "hats", "cups")]
    assert copy_groups([*pages, saved(pages[1])]) == [0, 1, 2, 1]


def test_a_thumbnail_does_not_join_two_screenshots():
    first, second = page("Total: 1204"), page("Total: 8753")
    groups = copy_groups([saved(first, scale=0.05), first, second])
    assert groups[1] != groups[2]


def test_an_unreadable_image_is_its_own_group(tmp_path):
    assert copy_groups([b"", b"", tmp_path / "missing.png", noise(0), noise(0)]) == [0, 1, 2, 3, 3]


def test_real_photos_are_not_joined(data):
    photos = sorted((data / "coco/images").iterdir())
    assert copy_groups(photos) == [*range(len(photos))]


def test_a_probe_on_doubled_photos_with_arbitrary_labels_scores_chance(run, tmp_path, tiny_file):
    choose = random.Random(0)
    for i in range(120):
        folder = tmp_path / choose.choice("abcdefgh")
        folder.mkdir(exist_ok=True)
        noise(i, (4, 4)).resize((32, 32), Image.Resampling.NEAREST).save(folder / f"IMG_{i}.png")
        for copy in range(3):
            shutil.copy(folder / f"IMG_{i}.png", folder / f"IMG_{i} ({copy}).png")
    ran = run("probe", f"--dataset={tmp_path}", f"--model={tiny_file}", "--json")
    assert json.loads(ran.out)["top1"] < 25  # chance is 12.5


def test_a_folder_without_copies_is_split_by_file_name(tmp_path):
    fill(tmp_path, "ab", range(40))
    names = {f"IMG_{i}.png" for i in range(40)}
    held = {name for name in names if zlib.crc32(name.encode()) % 5 == 0}
    train, test = load_train_and_test(str(tmp_path))
    assert (file_names(train), file_names(test)) == (names - held, held)


def test_a_copy_goes_to_the_side_of_its_original(tmp_path):
    fill(tmp_path, "ab", range(40))
    held = file_names(load_train_and_test(str(tmp_path))[1])
    double(tmp_path)
    copies = {name.replace(".png", " (1).png") for name in held}
    assert file_names(load_train_and_test(str(tmp_path))[1]) == held | copies


def test_a_training_picture_is_counted_and_left_out_of_a_given_test(tmp_path, capsys):
    fill(tmp_path / "train", "ab", range(6))
    fill(tmp_path / "test", "ab", range(6, 9))
    noise(2).save(tmp_path / "test/b/again.jpg", quality=90)
    train, test = load_train_and_test(str(tmp_path))
    assert (len(train), file_names(test)) == (6, {"IMG_6.png", "IMG_7.png", "IMG_8.png"})
    assert capsys.readouterr().err.count("Left out of the test: 1 of 4 images") == 1


def test_a_test_folder_of_training_pictures_only_is_refused(tmp_path):
    fill(tmp_path / "train", "ab", range(4))
    fill(tmp_path / "test", "ab", range(2))
    with pytest.raises(InputError, match="is also a training image"):
        load_train_and_test(str(tmp_path))


def test_a_sample_keeps_its_groups(tmp_path):
    fill(tmp_path, "ab", range(20))
    double(tmp_path)
    train = load_train_and_test(str(tmp_path))[0]
    group_of = dict(zip(train.names, train.groups, strict=True))
    sample = train.sample(9)
    assert sample.groups == [group_of[name] for name in sample.names]


def test_holding_out_keeps_a_group_on_one_side():
    labels, groups = [0] * 20 + [1] * 20, [row // 2 for row in range(40)]
    kept, held = hold_out(labels, 0.2, 0, groups)
    assert [labels[row] for row in held] == [0] * 4 + [1] * 4
    assert not {groups[row] for row in kept} & {groups[row] for row in held}


def test_groups_of_one_do_not_change_what_is_held_out():
    labels = [row % 3 for row in range(30)]
    assert hold_out(labels, 0.2, 5, range(100, 130)) == hold_out(labels, 0.2, 5)


def test_copies_are_found_among_more_images_than_one_leaf_holds():
    pictures = [noise(seed) for seed in range(600)]
    copies = [saved(picture, quality=85) for picture in pictures]
    assert copy_groups(pictures + copies) == [*range(600)] * 2


def test_no_images_have_no_groups():
    assert copy_groups([]) == []
