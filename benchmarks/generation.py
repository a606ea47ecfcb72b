"""Images from CLIP alone, judged by a model that did not guide them.

uv run --group benchmark python -m benchmarks.generation FOLDER
"""

import sys
from pathlib import Path

import torch.nn.functional as F

import cliplab
from benchmarks.timing import CLIPLAB, process
from cliplab.evaluate.sheet import contact_sheet
from cliplab.files import check_new_folder

PROMPTS = [
    *("a cabin in the snow", "a volcano erupting at night", "a bowl of strawberries"),
    *("a lighthouse in a storm", "a tiger in the jungle", "a field of sunflowers"),
    *("a steam train", "a coral reef with fish", "a medieval castle", "an owl on a branch"),
]


def main(folder: Path) -> None:
    check_new_folder(folder)
    paths = [folder / f"{prompt}.png" for prompt in PROMPTS]
    for prompt, path in zip(PROMPTS, paths, strict=True):
        print(f"{prompt}: {process(*CLIPLAB, 'generate', prompt, f'--out={path}')}", flush=True)
    judge = cliplab.Encoder(cliplab.load("ViT-B/16")[0])
    chosen = (judge.images(paths) @ F.normalize(judge.texts(PROMPTS)).T).argmax(dim=1).tolist()
    print(f"ViT-B/16 matches {sum(i == j for i, j in enumerate(chosen))} of {len(PROMPTS)}")
    contact_sheet(paths, PROMPTS, size=224, columns=5).save(folder / "all.jpg", quality=88)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
