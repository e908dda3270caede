"""The package's layout, its public names and their documentation."""

import ast
import doctest
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sklearn_treestab

ROOT = Path(sklearn_treestab.__file__).parent
#: A package may import only from those before it, and from the private top modules.
LAYERS = [
    "tree",
    "learners",
    "metrics",
    "preprocessing",
    "model_selection",
    "inspection",
    "display",
]
FILES = sorted(ROOT.rglob("*.py"))
PUBLIC = {
    f"{layer}.{name}": getattr(package, name)
    for layer in LAYERS
    for package in [importlib.import_module(f"sklearn_treestab.{layer}")]
    for name in package.__all__
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way():
    assert {path.parent.name for path in FILES} == {ROOT.name, *LAYERS}
    for path in set(FILES) - {ROOT / "__init__.py"}:
        layer = path.parent.name
        allowed = LAYERS[: LAYERS.index(layer) + 1] if layer in LAYERS else []
        for top, *parts in imports(path):
            if top == ROOT.name:
                assert parts[0] in allowed or parts[0].startswith("_"), (path, parts)


def test_nothing_private_is_imported_from_other_libraries():
    for path in FILES:
        for top, *parts in imports(path):
            private = [part for part in parts if re.match("_[^_]", part)]
            assert top == ROOT.name or not private, (path, top, parts)


def test_importing_loads_no_optional_dependency():
    extras = ["matplotlib", "lightgbm", "xgboost", "tqdm", "pandas", "polars", "Cython"]
    program = (
        f"import sys; sys.modules |= dict.fromkeys({extras}); import sklearn_treestab"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def documented(function, docstring):
    section = re.search(r"Parameters\n-+\n(.*?)(\n\n\w[\w ]*\n-+|\Z)", docstring, re.S)
    lines = re.findall(r"^(\S.*?) :", section[1], re.M) if section else []
    names = [name.strip("* ") for line in lines for name in line.split(",")]
    return names, [p for p in inspect.signature(function).parameters if p != "self"]


@pytest.mark.parametrize("name", PUBLIC)
def test_docstrings_match_signatures(name):
    thing = PUBLIC[name]
    methods = [thing]
    if inspect.isclass(thing):
        members = inspect.getmembers(thing, inspect.isroutine)
        methods += [
            m
            for key, m in members
            if key[0] != "_" and "treestab" in (getattr(m, "__module__", None) or "")
        ]
    for method in methods:
        docstring = inspect.getdoc(method)
        assert docstring, method
        if "Parameters\n---" in docstring or inspect.isfunction(thing):
            names, parameters = documented(method, docstring)
            assert names == parameters, method


@pytest.mark.parametrize(
    "path",
    [p for p in FILES if ">>>" in p.read_text("utf-8")],
    ids=lambda p: f"{p.parent.name}.{p.stem}",
)
def test_docstring_examples(path):
    name = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted
    assert not result.failed
