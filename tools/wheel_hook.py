"""Builds the root files into the package, so that a wheel adds no top-level `model`."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# `cliplab handout` needs the course material too.
PATTERNS = ("*.py", "*.gz", "pyproject.toml", "LICENSE", "tools/wheel_hook.py")
FOLDERS = ("docs", "notebooks", "photos")


class RootFilesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # runs the root files where they are
            return
        root = Path(self.root)
        for pattern in (*PATTERNS, *(f"{folder}/**/*.*" for folder in FOLDERS)):
            for path in root.glob(pattern):
                name = path.relative_to(root).as_posix()
                if "/." not in name:
                    build_data["force_include"][str(path)] = f"cliplab/{name}"
