"""What a release's manual showed is still there, and today's manual shows all that we export.

Each `runs/released/VERSION/names.json` lists the names, members and flags in that release's README and docs/.
With a callable stand its arguments: `_` for one that is given by position, and `=` after an optional one.
Run this file to list them for a new release.
"""

import ast
import contextlib
import importlib
import inspect
import io
import json
import pkgutil
import re
from functools import cache
from pathlib import Path

import pytest

import torchrda
from torchrda.cli import main

ROOT = Path(torchrda.__file__).parents[1]
LISTINGS = sorted(Path(__file__).parent.glob("runs/released/*/names.json"))
RESULTS = {  # what users get and never make, and a word on the pages that show it
    "Audit": "smallest_lam",
    "AuditResult": "more_labels",
    "Certificate": "certify",
    "Domain": "read_domain",
    "PaperBound": "lambda_shift_bound",
    "Run": "run",
    "Solution": "solve_svm",
}


@cache
def manual():
    """For each page, its pieces of code."""
    pages = (page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    return [["".join(x) for x in re.findall(r"```\w*\n(.*?)```|`([^`]+)`", page, re.S)] for page in pages]


def shown(word, pages):
    pattern = re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])")
    return [page for page in pages if any(map(pattern.search, page))]


def exports():
    modules = [each.name for each in pkgutil.walk_packages(torchrda.__path__, "torchrda.")]
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, ["torchrda", *modules])
        for name in getattr(module, "__all__", ())
    }


def members(kind):
    """The methods, fields and attributes that our own classes among the bases define."""
    names = set()
    for base in kind.__mro__ if inspect.isclass(kind) else ():
        if base.__module__.startswith("torchrda"):
            names |= {*vars(base), *inspect.get_annotations(base)}
            stored = (x for x in ast.walk(ast.parse(inspect.getsource(base))) if isinstance(x, ast.Attribute))
            names |= {
                x.attr for x in stored if isinstance(x.ctx, ast.Store) and ast.unparse(x.value) == "self"
            }
    return {name: getattr(kind, name, None) for name in names if not name.startswith("_")}


def help_of(*words):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*words, "--help"])
    return text.getvalue()


def flags():
    return {
        f"torchrda {command} {flag}"
        for command in re.findall(r"^    (\w+) ", help_of(), re.M)
        for flag in re.findall(r"(?:^  |, )(--[\w.-]+)", help_of(command), re.M)
    }


@cache
def offered():
    """Every exported name, its members, and every flag."""
    names = exports()
    names |= {f"{path}.{name}": x for path, kind in names.items() for name, x in members(kind).items()}
    return names | dict.fromkeys(flags())


def signature(function):
    found = inspect.signature(function)
    return found.replace(parameters=[x for x in found.parameters.values() if x.name != "self"])


def takes(function, arguments):
    """Whether every call with the listed `arguments` fits `function`."""
    listed, found = arguments.split(), signature(function)
    required = {name: None for name in listed if name != "_" and not name.endswith("=")}
    try:
        for count in listed.count("_"), listed.count("_") + listed.count("_="):
            found.bind(*[None] * count, **required)
    except TypeError:
        return False
    named = {x.name for x in found.parameters.values() if x.kind is not x.POSITIONAL_ONLY}
    return {name.rstrip("=") for name in listed} - {"_"} <= named


def test_what_counts_as_a_break():
    assert takes(lambda renamed, b=0, d=0, *, c, e=0: None, "_ _= c e=")
    for broken in (
        lambda a, b, *, c, e=0: None,
        lambda a, *, b=0, c, e=0: None,
        lambda a, b=0, *, e=0: None,
        lambda a, b=0, *, c, d, e=0: None,
        lambda a, b=0, *, c, **rest: None,
    ):
        assert not takes(broken, "_ _= c e=")


@pytest.mark.parametrize("listing", LISTINGS, ids=lambda path: path.parent.name)
def test_what_a_release_showed_is_still_there(listing):
    released, now = json.loads(listing.read_bytes()), offered()
    assert not released.keys() - now.keys()
    assert not [
        name for name, listed in released.items() if listed is not None and not takes(now[name], listed)
    ]


def test_the_manual_shows_every_export():
    assert not [path for path in exports() if not shown(path.rpartition(".")[2], manual())]


def test_the_risk_from_its_parts():
    names = {}
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.S)[1],
        names,
    )
    assert names["risk"] == pytest.approx(0.25 * (0.9 * 0.25 * 2 / 3 + 0.1 * 0.25) + 0.75 * 1.5)


def most_positions(name, pages):
    """The most arguments that a call of `name` on these `pages` gives by position."""
    calls = []
    for piece in (piece for page in pages for piece in page):
        with contextlib.suppress(SyntaxError):
            calls += [x for x in ast.walk(ast.parse(piece)) if isinstance(x, ast.Call)]
    return max((len(x.args) for x in calls if ast.unparse(x.func).split(".")[-1] == name), default=0)


def shown_arguments(function, name, pages):
    if not callable(function) or not function.__module__.startswith("torchrda") or name.endswith("Warning"):
        return None
    parameters = [x for x in signature(function).parameters.values() if "VAR" not in x.kind.name]
    most, positions, keywords = most_positions(name, pages), [], []
    for place, each in enumerate(parameters):
        needed, keyword = each.default is each.empty, each.kind is each.KEYWORD_ONLY
        if not keyword and (needed or place < most):
            positions.append("_" if needed else "_=")
        if keyword and needed:
            keywords.append(each.name)
        elif not needed and shown(each.name, pages):
            keywords.append(f"{each.name}=")
    return " ".join(positions + keywords)


def shown_names():
    """A member or an argument counts on a page that shows its owner or, for a result, what returns it."""
    names = {}
    for path, value in exports().items():
        module, _, name = path.rpartition(".")
        if not shown(module, manual()) and not shown(module.replace(".", " import "), manual()):
            continue
        if pages := shown(name, manual()):
            names[path] = None if name in RESULTS else shown_arguments(value, name, pages)
        pages += shown(RESULTS.get(name, name), manual())
        for member, method in members(value).items():
            if f"{member}=" in str(names.get(path)).split():
                continue  # the manual shows the constructor's argument
            if shown(member, pages) or (pages and member == "forward"):
                names[f"{path}.{member}"] = shown_arguments(method, member, pages)
    for line in flags():
        flag = line.split()[-1]
        if shown(flag, manual()) or ("." in flag and shown(flag.rpartition(".")[2], manual())):
            names[line] = None
    return names


if __name__ == "__main__":
    print(json.dumps(shown_names(), indent=0, sort_keys=True))
