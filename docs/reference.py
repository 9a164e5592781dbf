"""Builds the API reference from the docstrings, into build/reference: `python docs/reference.py`."""

import importlib
import pkgutil
import warnings
from functools import cached_property
from pathlib import Path
from types import FunctionType

import pdoc

import torchrda

SHOWN = {"__init__", "forward", "fit", "predict", "predict_proba"}  # with or without a docstring


def trim(page: pdoc.doc.Class) -> None:
    """Keep the methods and properties that our classes define, less the hooks that Lightning calls."""
    bases = page.obj.__mro__
    ours = {
        x: vars(base)[x] for base in bases[::-1] if base.__module__.startswith("torchrda") for x in vars(base)
    }
    hooks = {name for base in bases if base.__module__.startswith("lightning") for name in vars(base)}
    ours = {
        name: x
        for name, x in ours.items()
        if isinstance(x, FunctionType | property | cached_property | classmethod)
    }
    kept = {name for name, x in ours.items() if name in SHOWN or (x.__doc__ and name not in hooks)}
    page.members = {name: member for name, member in page.members.items() if name in kept}
    page.own_members, page.inherited_members = list(page.members.values()), {}
    for member in page.own_members:
        if not ours[member.name].__doc__:
            member.docstring = ""  # or it would be torch's


warnings.filterwarnings("error", module="pdoc")  # a name that cannot be found fails the build
names = ["torchrda", *(each.name for each in pkgutil.walk_packages(torchrda.__path__, "torchrda."))]
public = [module for module in map(importlib.import_module, names) if hasattr(module, "__all__")]
for module in public:
    vars(module).update({name: getattr(module, name) for name in module.__all__})  # some are imported lazily
    for page in pdoc.doc.Module.from_name(module.__name__).classes:
        trim(page)
pdoc.doc.Module.from_name("torchrda").submodules = [pdoc.doc.Module.from_name(x.__name__) for x in public[1:]]

pdoc.render.configure(docformat="google", show_source=False)
pdoc.pdoc(*(x.__name__ for x in public), output_directory=Path(__file__).parents[1] / "build/reference")
