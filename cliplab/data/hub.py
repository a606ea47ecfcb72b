"""Files from Hugging Face. A file that is already here costs no network request."""

from dataclasses import dataclass
from pathlib import Path

from cliplab.console import note
from cliplab.errors import InputError
from cliplab.files import data_folder


@dataclass(frozen=True)
class HubFile:
    """A file on Hugging Face, and its place in a data folder."""

    repository: str
    filename: str
    place: str
    kind: str = "model"
    revision: str = "main"

    def find(self, data_dir: str | Path | None = None) -> Path | None:
        """The copy in the data folder or in Hugging Face's cache, if there is one."""
        folder = data_folder(data_dir)
        if folder and (folder / self.place).is_file():
            return folder / self.place

        # The cache's documented layout. Importing the hub's client takes 0.2 s.
        from huggingface_hub.constants import HF_HUB_CACHE

        home = Path(HF_HUB_CACHE, f"{self.kind}s--{self.repository.replace('/', '--')}")
        branch = home / "refs" / self.revision
        commit = branch.read_text() if branch.is_file() else self.revision
        cached = home / "snapshots" / commit / self.filename
        return cached if cached.is_file() else None

    def download(self) -> Path:
        """A new copy in Hugging Face's cache, which keeps only whole files."""
        from huggingface_hub import hf_hub_download

        note(f"Downloading {self.filename} from {self.repository}. This happens once.")
        try:
            return Path(
                hf_hub_download(
                    self.repository, self.filename, revision=self.revision, repo_type=self.kind
                )
            )
        except Exception as error:  # each HTTP library under the hub has errors of its own
            raise InputError(
                f"Could not download {self.repository} ({type(error).__name__}). Check the "
                "network and the free disk space. Or run `cliplab download DIR` on another "
                f"machine, copy DIR here, and pass --data_dir=DIR: it must hold {self.place}."
            ) from error

    def fetch(self, data_dir: str | Path | None = None) -> Path:
        """A local copy, downloaded if need be."""
        return self.find(data_dir) or self.download()


def openai_weights(repository: str, revision: str, stem: str) -> HubFile:
    """OpenAI's released weights, as the timm project keeps them."""
    filename, place = "open_clip_model.safetensors", f"models/{stem}.safetensors"
    return HubFile(f"timm/{repository}.openai", filename, place, revision=revision)


MODELS = {
    "ViT-B/32": openai_weights(
        "vit_base_patch32_clip_224", "a6f597a30f7b82c51704746581f9a4e41421e878", "ViT-B-32"
    ),
    "ViT-B/16": openai_weights(
        "vit_base_patch16_clip_224", "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d", "ViT-B-16"
    ),
    "ViT-L/14": openai_weights(
        "vit_large_patch14_clip_224", "18d0535469bb561bf468d76c1d73aa35156c922b", "ViT-L-14"
    ),
    "RN50": openai_weights("resnet50_clip", "ec3d92cf63a5f9d591f0d611b736895966c73076", "RN50"),
}


def model_name(text: str) -> str | None:
    """The model that `text` names, in any letter case and with - or /."""
    spelled = text.lower().replace("/", "-")
    return next((name for name in MODELS if name.lower().replace("/", "-") == spelled), None)
