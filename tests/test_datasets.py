import os
import pickle
from collections import Counter

import numpy as np
import pytest
from conftest import AWKWARD, noise
from hypothesis import given
from hypothesis import strategies as st

from cliplab.data import cifar
from cliplab.data.datasets import balanced_order, hold_out, load_dataset, load_train_and_test
from cliplab.data.hub import HubFile
from cliplab.errors import InputError

LABELS = st.lists(st.integers(0, 5), min_size=1, max_size=60)


@given(LABELS, st.integers(0, 99), st.integers(1, 60))
def test_every_sample_is_balanced(labels, seed, count):
    order = balanced_order(labels, seed)
    assert sorted(order) == list(range(len(labels)))
    taken = Counter(labels[row] for row in order[:count])
    for label, total in Counter(labels).items():
        assert taken[label] >= min(total, max(taken.values()) - 1)


@given(LABELS, st.integers(0, 99))
def test_holding_out_leaves_every_class_something(labels, seed):
    kept, held = hold_out(labels, 0.2, seed)
    assert sorted(kept + held) == list(range(len(labels)))
    assert {labels[row] for row in kept} == set(labels)


def test_class_names_and_superclasses(data):
    rows = [line.split(",") for line in (data / "cifar100/classes.csv").read_text().split()[1:]]
    assert [row[1].replace("_", " ") for row in rows] == cifar.CIFAR["cifar100"].classes
    assert len({(row[2], cifar.SUPERCLASS[row[1].replace("_", " ")]) for row in rows}) == 20


def test_class_folders(class_folder):
    dataset = load_dataset(str(class_folder))
    assert dataset.classes == ["=red", "bleu été", AWKWARD]
    train, test = load_train_and_test(str(class_folder))
    assert sorted(train.images + test.images) == sorted(dataset.images)
    assert 0 < len(test) < len(train)
    for i in range(5):
        noise(i).save(class_folder / f"=red/0{i}.png")
    assert not set(train.images) & set(load_train_and_test(str(class_folder))[1].images)


def test_unlabelled_test_images_are_no_class(tmp_path):
    for name in ("train/cat", "train/dog", "test"):
        (tmp_path / name).mkdir(parents=True)
        noise(0).save(tmp_path / name / "0.png")
    with pytest.raises(InputError, match="no test folder"):
        load_dataset(str(tmp_path))


def test_split_folders_share_their_classes(tmp_path):
    for seed, name in enumerate(("Train/ant", "Train/Big_Cat", "val/big cat")):
        (tmp_path / name).mkdir(parents=True)
        noise(seed).save(tmp_path / name / "0.png")
    train, test = load_train_and_test(str(tmp_path))
    assert train.classes == test.classes
    assert [test.classes[label].lower() for label in test.labels] == ["big cat"]


def write_batches(root, content=None):
    (root / "cifar-100-python").mkdir(parents=True)
    pixels = np.asarray(noise(0, (32, 32))).transpose(2, 0, 1).reshape(1, -1)
    content = content or {"data": pixels, "fine_labels": [7]}
    (root / "cifar-100-python/test").write_bytes(pickle.dumps(content, protocol=2))


def test_a_torchvision_folder(tmp_path):
    write_batches(tmp_path)
    for folder in (tmp_path, tmp_path / "cifar-100-python"):
        dataset = load_dataset("cifar100", data_dir=folder)
        assert (dataset.labels, dataset.images[0].tobytes()) == ([7], noise(0, (32, 32)).tobytes())


def test_a_torchvision_folder_runs_no_code(tmp_path):
    write_batches(tmp_path, {"data": os.getcwd})
    with pytest.raises(InputError, match="not a whole CIFAR file"):
        load_dataset("cifar100", data_dir=tmp_path)


def test_torchvision_is_the_second_source(monkeypatch):
    def unreachable(*_):
        raise InputError("no answer")

    monkeypatch.setattr(HubFile, "fetch", unreachable)
    monkeypatch.setattr(cifar, "is_offline", lambda: False)
    monkeypatch.setattr(
        "torchvision.datasets.CIFAR100", lambda root, download: write_batches(cifar.Path(root))
    )
    assert load_dataset("cifar100").labels == [7]
