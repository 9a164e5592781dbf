"""Rules for the code base as a whole."""

import importlib
import inspect
import pkgutil
import re
import runpy
import shutil
from pathlib import Path

import torchrda

ROOT, PACKAGE = Path(__file__).parents[1], Path(torchrda.__file__).parent


def test_only_the_command_line_names_flags():
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("cli/*.py")):
        flags = set(re.findall(r"(?<![\w-])--[a-z][\w.]+", path.read_text(encoding="utf-8")))
        assert not {flag.rstrip(".") for flag in flags} - {"--help", "--trainer.NAME"}, path


def test_every_export_has_a_docstring_for_the_reference():
    modules = [each.name for each in pkgutil.walk_packages(torchrda.__path__, "torchrda.")]
    exports = [
        getattr(x, name) for x in map(importlib.import_module, modules) for name in getattr(x, "__all__", ())
    ]
    exports = [each for each in exports if inspect.isclass(each) or inspect.isfunction(each)]
    assert len(exports) > 50
    assert not [each for each in exports if not each.__doc__ or each.__doc__.startswith(f"{each.__name__}(")]


def test_every_finding_has_a_sentence():
    from torchrda._sentences import SENTENCES

    code = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    named = set(re.findall(r'finding\("(\w+)"', code))
    assert len(named) > 8
    assert named <= SENTENCES.keys()


def test_the_benchmarks_keep_their_results_by_the_code(tmp_path):
    folder = runpy.run_path(ROOT / "benchmarks/kept.py")["results_folder"]
    copy = shutil.copytree(PACKAGE, tmp_path / "torchrda")
    assert folder("a", copy) == folder("a")
    with (copy / "shift/guard.py").open("a") as file:
        file.write("_FAR = 6.0\n")
    assert folder("a", copy) != folder("a")
