"""Downloads, against servers on loopback."""

import hashlib
import http.server
import io
import shutil
import socket
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import noise, python

from cliplab.data import checksums
from cliplab.data.datasets import load_dataset
from cliplab.data.hub import MODELS, HubFile
from cliplab.errors import InputError

FETCH = "from cliplab.data.cifar import CIFAR; print(CIFAR['cifar100'].hub_file('test').fetch())"
LOAD = """
import os, sys
from cliplab.data import cifar, datasets
if "CIFAR_URL" in os.environ:
    import torchvision
    torchvision.datasets.CIFAR100.url = os.environ["CIFAR_URL"]
else:
    cifar.download_batches = lambda *_: sys.exit("tried another server")
try:
    print(datasets.load_dataset("cifar100").labels)
except cifar.InputError as error:
    sys.exit(str(error))
"""
# The stand-in serves one file for every address, so the model's pinned hash is taken off.
DOWNLOAD = """
import dataclasses
from cliplab.commands.cli import main
from cliplab.data.hub import MODELS
MODELS["ViT-B/32"] = dataclasses.replace(MODELS["ViT-B/32"], sha256=None)
main()
"""


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def damaged(content):
    return content[:100] + bytes([content[100] ^ 1]) + content[101:]


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.fixture
def hub(tmp_path):
    """A Hugging Face that serves a CIFAR-100 of one image."""
    image, table = io.BytesIO(), io.BytesIO()
    noise(0).save(image, "PNG")
    pq.write_table(pa.table({"img": [{"bytes": image.getvalue()}], "fine_label": [3]}), table)
    content = table.getvalue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.paths.append(self.path)
            self.send_response(200 if "/resolve/" in self.path else 404)
            self.send_header("ETag", f'"{sha256(content)}"')
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header(
                "Content-Length", str(len(content) - server.lost * (self.command == "GET"))
            )
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            server.downloads += 1
            body = damaged(content) if server.downloads <= server.bad_copies else content
            self.wfile.write(body[: len(body) - server.lost])

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.paths, server.content = [], content
    server.lost = server.downloads = server.bad_copies = 0
    server.environment = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "hf"),
        "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_ETAG_TIMEOUT": "10",
        "HF_HUB_DOWNLOAD_TIMEOUT": "10",
    }
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


def cached_copies(tmp_path):
    return [path.read_bytes() for path in (tmp_path / "hf").rglob("test-*.parquet")]


def download(hub, folder):
    return python("-c", DOWNLOAD, "download", folder, "--dataset=cifar100", **hub.environment)


def test_data_downloads_once(hub):
    assert python("-c", LOAD, **hub.environment).out == "[3]\n"
    address = "/datasets/uoft-cs/cifar100/resolve/main/cifar100/test-00000-of-00001.parquet"
    assert address in hub.paths
    hub.paths.clear()
    assert python("-c", LOAD, **hub.environment).out == "[3]\n"
    assert hub.paths == []


def test_download_keeps_only_whole_files(hub, tmp_path):
    hub.lost = 100
    ran = download(hub, tmp_path / "stick")
    assert ran.status == 1
    assert "--data_dir" in ran.err
    assert "Traceback" not in ran.err
    assert not files_in(tmp_path / "stick")

    hub.lost = 0
    assert download(hub, tmp_path / "stick").status == 0
    assert (tmp_path / "stick/models/ViT-B-32.safetensors").is_file()
    assert load_dataset("cifar100", "train", tmp_path / "stick").labels == [3]


def test_a_download_with_wrong_bytes_is_fetched_again(hub, tmp_path):
    hub.bad_copies = 1
    assert python("-c", FETCH, **hub.environment).status == 0
    assert (cached_copies(tmp_path), hub.downloads) == ([hub.content], 2)


def test_a_second_bad_copy_gives_one_line_and_is_not_kept(hub, tmp_path):
    hub.bad_copies = 9
    ran = python("-c", LOAD, **hub.environment)
    assert "arrived damaged twice" in ran.err.splitlines()[-1]
    assert hub.downloads == 2
    assert damaged(hub.content) not in [path.read_bytes() for path in files_in(tmp_path)]


def test_a_model_must_match_its_pinned_hash_whatever_the_server_states(hub, tmp_path):
    main = "from cliplab.commands.cli import main; main()"
    ran = python("-c", main, "download", tmp_path / "stick", "--dataset=none", **hub.environment)
    assert "arrived damaged twice" in ran.err
    assert not files_in(tmp_path / "stick")


def test_a_bad_copy_that_was_cached_unchecked_is_replaced(hub, tmp_path):
    hub.bad_copies = 1
    unchecked = (
        "from huggingface_hub import hf_hub_download as get;"
        "get('uoft-cs/cifar100', 'cifar100/test-00000-of-00001.parquet', repo_type='dataset')"
    )
    python("-c", unchecked, **hub.environment)
    if not next(tmp_path.rglob("test-*.parquet")).is_symlink():
        pytest.skip("without links, the cache does not keep the stated hash")
    python("-c", FETCH, **hub.environment)
    assert cached_copies(tmp_path) == [hub.content]


def test_damage_to_a_copied_download_folder_is_noticed(hub, tmp_path):
    download(hub, tmp_path / "stick")
    shutil.copytree(tmp_path / "stick", tmp_path / "copy")
    next((tmp_path / "copy").rglob("test-*.parquet")).write_bytes(damaged(hub.content))
    with pytest.raises(InputError, match="its SHA-256 is not that of the download"):
        load_dataset("cifar100", "test", tmp_path / "copy")


def test_download_replaces_a_damaged_file(hub, tmp_path):
    download(hub, tmp_path / "stick")
    path = next((tmp_path / "stick").rglob("test-*.parquet"))
    path.write_bytes(damaged(hub.content))
    download(hub, tmp_path / "stick")
    assert path.read_bytes() == hub.content


def test_a_wrong_model_in_a_data_folder_is_refused(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/RN50.safetensors").write_bytes(b"other weights")
    with pytest.raises(InputError, match="is damaged"):
        MODELS["RN50"].fetch(tmp_path)


def test_cifar_from_another_source_is_accepted_in_a_data_folder(hub, tmp_path):
    (tmp_path / "cifar100").mkdir()
    (tmp_path / "cifar100/test-00000-of-00001.parquet").write_bytes(hub.content)
    assert load_dataset("cifar100", "test", tmp_path).labels == [3]


def test_a_verified_file_needs_no_hashing_no_cache_and_no_client(hub, tmp_path):
    python("-c", FETCH, **hub.environment)
    code = (
        f"import sys, cliplab.data.checksums as c; c.sha256_of = None; {FETCH};"
        "print('huggingface_hub.file_download' in sys.modules)"
    )
    ran = python("-c", code, **hub.environment, CLIPLAB_CACHE=str(tmp_path / "empty"))
    assert ran.out.endswith(".parquet\nFalse\n")


def test_a_file_in_a_read_only_folder_is_hashed_once(tmp_path, monkeypatch):
    def read_only(path, atomic=checksums.atomic):
        if path.parent == tmp_path:
            raise PermissionError(path)
        return atomic(path)

    monkeypatch.setattr(checksums, "atomic", read_only)
    monkeypatch.setattr("platformdirs.user_state_dir", lambda name: str(tmp_path / "state"))
    (tmp_path / "weights").write_bytes(b"weights")
    file = HubFile("a/b", "weights", "weights", sha256=sha256(b"weights"))
    file.find(tmp_path)
    monkeypatch.setattr(checksums, "sha256_of", None)
    assert file.find(tmp_path) == tmp_path / "weights"


def test_offline_mode_tries_no_server(hub):
    ran = python("-c", LOAD, **hub.environment | {"HF_HUB_OFFLINE": "1"})
    (line,) = ran.err.splitlines()
    assert "HF_HUB_OFFLINE" in line
    assert "--data_dir" in line
    assert hub.paths == []


def test_servers_that_never_answer_are_given_up(hub):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        settings = {"HF_ENDPOINT": address, "CIFAR_URL": f"{address}/cifar.tar.gz"}
        settings |= {"HF_HUB_ETAG_TIMEOUT": "1", "HF_HUB_DOWNLOAD_TIMEOUT": "1"}
        ran = python("-c", LOAD, **hub.environment | settings)
    assert "Trying CIFAR's own server" in ran.err
    assert "Could not download uoft-cs/cifar100 (ReadTimeout)" in ran.err
