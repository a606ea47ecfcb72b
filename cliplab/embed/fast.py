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

from cliplab.console import note, progress
from cliplab.data.images import read_image
from cliplab.data.preprocess import Preprocess
from cliplab.embed.batches import exact_image_tower
from cliplab.embed.cache import engine_folder
from cliplab.embed.fingerprint import Undescribable, tower_fingerprint
from cliplab.embed.int8 import with_int8_layers
from cliplab.embed.shortcuts import PrunedBlock, Tower, pruned_if_valid, with_pruned_last_block
from cliplab.errors import InputError, require_extra
from cliplab.files import atomic, private_cache_folder
from cliplab.loaded_model import LoadedModel
from cliplab.model import VisionTransformer
from cliplab.project import ROOT
from cliplab.towers.copies import copy_sharing_weights

SAMPLE_PHOTOS = ("astronaut.jpg", "cat.jpg", "coffee.jpg", "rocket.jpg")
MIN_COSINE = 0.98  # to float32, on each of the check pictures
KEPT_ENGINES = 3


def check_supported(model: LoadedModel) -> None:
    """Refuse before any work is done."""
    if model.device.type != "cpu":
        return
    if not isinstance(model.network.visual, VisionTransformer):
        raise InputError("--fast needs one of the ViT models. Leave it out for this model.")
    require_extra("fast", "onnxruntime", "onnxscript")


def fast_image_tower(model: LoadedModel, count: int) -> Tower:
    """The fast tower for the model's device."""
    if model.device.type != "cpu":
        return half_precision(exact_image_tower(model, count))
    try:
        fingerprint = tower_fingerprint(model, "image", "fast")
    except Undescribable as obstacle:
        raise InputError(f"--fast cannot keep a model that has {obstacle}. Leave it out.") from None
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


def export(model: LoadedModel) -> bytes:
    """The user's own image tower as an int8 ONNX file, with float32 features to check it by."""
    note("Preparing --fast for this model. This happens once.")
    checks = sample_pictures(model.preprocess, count=8, seed=1)
    plain = copy_sharing_weights(model.network.visual)
    with progress("Preparing", 3, "step") as bar, torch.no_grad():
        expected = plain(checks)
        bar.update()
        tower = with_int8_layers(plain)
        tower(sample_pictures(model.preprocess, count=32, seed=0))
        if any(isinstance(layer, PrunedBlock) for layer in pruned_if_valid(plain).modules()):
            tower = with_pruned_last_block(tower)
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


def open_checked(engine: Path | bytes, model: LoadedModel, pictures: int) -> Tower:
    """The engine, if on this processor it is close to float32 on that many pictures."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each core runs batches of its own
    session = onnxruntime.InferenceSession(engine, options, providers=["CPUExecutionProvider"])

    def tower(images: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {"images": images.numpy()})[0])

    expected = torch.tensor(json.loads(session.get_modelmeta().custom_metadata_map["expected"]))
    found = tower(sample_pictures(model.preprocess, pictures, seed=1))
    worst = F.cosine_similarity(found, expected[:pictures]).min()
    if not worst >= MIN_COSINE:
        raise InputError(
            f"--fast is off for this model on this processor: its cosine to float32 is "
            f"{worst:.3f}, and {MIN_COSINE} is needed. Leave --fast out."
        )
    return tower


def store(engine: bytes, path: Path) -> None:
    """Keep the engine for next time, in place of the oldest."""
    try:
        private_cache_folder()
        with atomic(path) as draft:
            draft.write_bytes(engine)
        by_age = sorted(path.parent.glob("*.onnx"), key=lambda file: file.stat().st_mtime)
        for old in by_age[:-KEPT_ENGINES]:
            old.unlink(missing_ok=True)
    except OSError as error:
        note(f"Cannot write to {path.parent} ({error.strerror}), so --fast is not kept.")


def sample_pictures(preprocess: Preprocess, count: int, seed: int) -> Tensor:
    """Crops of the project's photos, sharp and blurred, in true and swapped colours."""
    photos = [read_image(ROOT / "photos" / name) for name in SAMPLE_PHOTOS[:count]]
    size, generator = preprocess.size, random.Random(seed)
    pictures = []
    for i in range(count):
        photo = photos[i % len(photos)]
        side = int(min(photo.size) * generator.uniform(0.35, 1))
        left, top = (
            generator.randint(0, photo.width - side),
            generator.randint(0, photo.height - side),
        )
        detail = (size, 32, size, 64)[i // 4 % 4]
        picture = photo.resize((detail, detail), box=(left, top, left + side, top + side))
        if i >= 16:
            picture = Image.merge("RGB", generator.sample(picture.split(), 3))
        pictures.append(preprocess(picture))
    return torch.stack(pictures)
