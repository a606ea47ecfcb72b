"""Folders of photos, with all else that people and programs leave in them."""

import os

import pytest
from conftest import noise

from cliplab.data.datasets import load_dataset
from cliplab.data.folders import find_files, picture_batches
from cliplab.data.images import read_image
from cliplab.errors import InputError


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def link(path, target):
    try:
        os.symlink(target, path)
    except OSError:
        pytest.skip("this user may not make links")


def read_folder(folder):
    return [path.name for batch in picture_batches(find_files(folder), 8, 32) for path in batch]


def test_folders_are_searched_once_without_hidden_files(tmp_path):
    touch(tmp_path, "b.jpg", "sub/a.jpg", ".DS_Store", "sub/Thumbs.db")
    link(tmp_path / "sub/loop", tmp_path)
    assert find_files(tmp_path) == [tmp_path / "b.jpg", tmp_path / "sub/a.jpg"]


@pytest.mark.parametrize(
    "name",
    [
        "#recycle/a.jpg",
        "$RECYCLE.BIN/S-1-5-21/$R1.jpg",
        "RECYCLER/a.jpg",
        "#snapshot/GMT-2026/a.jpg",
        "@Recycle/a.jpg",
        "@Recently-Snapshot/a.jpg",
        "lost+found/a.jpg",
        "Catalog Previews.lrdata/0/a",
        "MVI_0001.THM",
    ],
)
def test_bins_snapshots_and_thumbnails_are_left_out(tmp_path, name):
    touch(tmp_path, "kept.jpg", name)
    assert find_files(tmp_path) == [tmp_path / "kept.jpg"]


def test_a_photo_library_gives_only_its_originals(tmp_path):
    library = tmp_path / "Photos Library.photoslibrary"
    touch(library, "originals/0/a.heic", "resources/derivatives/0/a_1_105_c.jpeg")
    assert find_files(tmp_path) == [library / "originals/0/a.heic"]


def test_a_bin_is_no_class_but_trash_is(tmp_path):
    touch(tmp_path, "#recycle/a.jpg", "recycled/b.jpg", "trash/c.jpg")
    assert load_dataset(str(tmp_path)).classes == ["recycled", "trash"]


@pytest.mark.parametrize("target", ["link.jpg", "gone.jpg", "kept.jpg/inside.jpg"])
def test_a_broken_link_is_named_and_skipped(tmp_path, capsys, target):
    touch(tmp_path, "kept.jpg")
    link(tmp_path / "link.jpg", target)
    assert find_files(tmp_path) == [tmp_path / "kept.jpg"]
    assert "link.jpg" in capsys.readouterr().err


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("read", [find_files, read_image])
def test_a_pipe_is_refused_without_waiting(tmp_path, read):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(InputError, match=r"a pipe|not a file"):
        read(tmp_path / "pipe.jpg")


def test_files_that_are_no_images_share_one_line(tmp_path, capsys):
    noise(0).save(tmp_path / "photo.jpg")
    noise(0).save(tmp_path / "photo.nef", "TIFF")
    (tmp_path / "cars.txt").write_bytes(b"BMW, Audi and other makes of car")
    touch(tmp_path, "empty.xmp")
    for i in range(97):
        (tmp_path / f"{i}.json").write_bytes(b"{}")
    assert read_folder(tmp_path) == ["photo.jpg"]
    (line,) = capsys.readouterr().err.splitlines()
    assert "100 files are not images" in line and "0.json" in line and "97 more" in line


def test_a_damaged_image_is_named_among_other_files(tmp_path, capsys):
    noise(0).save(tmp_path / "photo.jpg")
    for name in ("a.json", "b.mp4", "c.json", "d.json", "junk.jpg"):
        (tmp_path / name).write_bytes(b"junk")
    read_folder(tmp_path)
    damaged, others = capsys.readouterr().err.splitlines()
    assert "junk.jpg" in damaged and "4 files" in others


def test_the_list_of_damaged_images_has_a_limit(tmp_path, capsys):
    noise(0).save(tmp_path / "photo.jpg")
    touch(tmp_path, *(f"{i}.jpg" for i in range(60)))
    read_folder(tmp_path)
    assert capsys.readouterr().err.splitlines()[50:] == ["Skipped: 10 more that cannot be read."]


def test_a_folder_with_no_readable_image_is_refused(tmp_path):
    touch(tmp_path, "a.json", "b.jpg")
    with pytest.raises(InputError, match="None of the 2 files is an image"):
        read_folder(tmp_path)
