"""Files from a data set's own server."""

import hashlib
import http.client
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from cliplab.console import note, progress
from cliplab.data.hub import is_offline
from cliplab.errors import InputError
from cliplab.files import atomic, cache_folder, data_folder, private_cache_folder

TIMEOUT_SECONDS = 30  # of silence, unless HF_HUB_DOWNLOAD_TIMEOUT is set


def timeout_seconds() -> int:
    return int(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or TIMEOUT_SECONDS)


@dataclass(frozen=True)
class WebFile:
    """A file at a URL. `place` is its path within a data folder."""

    url: str
    place: str
    md5: str | None = None  # where its authors have published one

    def fetch(self, data_dir: str | Path | None = None) -> Path:
        """The copy in the data folder or in the cache, downloaded if need be."""
        for folder in filter(None, (data_folder(data_dir), cache_folder() / "downloads")):
            if (folder / self.place).is_file():
                return folder / self.place
        path = private_cache_folder() / "downloads" / self.place
        try:
            if is_offline():
                raise OSError("HF_HUB_OFFLINE is set")
            with atomic(path) as draft:
                self.download(draft)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(
                f"Could not download {self.url} ({error}). Get that file in another way, save it "
                f"as DIR/{self.place}, and pass --data_dir=DIR."
            ) from None
        return path

    def download(self, path: Path) -> None:
        digest = hashlib.md5(usedforsecurity=False)
        with urllib.request.urlopen(self.url, timeout=timeout_seconds()) as response:
            size = int(response.headers.get("Content-Length", 0))
            note(f"Downloading {self.url} ({size / 1e6:,.0f} MB). This happens once.")
            with path.open("wb") as file, progress("Downloading", size // 2**20 + 1, "MB") as bar:
                while chunk := response.read(2**20):
                    file.write(chunk)
                    digest.update(chunk)
                    bar.update()
        if path.stat().st_size < size:
            raise OSError("it was cut off")
        if self.md5 not in (None, digest.hexdigest()):
            raise OSError("its checksum was wrong")
