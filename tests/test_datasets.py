import hashlib
import http.server
import io
import os
import pickle
import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import noise, python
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
    assert dataset.classes == ["=red", "bleu été", "gr<e>en & $co$"]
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
    for name in ("Train/ant", "Train/Big_Cat", "val/big cat"):
        (tmp_path / name).mkdir(parents=True)
        noise(0).save(tmp_path / name / "0.png")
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
    def offline(*_):
        raise InputError("offline")

    monkeypatch.setattr(HubFile, "fetch", offline)
    monkeypatch.setattr(
        "torchvision.datasets.CIFAR100", lambda root, download: write_batches(cifar.Path(root))
    )
    assert load_dataset("cifar100").labels == [7]


@pytest.fixture
def hub(tmp_path):
    """A Hugging Face on loopback that serves a CIFAR-100 of one image."""
    image, table = io.BytesIO(), io.BytesIO()
    noise(0).save(image, "PNG")
    pq.write_table(pa.table({"img": [{"bytes": image.getvalue()}], "fine_label": [3]}), table)
    content = table.getvalue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.paths.append(self.path)
            self.send_response(200 if "/resolve/" in self.path else 404)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header(
                "Content-Length", str(len(content) - server.lost * (self.command == "GET"))
            )
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content[: len(content) - server.lost])

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.paths, server.lost = [], 0
    server.environment = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "hf"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


def test_data_downloads_once(hub):
    code = "from cliplab.data.datasets import *; print(load_dataset('cifar100').labels)"
    assert python("-c", code, **hub.environment).out == "[3]\n"
    address = "/datasets/uoft-cs/cifar100/resolve/main/cifar100/test-00000-of-00001.parquet"
    assert address in hub.paths
    hub.paths.clear()
    assert python("-c", code, **hub.environment).out == "[3]\n"
    assert hub.paths == []


def test_download_keeps_only_whole_files(hub, tmp_path):
    main = "from cliplab.commands.cli import main; main()"
    arguments = ("-c", main, "download", tmp_path / "stick", "--dataset=cifar100")
    hub.lost = 100
    ran = python(*arguments, **hub.environment)
    assert ran.status == 1
    assert "--data_dir" in ran.err
    assert "Traceback" not in ran.err
    assert not [path for path in (tmp_path / "stick").rglob("*") if path.is_file()]

    hub.lost = 0
    assert python(*arguments, **hub.environment).status == 0
    assert (tmp_path / "stick/models/ViT-B-32.safetensors").is_file()
    assert load_dataset("cifar100", "train", tmp_path / "stick").labels == [3]
