"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009): their class names, and where the images are."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from cliplab.console import note
from cliplab.data.hub import DamagedFileError, HubFile, is_offline
from cliplab.data.images import ImageSource
from cliplab.data.web import timeout_seconds
from cliplab.errors import InputError
from cliplab.files import cache_folder, data_folder, private_cache_folder

CIFAR10_CLASSES = "airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck"

# The superclasses are worded to follow "a type of".
CIFAR100_FAMILIES = {
    "aquatic mammal": "beaver, dolphin, otter, seal, whale",
    "fish": "aquarium fish, flatfish, ray, shark, trout",
    "flower": "orchid, poppy, rose, sunflower, tulip",
    "food container": "bottle, bowl, can, cup, plate",
    "fruit or vegetable": "apple, mushroom, orange, pear, sweet pepper",
    "household electrical device": "clock, keyboard, lamp, telephone, television",
    "household furniture": "bed, chair, couch, table, wardrobe",
    "insect": "bee, beetle, butterfly, caterpillar, cockroach",
    "large carnivore": "bear, leopard, lion, tiger, wolf",
    "large man-made outdoor thing": "bridge, castle, house, road, skyscraper",
    "large natural outdoor scene": "cloud, forest, mountain, plain, sea",
    "large omnivore or herbivore": "camel, cattle, chimpanzee, elephant, kangaroo",
    "medium-sized mammal": "fox, porcupine, possum, raccoon, skunk",
    "non-insect invertebrate": "crab, lobster, snail, spider, worm",
    "person": "baby, boy, girl, man, woman",
    "reptile": "crocodile, dinosaur, lizard, snake, turtle",
    "small mammal": "hamster, mouse, rabbit, shrew, squirrel",
    "tree": "maple tree, oak tree, palm tree, pine tree, willow tree",
    "vehicle": "bicycle, bus, motorcycle, pickup truck, train, "
    "lawn mower, rocket, streetcar, tank, tractor",
}
SUPERCLASS = {
    name: family for family, names in CIFAR100_FAMILIES.items() for name in names.split(", ")
}


@dataclass(frozen=True)
class Cifar:
    """How one of the two data sets is stored, on Hugging Face and by torchvision."""

    name: str
    classes: list[str]  # in the order of their labels, which is alphabetical
    hub_folder: str
    label_column: str
    torchvision_folder: str
    torchvision_files: dict[str, list[str]]

    def hub_file(self, split: str) -> HubFile:
        """The parquet file of "train" or "test"."""
        file = f"{split}-00000-of-00001.parquet"
        repository = f"uoft-cs/{self.name}"
        return HubFile(repository, f"{self.hub_folder}/{file}", f"{self.name}/{file}", "dataset")


CIFAR = {
    "cifar10": Cifar(
        "cifar10",
        CIFAR10_CLASSES.split(", "),
        hub_folder="plain_text",
        label_column="label",
        torchvision_folder="cifar-10-batches-py",
        torchvision_files={"train": [f"data_batch_{i}" for i in "12345"], "test": ["test_batch"]},
    ),
    "cifar100": Cifar(
        "cifar100",
        sorted(SUPERCLASS),
        hub_folder="cifar100",
        label_column="fine_label",
        torchvision_folder="cifar-100-python",
        torchvision_files={"train": ["train"], "test": ["test"]},
    ),
}

Examples = tuple[list[ImageSource], list[int]]


def read_cifar(cifar: Cifar, split: str, data_dir: str | Path | None) -> Examples:
    """The images and labels: from this machine, else Hugging Face, else CIFAR's own server."""
    given = data_folder(data_dir)
    file = cifar.hub_file(split)
    if path := file.find_in(given):
        return read_parquet(cifar, path)
    fallback = cache_folder() / "torchvision"
    for root in [given, given / cifar.name, given.parent, fallback] if given else [fallback]:
        if (root / cifar.torchvision_folder).is_dir():
            return read_batches(cifar, split, root)
    try:
        path = file.fetch(data_dir)
    except InputError as hub_error:
        if is_offline() or isinstance(hub_error, DamagedFileError):
            raise
        note("Hugging Face did not answer. Trying CIFAR's own server, which can be slow.")
        if not download_batches(cifar, private_cache_folder() / fallback.name):
            raise
        return read_batches(cifar, split, fallback)
    return read_parquet(cifar, path)


def download_batches(cifar: Cifar, root: Path) -> bool:
    """Whether torchvision's download worked. It is moved into `root` only when it is complete."""
    import http.client
    import socket
    import tempfile

    import torchvision

    root.mkdir(exist_ok=True)
    # torchvision has no timeout of its own, so it gets the default for new sockets.
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(timeout_seconds())
    try:
        with tempfile.TemporaryDirectory(dir=root) as draft:
            getattr(torchvision.datasets, cifar.name.upper())(draft, download=True)
            Path(draft, cifar.torchvision_folder).rename(root / cifar.torchvision_folder)
    except (OSError, RuntimeError, http.client.HTTPException):
        return False
    finally:
        socket.setdefaulttimeout(previous_timeout)
    return True


def read_parquet(cifar: Cifar, path: Path) -> Examples:
    """The examples in a Hugging Face file. The images stay encoded until they are needed."""
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(path).read(["img", cifar.label_column])
        images = [cell["bytes"] for cell in table["img"].to_pylist()]
        return images, table[cifar.label_column].to_pylist()
    except (pyarrow.ArrowException, KeyError, OSError) as error:
        raise InputError(f"{path} is not a whole {cifar.name} file. Copy it again.") from error


def read_batches(cifar: Cifar, split: str, root: Path) -> Examples:
    """The examples in a torchvision folder."""
    images: list[ImageSource] = []
    labels: list[int] = []
    for name in cifar.torchvision_files[split]:
        path = root / cifar.torchvision_folder / name
        try:
            with path.open("rb") as file:
                batch = ArrayUnpickler(file, encoding="latin1").load()
            pixels = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            labels += batch[f"{cifar.label_column}s"]
        except (pickle.UnpicklingError, EOFError, KeyError, ValueError) as error:
            raise InputError(f"{path} is not a whole CIFAR file. Copy it again.") from error
        images += [Image.fromarray(image) for image in pixels]
    return images, labels


class ArrayUnpickler(pickle.Unpickler):
    """CIFAR's files are pickles, and a pickle can run code. This one only builds arrays."""

    def find_class(self, module: str, name: str) -> Any:
        from_numpy = module.split(".")[0] == "numpy"
        builds_array = from_numpy and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if not (builds_array or (module, name) == ("_codecs", "encode")):
            raise pickle.UnpicklingError(f"{module}.{name} is not part of an array")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)
