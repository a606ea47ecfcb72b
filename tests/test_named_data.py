"""Data sets by name, from a server on loopback that has each one's real layout."""

import dataclasses
import hashlib
import io
import json
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import noise

from cliplab.commands.parsers.course import DATASETS
from cliplab.data.cifar import CIFAR
from cliplab.data.named import flickr8k
from cliplab.data.named.find import SOURCES, named_table
from cliplab.data.pairs import read_pairs
from cliplab.data.questions import read_questions
from cliplab.data.tables import read_table
from cliplab.data.web import WebFile
from cliplab.errors import InputError

SPLITS = {"test": [0, 1], "dev": [2], "train": [3, 4, 5, 6, 7]}
QUESTIONS = {
    "train": "what is on the desk in the image3 ?\nbook, desk_lamp\nhow many in image3 ?\n2\n",
    "test": "what is in the image12 behind the bed ?\nwall\n",
}
ANNOTATION = """<annotation><owner><name>someone</name></owner>
<object><name>person</name><part><name>head</name></part></object>
<object><name>tvmonitor</name><difficult>1</difficult></object></annotation>"""


def encoded(seed, kind="JPEG"):
    file = io.BytesIO()
    noise(seed).save(file, kind)
    return file.getvalue()


def captions(number):
    return [f'Photo {number} , "take" {i} .' for i in range(5)]


def parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


def tar(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def flickr_parquet(numbers):
    rows = [{f"caption_{i}": text for i, text in enumerate(captions(n))} for n in numbers]
    images = [{"image": {"bytes": encoded(n), "path": f"{n}.jpg"}} for n in numbers]
    return parquet([image | row for image, row in zip(images, rows, strict=True)])


def served_files():
    """The content of each file, by its address without the server."""
    flickr, voc = "datasets/jxie/flickr8k/data", "VOCdevkit/VOC2007"
    face = {"image": {"bytes": encoded(0), "path": None}, "age": 3, "gender": 1, "race": 2}
    return {
        f"{flickr}/test-00000-of-00001-42a2661d12c73e48.parquet": flickr_parquet([0, 1]),
        f"{flickr}/validation-00000-of-00001-7025a2b596f14b7b.parquet": flickr_parquet([2]),
        f"{flickr}/train-00000-of-00002-2f8f6bfa852eac4b.parquet": flickr_parquet([3, 4, 5]),
        f"{flickr}/train-00001-of-00002-2173151d8cd6c7fb.parquet": flickr_parquet([6, 7]),
        "datasets/HuggingFaceM4/FairFace/0.25/validation-00000-of-00001-951dbd63c8724ee1.parquet": (
            parquet([face])
        ),
        **{f"mateusz14visual-turing/qa.894.raw.{k}.txt": v.encode() for k, v in QUESTIONS.items()},
        "mateusz14visual-turing/nyu_depth_images.tar": tar(
            {f"nyu_depth_images/image{n}.png": encoded(n, "PNG") for n in (1, 3, 12)}
        ),
        "pascal/VOC/voc2007/VOCtest_06-Nov-2007.tar": tar(
            {
                f"{voc}/Annotations/000001.xml": ANNOTATION.encode(),
                f"{voc}/ImageSets/Main/test.txt": b"000001\n",
                f"{voc}/JPEGImages/000001.jpg": encoded(1),
            }
        ),
    }


@pytest.fixture
def server(hub_folder, monkeypatch, tmp_path):
    """Serves all four data sets. The addresses and checksums of their own servers point at it."""
    monkeypatch.chdir(tmp_path)
    files = served_files()
    for name, content in files.items():
        (hub_folder.root / name).parent.mkdir(parents=True, exist_ok=True)
        (hub_folder.root / name).write_bytes(content)

    def on_loopback(file):
        name = file.url.split("/", 3)[3]
        md5 = file.md5 and hashlib.md5(files[name]).hexdigest()
        return dataclasses.replace(file, url=f"{hub_folder.url}/{name}", md5=md5)

    for source in SOURCES.values():
        for split, own in source.files.items():
            moved = [on_loopback(file) if isinstance(file, WebFile) else file for file in own]
            monkeypatch.setitem(source.files, split, moved)
    return hub_folder


def assert_is_split(pairs, split):
    assert [path.read_bytes() for path in pairs.images] == [encoded(n) for n in SPLITS[split]]
    assert pairs.captions == [text for n in SPLITS[split] for text in captions(n)]


@pytest.mark.parametrize("split", SPLITS)
def test_only_the_needed_split_is_fetched_and_only_once(server, split, capsys):
    assert_is_split(read_pairs("flickr8k", split), split)
    assert len(server.downloads) == 1 + (split == "train")
    assert all(flickr8k.REVISION in path for path in server.requests if "parquet" in path)
    said = capsys.readouterr().err
    assert "research and education" in said and "MB)" in said
    server.requests.clear()
    assert_is_split(read_pairs(f"Flickr8k/{split}"), split)
    assert not server.requests


def test_each_command_picks_its_split(server, run, tiny_file):
    flags = ("--pairs=flickr8k", f"--model={tiny_file}", "--json")
    assert json.loads(run("retrieve", *flags).out)["images"] == 2
    ran = run("train", *flags, "--test_pairs=flickr8k/dev", "--dataset=none", "--out=run")
    assert json.loads(ran.out)["images"] == 1 and len(server.downloads) == 4


def test_daquars_questions_lose_the_name_of_their_photo(server):
    train, test = read_questions("daquar", "train"), read_questions("daquar", "test")
    assert train.captions == ["what is on the desk", "how many"]
    assert train.answers == ["book, desk lamp", "2"] and test.captions == ["what is behind the bed"]
    assert [path.read_bytes() for path in test.images] == [encoded(12, "PNG")]


def test_voc_lists_objects_and_not_their_parts(server):
    rows = read_table(named_table(SOURCES["voc2007"], "test"), {"image": (), "labels": ()})
    assert [cells for _, cells in rows] == [["images/000001.jpg", "person, tv monitor"]]


def test_eval_takes_voc_by_name(server, run, tiny_file):
    figures = json.loads(run("eval", "--dataset=voc2007", f"--model={tiny_file}", "--json").out)
    assert figures["per_class"] == {"person": 100, "tv monitor": 100}


def test_fairfaces_codes_become_words(server):
    columns = {"age": (), "gender": (), "race": ()}
    rows = read_table(named_table(SOURCES["fairface"], "faces"), columns)
    assert [cells for _, cells in rows] == [["20-29", "Female", "Black"]]


def test_download_fills_a_folder_that_needs_no_network(server, run, tmp_path, monkeypatch):
    monkeypatch.setattr("cliplab.commands.download.wanted_files", lambda *_: [])
    assert set(DATASETS) == {*CIFAR, *SOURCES, "none"}
    assert run("download", "data", *(f"--dataset={name}" for name in SOURCES)).status == 0
    server.requests.clear()
    monkeypatch.setenv("CLIPLAB_DATA", "data")
    monkeypatch.setenv("CLIPLAB_CACHE", "other cache")
    assert_is_split(read_pairs("flickr8k", "train"), "train")
    tables = [named_table(each, split) for each in SOURCES.values() for split in each.files]
    assert {table.parts[0] for table in tables} == {"data"} and not server.requests


@pytest.mark.parametrize("name", SOURCES)
def test_a_failed_download_says_which_file_to_put_where(server, name, tmp_path):
    source, originals = SOURCES[name], server.root.rename(tmp_path / "elsewhere")
    split = next(iter(source.files))
    (tmp_path / "data" / name).mkdir(parents=True)
    for file in source.files[split]:
        with pytest.raises(InputError, match=f"save it as DIR/{file.place}, and pass --data_dir"):
            named_table(source, split, "data")
        next(originals.rglob(file.place.partition("/")[2])).rename(tmp_path / "data" / file.place)
    assert named_table(source, split, "data").is_file()


def test_a_download_with_a_wrong_checksum_is_not_kept(server, own_cache):
    with next(server.root.rglob("VOC*.tar")).open("ab") as file:
        file.write(b"\0")
    with pytest.raises(InputError, match="checksum was wrong"):
        named_table(SOURCES["voc2007"], "test")
    assert not [path for path in own_cache.rglob("*") if path.is_file()]


def test_a_cut_off_archive_leaves_no_table(server, own_cache):
    archive = next(server.root.rglob("nyu*.tar"))
    archive.write_bytes(archive.read_bytes()[:700])
    with pytest.raises(InputError, match=r"nyu_depth_images\.tar is damaged"):
        read_questions("daquar")
    assert not list(own_cache.rglob("*.csv"))


@pytest.fixture
def zips(tmp_path):
    (folder := tmp_path / "my flickr").mkdir()
    lines = [f"{n}.jpg#{i}\t{text}" for n in range(8) for i, text in enumerate(captions(n))]
    with zipfile.ZipFile(folder / "Flickr8k_text.zip", "w") as archive:
        archive.writestr("Flickr8k.token.txt", "\n".join([*lines, "9.jpg.1#0\tNo such photo"]))
        for split, numbers in SPLITS.items():
            archive.writestr(f"Flickr_8k.{split}Images.txt", "".join(f"{n}.jpg\n" for n in numbers))
    with zipfile.ZipFile(folder / "Flickr8k_Dataset.zip", "w") as archive:
        for n in range(8):
            archive.writestr(f"Flicker8k_Dataset/{n}.jpg", encoded(n))
            archive.writestr(f"__MACOSX/Flicker8k_Dataset/._{n}.jpg", b"\0")
    return folder


@pytest.mark.parametrize("split", SPLITS)
def test_the_original_zips_open_as_they_are_and_unpacked(zips, split):
    assert_is_split(read_pairs(zips, split), split)
    assert_is_split(read_pairs(zips / "Flickr8k_text.zip", split), split)
    assert len(list(zips.iterdir())) == 2
    for path in list(zips.iterdir()):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(zips / path.stem)
        path.unlink()
    assert_is_split(read_pairs(zips, split), split)


def test_one_zip_alone_names_the_other(zips):
    (zips / "Flickr8k_Dataset.zip").unlink()
    with pytest.raises(InputError, match=r"Put Flickr8k_Dataset\.zip"):
        read_pairs(zips)


def test_kaggles_folder_is_split_with_no_overlap(tmp_path):
    (tmp_path / "flickr8k/Images").mkdir(parents=True)
    for n in range(16):
        (tmp_path / f"flickr8k/Images/{n}.jpg").write_bytes(encoded(n))
    rows = "".join(f'{n}.jpg,"A dog , number {n} ."\n' for n in range(16))
    (tmp_path / "flickr8k/captions.txt").write_text(f"image,caption\n{rows}")
    parts = [read_pairs("flickr8k", split, data_dir=tmp_path).images for split in SPLITS]
    assert [len(part) for part in parts] == [2, 2, 12]
    whole = read_pairs(tmp_path / "flickr8k/captions.txt")
    assert sorted(path for part in parts for path in part) == sorted(whole.images)


def test_a_copy_with_only_some_lists_of_splits_is_refused(zips):
    with zipfile.ZipFile(zips / "Flickr8k_text.zip") as archive:
        archive.extractall(zips)
    for name in ("Flickr8k_text.zip", "Flickr_8k.trainImages.txt"):
        (zips / name).unlink()
    with pytest.raises(InputError, match=r"lacks Flickr_8k\.trainImages\.txt"):
        read_pairs(zips, "train")


def test_a_missing_table_is_not_replaced_by_other_data(zips):
    with pytest.raises(InputError, match=r"test\.csv is not a file"):
        read_pairs(zips / "test.csv")
