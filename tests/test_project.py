"""Rules for the code base as a whole."""

import ast
import importlib
import inspect
import pkgutil
import re
import runpy
import shutil
from graphlib import TopologicalSorter
from pathlib import Path

import torchrda

ROOT, PACKAGE = Path(__file__).parents[1], Path(torchrda.__file__).parent


def test_only_the_command_line_names_flags():
    pages = PACKAGE / "runs/handing_out.py", PACKAGE / "report/advice.py"  # they write whole commands
    for path in set(PACKAGE.rglob("*.py")) - {*PACKAGE.glob("cli/*.py"), *pages}:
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


def syntax_trees():
    """Of each module, by its name."""
    paths = {path.relative_to(PACKAGE.parent).with_suffix(""): path for path in PACKAGE.rglob("*.py")}
    return {
        ".".join(name.parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
        for name, path in paths.items()
    }


def test_no_files_import_each_other_in_a_circle():
    """Late imports count, and so do those for types."""
    trees, graph = syntax_trees(), {}
    for module, tree in trees.items():
        imports = [x for x in ast.walk(tree) if isinstance(x, ast.ImportFrom)]
        pairs = [(x.module, f"{x.module}.{name.name}") for x in imports for name in x.names]
        graph[module] = {inner if inner in trees else outer for outer, inner in pairs} & trees.keys()
    assert len([*TopologicalSorter(graph).static_order()]) == len(trees)  # it refuses a cycle
    assert "ignored_imports" not in (ROOT / "pyproject.toml").read_text(encoding="utf-8")


def test_only_its_own_file_touches_a_private_field_of_a_run():
    def private(tree, *, of_self):
        found = (x for x in ast.walk(tree) if isinstance(x, ast.Attribute) and re.match("_[a-z]", x.attr))
        return {x.attr for x in found if (getattr(x.value, "id", None) == "self") == of_self}

    trees = syntax_trees()
    fields = private(trees.pop("torchrda.runs.run"), of_self=True)
    assert fields
    assert not {name: used for name, tree in trees.items() if (used := private(tree, of_self=False) & fields)}
