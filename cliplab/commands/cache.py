"""`cliplab cache`: the cache's size, and clearing it."""

import argparse

from cliplab.embed.cache import SHEET_NAME, Cache
from cliplab.files import cache_folder


def main(args: argparse.Namespace) -> None:
    cache = Cache()
    if args.clear:
        cache.clear()
        # Version 0.2.0 kept its --fast engines in the folder int8.
        for file in [*cache_folder().glob("int8/*.onnx"), *cache_folder().glob(SHEET_NAME)]:
            file.unlink()
    size = cache.path.stat().st_size if cache.path.exists() else 0
    print(cache.path.parent)
    print(f"  features  {size / 1e6:6.0f} MB, of at most {cache.limit / 1e6:.0f}")
