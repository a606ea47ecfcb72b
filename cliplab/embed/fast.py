"""The image tower behind --fast: int8 on ONNX Runtime, or half precision on a GPU."""

import json
import logging
import random
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cliplab import ROOT
from cliplab.console import note, progress
from cliplab.data.images import read_image
from cliplab.data.preprocess import Preprocess
from cliplab.embed import shortcuts
from cliplab.embed.batches import Tower, agrees, exact_image_tower
from cliplab.embed.cache import engine_folder
from cliplab.embed.fingerprint import tower_fingerprint
from cliplab.embed.int8 import use_int8
from cliplab.errors import InputError, require_extra
from cliplab.files import atomic
from cliplab.model import CLIP, VisionTransformer

SAMPLE_PHOTOS = ("astronaut.jpg", "cat.jpg", "coffee.jpg", "rocket.jpg")
LOWEST_COSINE = 0.98  # to float32, on each of the check pictures
KEPT_ENGINES = 3


def check_supported(model: CLIP) -> None:
    """Refuse before any work is done."""
    if model.logit_scale.device.type != "cpu":
        return
    if not isinstance(model.visual, VisionTransformer):
        raise InputError("--fast needs one of the ViT models. Leave it out for this model.")
    require_extra("fast", "onnxruntime", "onnxscript")


def fast_image_tower(model: CLIP, count: int) -> Tower:
    """The fast tower for the model's device."""
    if model.logit_scale.device.type != "cpu":
        return half_precision(exact_image_tower(model, count))
    fingerprint = tower_fingerprint(model, "image", export)
    if fingerprint is None:
        raise InputError("--fast cannot export a model with hooks. Remove them, or leave it out.")
    path = engine_folder() / f"{fingerprint.hex()}.onnx"
    # A stored engine may be damaged, or come from a machine that shares the folder.
    with suppress(Exception):
        return open_checked(path, model, pictures=1)
    engine = export(model)
    tower = open_checked(engine, model, pictures=8)
    store(engine, path)
    return tower


def half_precision(tower: Tower) -> Tower:
    def run(images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, dtype=torch.float16):
            return tower(images)

    return run


def export(model: CLIP) -> bytes:
    """The user's own image tower as an int8 ONNX file, with float32 features to check it by."""
    note("Preparing --fast for this model. This happens once.")
    size = model.visual.input_resolution
    checks = sample_pictures(size, count=8, seed=1)
    plain = shortcuts.twin(model).visual
    tower = shortcuts.twin(model).visual
    with progress("Preparing", 3, "step") as bar, torch.no_grad():
        expected = plain(checks)
        bar.update()
        use_int8(tower)
        tower(sample_pictures(size, count=32, seed=0))
        if agrees(lambda: shortcuts.class_token_only(model).visual, plain, checks[:1]):
            shortcuts.finish_only(tower.transformer, torch.tensor([0]))
        bar.update()
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        logging.getLogger("onnxscript").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                tower.eval(),
                (checks[:3],),
                input_names=["images"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
    program.model.metadata_props["expected"] = json.dumps(expected.tolist())
    return program.model_proto.SerializeToString()


def open_checked(engine: Path | bytes, model: CLIP, pictures: int) -> Tower:
    """The engine, if on this processor it is close to float32 on that many pictures."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each core runs batches of its own
    session = onnxruntime.InferenceSession(engine, options, providers=["CPUExecutionProvider"])

    def tower(images: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {"images": images.numpy()})[0])

    expected = torch.tensor(json.loads(session.get_modelmeta().custom_metadata_map["expected"]))
    found = tower(sample_pictures(model.visual.input_resolution, pictures, seed=1))
    worst = F.cosine_similarity(found, expected[:pictures]).min()
    if not worst >= LOWEST_COSINE:
        raise InputError(
            f"--fast is off for this model on this processor: its cosine to float32 is "
            f"{worst:.3f}, and {LOWEST_COSINE} is needed. Leave --fast out."
        )
    return tower


def store(engine: bytes, path: Path) -> None:
    """Keep the engine for next time, in place of the oldest."""
    try:
        with atomic(path) as draft:
            draft.write_bytes(engine)
        by_age = sorted(path.parent.glob("*.onnx"), key=lambda file: file.stat().st_mtime)
        for old in by_age[:-KEPT_ENGINES]:
            old.unlink(missing_ok=True)
    except OSError as error:
        note(f"Cannot write to {path.parent} ({error.strerror}), so --fast is not kept.")


def sample_pictures(size: int, count: int, seed: int) -> Tensor:
    """Crops of the project's photos, sharp and blurred, in true and swapped colours."""
    photos = [read_image(ROOT / "photos" / name) for name in SAMPLE_PHOTOS[:count]]
    dice = random.Random(seed)
    pictures = []
    for i in range(count):
        photo = photos[i % len(photos)]
        side = int(min(photo.size) * dice.uniform(0.35, 1))
        left, top = dice.randint(0, photo.width - side), dice.randint(0, photo.height - side)
        detail = (size, 32, size, 64)[i // 4 % 4]
        picture = photo.resize((detail, detail), box=(left, top, left + side, top + side))
        if i >= 16:
            picture = Image.merge("RGB", dice.sample(picture.split(), 3))
        pictures.append(Preprocess(size)(picture))
    return torch.stack(pictures)
