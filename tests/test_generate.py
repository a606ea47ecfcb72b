"""Text to image, and the export to transformers."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from conftest import with_gelu
from huggingface_hub.utils import filter_repo_objects
from PIL import Image
from tiny_models import save_pipeline

import cliplab
from cliplab.generate import diffusion
from cliplab.generate.clip_only import paint_text
from cliplab.generate.export import export_text_tower
from cliplab.generate.pipeline import find_pipeline, hidden_states, load_pipeline, own_text_tower
from cliplab.towers.convert import with_long_text

TEXTS = ["A cabin in the snow!", "an axolotl's 25th café, " * 5]


def assert_exports(model, folder):
    export_text_tower(model, folder)
    peer = transformers.CLIPTextModelWithProjection.from_pretrained(folder)
    reader = transformers.AutoTokenizer.from_pretrained(folder)
    ids = reader(TEXTS, padding="max_length", return_tensors="pt").input_ids
    ours = cliplab.tokenize(TEXTS, model.context_length)
    assert torch.equal(ids, ours.masked_fill((ours == 49407).cumsum(1) > 0, 49407))
    with torch.no_grad():
        result = peer(ids)
        assert (result.last_hidden_state - hidden_states(model, ids)).abs().max() < 1e-4
        assert (result.text_embeds - model.encode_text(ours)).abs().max() < 1e-4
        bare = transformers.CLIPTextModel.from_pretrained(folder)
        assert torch.equal(bare(ids).last_hidden_state, result.last_hidden_state)


def test_the_real_tower_in_transformers(real, tmp_path):
    assert_exports(real, tmp_path)


def test_a_changed_tower_in_transformers(tiny, tmp_path, run, tiny_file):
    assert_exports(with_gelu(with_long_text(tiny)), tmp_path)
    assert "not empty" in run("export", f"--model={tiny_file}", f"--out={tmp_path}").err
    assert run("export", f"--model={tiny_file}", f"--out={tmp_path / 'new'}").status == 0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_pipeline(tmp_path_factory.mktemp("diffusion"), strict=False)


@pytest.mark.parametrize("guidance", [1, 7.5, 15])
def test_our_tower_and_guidance_give_the_pipelines_own_image(folder, guidance):
    pipeline = load_pipeline(str(folder))
    prompts = diffusion.encode_prompts(pipeline, own_text_tower(pipeline.text_encoder), *TEXTS)
    sample = diffusion.diffuse(pipeline, prompts, guidance, steps=4, seed=3)

    def theirs(scale):
        settings = {"guidance_scale": scale, "generator": torch.Generator().manual_seed(3)}
        image = pipeline(TEXTS[0], negative_prompt=TEXTS[1], num_inference_steps=4, **settings)
        return np.asarray(image.images[0], dtype=int)

    assert np.abs(theirs(guidance) - np.asarray(sample.image)).max() <= 1
    assert np.abs(theirs(guidance + 3) - np.asarray(sample.image)).max() > 1
    assert not sample.blocked


def test_a_sweep_is_one_grid(run, folder, tiny_file, tmp_path):
    common = ("generate", "a", "cabin", f"--pipeline={folder}", f"--model={tiny_file}", "--json")
    sweep = ("--guidance=1,7.5,15", "--steps=2,3", f"--out={tmp_path}")
    result = json.loads(run(*common, *sweep).out)
    settings = [(row["steps"], row["guidance"]) for row in result["images"]]
    assert settings == [(steps, scale) for steps in (2, 3) for scale in (1, 7.5, 15)]
    assert len({row["cosine"] for row in result["images"]}) == 6
    assert np.divide(Image.open(result["picture"]).size, 300).round().tolist() == [3, 2]

    own = json.loads(
        run(*common, "--steps=3", f"--text_model={tiny_file}", f"--out={tmp_path}").out
    )
    assert own["images"][0] == pytest.approx(result["images"][4], abs=1e-4)
    assert "width 64" in run(*common, "--text_model=ViT-B/32", f"--out={tmp_path}").err
    assert "75 fit" in run(*common, "--negative_prompt=" + "no " * 80, f"--out={tmp_path}").err


def test_the_safety_checker_is_on(run, tiny_file, tmp_path):
    pipeline = f"--pipeline={save_pipeline(tmp_path, strict=True)}"
    ran = run("generate", "cat", pipeline, f"--model={tiny_file}", "--steps=2", f"--out={tmp_path}")
    assert "blocked" in ran.out
    assert not np.asarray(Image.open(tmp_path / "generated.png")).any()


def test_a_damaged_pipeline(run, folder, tiny_file, tmp_path):
    shutil.copytree(folder, tmp_path / "copy")
    next(tmp_path.glob("copy/unet/*.safetensors")).write_bytes(b"cut")
    for pipeline in (tmp_path, tmp_path / "copy"):
        ran = run("generate", "a", f"--pipeline={pipeline}", f"--model={tiny_file}")
        assert "not a whole Stable Diffusion" in ran.err


def test_a_download_tells_its_size_first_and_takes_one_copy(folder, monkeypatch, capsys):
    needed = [path.relative_to(folder).as_posix() for path in folder.rglob("*.*")]
    spare = ["v1-5-pruned.safetensors", "unet/diffusion_pytorch_model.bin"]
    spare += ["unet/diffusion_pytorch_model.non_ema.safetensors", "vae/model.fp16.safetensors"]

    def hub(name, allow_patterns, dry_run=False, local_files_only=False):
        files = list(filter_repo_objects(needed + spare, allow_patterns=allow_patterns))
        assert files == needed
        if dry_run:
            return [SimpleNamespace(file_size=1e6, will_download=True) for _ in files]
        assert f"Downloading {len(needed)} MB" in capsys.readouterr().err
        return folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub)
    assert find_pipeline("some/model") == folder


def test_clip_alone_paints_towards_the_prompt(real):
    encoder, prompts = cliplab.Encoder(real), ["a strawberry", "a forest"]
    pictures = [paint_text(encoder, prompt, steps=10) for prompt in prompts]
    images, texts = encoder.images(pictures), encoder.texts(prompts)
    cosines = torch.cosine_similarity(images[:, None], texts[None], dim=2)
    assert cosines.argmax(dim=1).tolist() == [0, 1]


def test_the_seed_decides_the_picture(run, tiny_file, tmp_path):
    for seed in (0, 0, 1):
        flags = (f"--model={tiny_file}", "--steps=3", f"--seed={seed}", f"--out={tmp_path}")
        assert run("generate", "a cabin", "--negative_prompt=fog", *flags).status == 0
    first, again, other = (tmp_path / f"generated{n}.png" for n in ("", "-2", "-3"))
    assert first.read_bytes() == again.read_bytes() != other.read_bytes()
