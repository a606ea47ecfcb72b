"""The work that speed.py times, written for each peer in its usual way."""

import io
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

PEERS = (
    *("open_clip", "transformers", "onnxruntime", "openvino"),  # exact
    *("open_clip-bfloat16", "openvino-bfloat16", "onnxruntime-int8"),
)


@dataclass(frozen=True)
class Peer:
    preprocess: Callable[[Image.Image], Tensor]
    image_tower: Callable[[Tensor], Tensor]
    text_tower: Callable[[list[str]], Tensor]

    @torch.inference_mode()
    def images(self, files: Sequence[Any], batch: int) -> Tensor:
        def read(file: Any) -> Tensor:
            return self.preprocess(
                Image.open(io.BytesIO(file) if isinstance(file, bytes) else file)
            )

        groups = (files[i : i + batch] for i in range(0, len(files), batch))
        return torch.cat([self.image_tower(torch.stack([read(f) for f in g])) for g in groups])

    @torch.inference_mode()
    def texts(self, texts: list[str], batch: int) -> Tensor:
        return torch.cat(
            [self.text_tower(texts[i : i + batch]) for i in range(0, len(texts), batch)]
        )


def load_peer(name: str, source: str) -> Peer:
    """`source` is a repository for open_clip, and for the others a folder from `convert`."""
    if name.startswith("open_clip"):
        import open_clip

        model, _, preprocess = open_clip.create_model_and_transforms(f"hf-hub:{source}")
        tokenize = open_clip.get_tokenizer("ViT-B-32")
        dtype = torch.bfloat16 if name.endswith("bfloat16") else torch.float32
        model.to(dtype).eval()
        return Peer(
            preprocess,
            lambda x: model.encode_image(x.to(dtype)).float(),
            lambda texts: model.encode_text(tokenize(texts)),
        )

    import transformers

    tokenizer = transformers.CLIPTokenizer.from_pretrained(source)
    processor = transformers.CLIPImageProcessor()
    clip: Any = transformers.CLIPModel.from_pretrained(source)

    def pixels(image: Image.Image) -> Tensor:
        return processor(image, return_tensors="pt").pixel_values[0]

    def text_tower(texts: list[str]) -> Tensor:
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        return clip.get_text_features(**tokens).pooler_output

    if name == "transformers":
        return Peer(pixels, lambda x: clip.get_image_features(x).pooler_output, text_tower)

    import open_clip

    # The engines bring no preprocessing, so they get the faster of the two.
    preprocess = open_clip.image_transform(224, is_train=False)
    if name.startswith("openvino"):
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # sends no statistics
        import openvino

        precision = {"INFERENCE_PRECISION_HINT": "bf16" if name.endswith("bfloat16") else "f32"}
        compiled = openvino.Core().compile_model(f"{source}/onnxruntime.onnx", "CPU", precision)
        return Peer(preprocess, lambda x: torch.tensor(compiled(x.numpy())[0]), text_tower)

    import onnxruntime

    session = onnxruntime.InferenceSession(f"{source}/{name}.onnx")
    return Peer(
        preprocess, lambda x: torch.tensor(session.run(None, {"x": x.numpy()})[0]), text_tower
    )


def main(job: str, name: str, source: str, batch: str, task_file: str) -> None:
    """A whole process that prints the best label of each image, or the accuracy."""
    task = json.loads(Path(task_file).read_text(encoding="utf-8"))
    if name == "open_clip":  # it imports transformers if it can, which would cost it seconds
        sys.modules["transformers"] = None  # type: ignore[assignment]
    peer = load_peer(name, source)
    images = task["images"]
    if job == "eval":
        import pyarrow.parquet

        table = pyarrow.parquet.read_table(task["parquet"]).take(images)
        images = [cell["bytes"] for cell in table["img"].to_pylist()]
    prompts = F.normalize(peer.texts([p for group in task["prompts"] for p in group], 32))
    classes = F.normalize(prompts.unflatten(0, (len(task["prompts"]), -1)).mean(dim=1))
    best = (peer.images(images, int(batch)) @ classes.T).argmax(dim=1)
    if job == "eval":
        right = best == torch.tensor(table["fine_label"].to_pylist())
        print(json.dumps({"top1": 100 * right.float().mean().item()}))
    else:
        print(best.tolist())


if __name__ == "__main__":
    main(*sys.argv[1:])
