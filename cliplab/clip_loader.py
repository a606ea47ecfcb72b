"""Makes `cliplab.clip_loader` another name for the project's clip_loader.py. See project.py."""

import sys
from typing import TYPE_CHECKING

from cliplab.project import import_file

if TYPE_CHECKING:
    from clip_loader import *  # noqa: F403
else:
    sys.modules[__name__] = import_file("clip_loader.py")
