"""Makes `cliplab.tokenizer` another name for the project's tokenizer.py. See project.py."""

import sys
from typing import TYPE_CHECKING

from cliplab.project import import_file

if TYPE_CHECKING:
    from tokenizer import *  # noqa: F403
else:
    sys.modules[__name__] = import_file("tokenizer.py")
