import hashlib
import json
import os
import socket

import pytest
import torch
from safetensors.torch import save_file

import cliplab
from cliplab.data import checkpoints
from cliplab.errors import InputError


def same_weights(a, b):
    return all(torch.equal(x, b.state_dict()[key]) for key, x in a.state_dict().items())


@pytest.mark.parametrize(
    "wrap", [dict, lambda w: {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in w.items()}}]
)
def test_state_dict(tiny, tmp_path, wrap):
    torch.save(wrap(tiny.state_dict()), tmp_path / "clip.pt")
    assert same_weights(tiny, cliplab.load(tmp_path / "clip.pt")[0])


def test_float16_becomes_float32(tiny, tmp_path):
    save_file(tiny.half().state_dict(), tmp_path / "half.safetensors")
    model, _ = cliplab.load(tmp_path / "half.safetensors")
    assert {p.dtype for p in model.parameters()} == {torch.float32}
    assert all(p.requires_grad for p in model.parameters())


def test_loading_draws_no_random_numbers(tiny_file):
    before = torch.get_rng_state()
    cliplab.load(tiny_file)
    assert torch.get_rng_state().equal(before)


def test_training_a_loaded_model_leaves_its_file_alone(tiny_file):
    before = tiny_file.read_bytes()
    cliplab.load(tiny_file)[0].text_projection.data.zero_()
    assert tiny_file.read_bytes() == before


def test_a_downloaded_model_needs_no_network(real, monkeypatch):
    monkeypatch.delattr(socket, "getaddrinfo")
    monkeypatch.delattr(socket, "socket")
    assert cliplab.load("vit-b-32", jit=False)[0].visual.proj.equal(real.visual.proj)


def test_missing_and_extra_keys_are_named(tiny, tmp_path):
    weights = tiny.state_dict()
    weights["visual.surplus"] = weights.pop("ln_final.bias")
    save_file(weights, tmp_path / "odd.safetensors")
    with pytest.raises(InputError, match=r"missing.*ln_final\.bias.*visual\.surplus"):
        cliplab.load(tmp_path / "odd.safetensors")


def test_a_pickle_with_code_is_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Payload()}, tmp_path / "code.pt")
    with pytest.raises(InputError, match="holds code"):
        cliplab.load(tmp_path / "code.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore")
def test_torchscript_opens_only_by_its_hash(tiny, tmp_path, monkeypatch):
    path = tmp_path / "ViT.pt"
    traced = torch.jit.trace(tiny, (torch.randn(1, 3, 32, 32), cliplab.tokenize("a")))
    traced.save(path)
    with pytest.raises(InputError, match="not one of OpenAI's"):
        cliplab.load(path)
    monkeypatch.setattr(
        checkpoints, "OPENAI_SHA256", {hashlib.sha256(path.read_bytes()).hexdigest()}
    )
    assert same_weights(tiny, cliplab.load(path)[0])


@pytest.mark.parametrize("name", ["cut.safetensors", "cut.pt"])
@pytest.mark.parametrize("size", [0, 5000])
def test_damaged_files(tiny_file, tmp_path, name, size):
    (tmp_path / name).write_bytes(tiny_file.read_bytes()[:size])
    with pytest.raises(InputError, match="damaged"):
        cliplab.load(tmp_path / name)


@pytest.mark.parametrize(("config", "kind"), [({}, "GELU"), ({"quick_gelu": True}, "QuickGELU")])
def test_open_clips_activation_is_kept(tiny, tmp_path, config, kind):
    save_file(tiny.state_dict(), tmp_path / "open_clip_model.safetensors")
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    model, _ = cliplab.load(tmp_path / "open_clip_model.safetensors")
    assert type(model.transformer.resblocks[0].mlp.gelu).__name__ == kind


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_missing_device_lists_the_others():
    with pytest.raises(InputError, match=r"cuda is not available\. These work: cpu"):
        cliplab.load(device="cuda")
