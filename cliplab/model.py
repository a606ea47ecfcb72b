"""Makes `cliplab.model` another name for the project's model.py. See project.py."""

import sys
from typing import TYPE_CHECKING

from cliplab.project import import_file

if TYPE_CHECKING:
    from model import *  # noqa: F403
else:
    sys.modules[__name__] = import_file("model.py")
