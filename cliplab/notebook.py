"""For notebooks: a saved edit to a lab's file takes effect in the next cell, with no restart.

IPython's own autoreload does not start in the version that Colab has.
"""

import linecache
import sys
from types import FunctionType, ModuleType

from cliplab.console import note
from cliplab.project import LABS, ROOT, module_name

running_source: dict[str, bytes] = {}  # of each lab's file, by its path in the project


def reload_on_save() -> None:
    """From now on, look for saved edits before each cell runs."""
    from IPython import get_ipython

    reload_edited_files()
    shell = get_ipython()
    if shell and reload_edited_files not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_run_cell", reload_edited_files)


def reload_edited_files(_cell: object = None) -> None:
    for file in (file for lab in LABS.values() for file in lab.files if (ROOT / file).is_file()):
        source, module = (ROOT / file).read_bytes(), sys.modules.get(module_name(file))
        if module and source != running_source.get(file, source):
            try:
                update_module(module, source)
            except Exception as error:  # it is tried again before the next cell
                note(f"{file} cannot be loaded, so its OLD code still runs. {error!r}")
                continue
        running_source[file] = source


def update_module(module: ModuleType, source: bytes) -> None:
    """Run the new source, and put its code into the old functions and classes.

    The old objects must stay, because the notebook and the toolkit hold on to them.
    """
    namespace = vars(module)
    before = dict(namespace)
    linecache.checkcache(module.__file__)  # so that tracebacks show the new lines
    try:
        exec(compile(source, module.__file__ or "", "exec"), namespace)
    except Exception:
        namespace.update(before)
        raise
    for name, old in before.items():
        new = namespace.get(name)
        if new is old or getattr(new, "__module__", None) != module.__name__:
            continue
        if isinstance(old, type) and isinstance(new, type):
            namespace[name] = update_class(old, new)
        elif isinstance(old, FunctionType) and isinstance(new, FunctionType):
            namespace[name] = update_function(old, new)


def update_function(old: FunctionType, new: FunctionType) -> FunctionType:
    if old.__closure__ or new.__closure__:  # a decorator made it, and its code is not the student's
        return new
    old.__code__ = new.__code__
    old.__defaults__, old.__kwdefaults__ = new.__defaults__, new.__kwdefaults__
    return old


def update_class(old: type, new: type) -> type:
    for name in vars(old).keys() - vars(new).keys():
        if isinstance(vars(old)[name], FunctionType):
            delattr(old, name)
    for name, member in vars(new).items():
        for cell in getattr(member, "__closure__", None) or ():
            if cell.cell_contents is new:  # this is how super() knows its class
                cell.cell_contents = old
        if name not in ("__dict__", "__weakref__"):
            setattr(old, name, member)
    return old
