"""Makes `cliplab.eval_cifar100` another name for the project's eval_cifar100.py. See project.py."""

import sys
from typing import TYPE_CHECKING

from cliplab.project import import_file

if TYPE_CHECKING:
    from eval_cifar100 import *  # noqa: F403
else:
    sys.modules[__name__] = import_file("eval_cifar100.py")
