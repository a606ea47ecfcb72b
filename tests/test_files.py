import json
import os
import stat
from pathlib import Path

import pytest
from conftest import noise

from cliplab import files
from cliplab.commands.pictures import save_picture

needs_modes = pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")


@pytest.fixture
def long_path(tmp_path):
    """A folder for the longest names. On Windows, this prefix lifts the limit on a whole path."""
    return Path(f"\\\\?\\{tmp_path}") if os.name == "nt" else tmp_path


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_file_with_the_longest_name_is_written(long_path):
    path = long_path / ("a" * 251 + ".txt")
    with files.atomic(path) as draft:
        draft.write_bytes(b"whole")
    assert path.read_bytes() == b"whole"


def test_two_writers_of_one_file_have_separate_drafts(tmp_path):
    with files.atomic(tmp_path / "a.txt") as first, files.atomic(tmp_path / "a.txt") as second:
        first.write_bytes(b"first")
        second.write_bytes(b"second")
    assert (tmp_path / "a.txt").read_bytes() == b"first"


def test_heatmaps_of_the_longest_names_are_drawn_and_distinct(run, long_path, tiny_file):
    (long_path / "in").mkdir()
    for i in range(2):
        noise(i).save(long_path / "in" / f"{'猫' * 83}a{i}.png")
    flags = f"--image_path={long_path / 'in'}", f"--out={long_path / 'out'}", f"--model={tiny_file}"
    ran = run("explain", "heatmap", "--text=cat", "--json", *flags)
    assert ran.status == 0
    drawn = sorted(each["picture"] for each in json.loads(ran.out))
    assert drawn == sorted(map(str, (long_path / "out").glob("猫猫*.jpg")))
    assert len(drawn) == 2


def test_a_taken_name_of_full_length_is_not_overwritten(long_path):
    path = long_path / ("a" * 251 + ".png")
    saved = [save_picture(noise(i), path) for i in range(3)]
    assert saved[0] == path
    assert len(list(long_path.glob("*.png"))) == 3


@needs_modes
def test_a_new_cache_folder_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIPLAB_CACHE", str(tmp_path / "new/cache"))
    assert mode(files.private_cache_folder()) == 0o700


@needs_modes
def test_an_existing_default_cache_folder_is_made_private(tmp_path, monkeypatch):
    monkeypatch.delenv("CLIPLAB_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path))
    tmp_path.chmod(0o755)
    assert mode(files.private_cache_folder()) == 0o700


@needs_modes
def test_an_existing_folder_that_the_user_named_keeps_its_mode(own_cache):
    own_cache.chmod(0o775)
    assert mode(files.private_cache_folder()) == 0o775
