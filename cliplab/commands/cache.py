"""`cliplab cache`: the cache's size, and clearing it."""

import argparse

from cliplab.embed.cache import SHEET_NAME, Cache, engine_folder
from cliplab.files import cache_folder


def main(args: argparse.Namespace) -> None:
    cache = Cache()
    if args.clear:
        cache.clear()
        for file in [*engine_folder().glob("*.onnx"), *cache_folder().glob(SHEET_NAME)]:
            file.unlink()
    features = cache.path.stat().st_size if cache.path.exists() else 0
    engines = sum(engine.stat().st_size for engine in engine_folder().glob("*.onnx"))
    print(cache.path.parent)
    print(f"  features  {features / 1e6:6.0f} MB, of at most {cache.limit / 1e6:.0f}")
    print(f"  --fast    {engines / 1e6:6.0f} MB")
