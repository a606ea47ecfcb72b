"""What weights do not tell comes from a config or from the user, and is never guessed."""

import json

import open_clip
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file

import cliplab
from cliplab.errors import InputError
from cliplab.towers.lineage import descends_from_openai

VISION = {"layers": 2, "width": 64, "patch_size": 8, "image_size": 32}
TEXT = {"width": 64, "heads": 1, "layers": 2}
TEXTS = ["a cat", "a rocket on its pad"]


def published(folder, vision=(), text=(), pixels=(), has_config=True, **options):
    """An open_clip model and its preprocessing, saved in the folder as its authors would."""
    torch.manual_seed(0)
    design = {"embed_dim": 24, "vision_cfg": VISION | dict(vision), "text_cfg": TEXT | dict(text)}
    model = open_clip.CLIP(**design, **options).eval()
    save_file(model.state_dict(), folder / "model.safetensors")
    if has_config:
        config = {"model_cfg": design | options, "preprocess_cfg": dict(pixels)}
        (folder / "open_clip_config.json").write_text(json.dumps(config))
    return model, open_clip.image_transform(32, is_train=False, **dict(pixels))


@torch.no_grad()
def assert_same_features(ours, theirs, preprocess, photo):
    encoder, images = cliplab.Encoder(ours), preprocess(Image.open(photo))[None]
    expected = theirs.encode_image(images, normalize=True)
    torch.testing.assert_close(F.normalize(encoder.images([photo])), expected)
    expected = theirs.encode_text(cliplab.tokenize(TEXTS), normalize=True)
    torch.testing.assert_close(F.normalize(encoder.texts(TEXTS)), expected)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"quick_gelu": True},
        {"vision": {"width": 320, "head_width": 80}},
        {"text": {"heads": 4}},
        {"pixels": {"mean": [0.5] * 3, "std": [0.5] * 3}, "quick_gelu": True},
        {"vision": {"patch_dropout": 0.5, "final_ln_after_pool": True}},
        {"pixels": {"resize_mode": "squash", "interpolation": "bilinear"}},
    ],
    ids=["GELU", "QuickGELU", "heads 80 wide", "text heads", "mean", "no effect", "squashed"],
)
def test_a_config_is_honoured_and_survives_saving(tmp_path, photos, changes):
    theirs = published(tmp_path, **changes)
    ours, preprocess = cliplab.load(tmp_path / "model.safetensors")
    assert_same_features(ours, *theirs, photos[1])
    torch.testing.assert_close(preprocess(photos[1]), theirs[1](Image.open(photos[1])))
    cliplab.save(ours, tmp_path / "copy/mine.pt")
    assert_same_features(cliplab.load(tmp_path / "copy/mine.pt")[0], *theirs, photos[1])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"vision": {"pool_type": "avg"}}, "vision_cfg.pool_type"),
        ({"vision": {"norm_kwargs": {"eps": 1e-3}}}, "norm_kwargs"),
        ({"vision": {"act_kwargs": {"approximate": "tanh"}}}, "act_kwargs"),
        ({"text": {"pool_type": "last"}}, "text_cfg.pool_type"),
        ({"text": {"no_causal_mask": True}}, "no_causal_mask"),
        ({"text": {"hf_tokenizer_name": "bert-base-uncased"}}, "hf_tokenizer_name"),
        ({"pixels": {"resize_mode": "longest"}}, "resize_mode"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_model_py_lacks_is_refused(tmp_path, changes, cause):
    published(tmp_path, **changes)
    with pytest.raises(InputError, match=cause):
        cliplab.load(tmp_path / "model.safetensors")


def test_another_models_config_is_refused(tmp_path, tiny):
    published(tmp_path, vision={"layers": 3})
    torch.save(tiny.state_dict(), tmp_path / "other.pt")
    with pytest.raises(InputError, match="layers as 3, and the weights beside it have 2"):
        cliplab.load(tmp_path / "other.pt")


def test_unknown_weights_without_a_config_need_their_activation(tmp_path, photos, run):
    theirs = published(tmp_path, has_config=False)
    words = ("classify", f"--image_path={photos[1]}", f"--model={tmp_path / 'model.safetensors'}")
    message = run(*words).err
    assert "open_clip_config.json" in message and "--activation=gelu" in message
    assert run(*words, "--activation=gelu").status == 0
    ours = cliplab.load(tmp_path / "model.safetensors", activation="gelu")[0]
    assert_same_features(ours, *theirs, photos[1])


def test_a_width_that_openai_never_had_needs_a_config(tmp_path):
    published(tmp_path, vision={"width": 160, "head_width": 80}, has_config=False)
    with pytest.raises(InputError, match="how wide its heads are"):
        cliplab.load(tmp_path / "model.safetensors", activation="gelu")


def test_a_fine_tune_of_openais_weights_opens_as_quick_gelu(real, tmp_path):
    torch.manual_seed(0)
    weights = real.state_dict()
    for key in [key for key in weights if key.endswith("c_fc.weight")]:
        weights[key] = weights[key] + 0.3 * weights[key].std() * torch.randn_like(weights[key])
    torch.save({key: value.half() for key, value in weights.items()}, tmp_path / "tuned.pt")
    model = cliplab.load(tmp_path / "tuned.pt")[0]
    assert type(model.transformer.resblocks[0].mlp.gelu).__name__ == "QuickGELU"


@pytest.mark.parametrize("tower", ["", "visual."])
def test_a_tower_from_another_start_is_not_openais(real, tower):
    key, weights = f"{tower}transformer.resblocks.5.mlp.c_fc.weight", real.state_dict()
    assert descends_from_openai(weights)
    assert not descends_from_openai(weights | {key: weights[key].roll(1, dims=0)})
