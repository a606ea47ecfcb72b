"""Show the size of the embedding cache, or clear it. Downloaded weights and data stay."""

from cliplab.commands import flags
from cliplab.commands.error_handling import command
from cliplab.embed.cache import SHEET_NAME, Cache, engine_folder
from cliplab.files import cache_folder


@command
def main() -> None:
    parser = flags.Parser(__doc__)
    parser.add_argument("--clear", action="store_true", help="delete all that it holds")
    args = parser.parse_args()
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
