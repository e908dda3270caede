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
#: A package may import only from those before it, and from itself.
LAYERS = [
    "utils",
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
    for layer in LAYERS[1:]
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
    layers = {path: path.relative_to(ROOT).parts[0] for path in FILES}
    assert set(layers.values()) == {"__init__.py", "_pickles.py", *LAYERS}
    for path, layer in layers.items():
        for top, *parts in imports(path):
            if top == ROOT.name and layer in LAYERS:
                assert parts[0] in LAYERS[: LAYERS.index(layer) + 1], (path, parts)


def test_nothing_private_is_imported_from_other_libraries():
    for path in FILES:
        for top, *parts in imports(path):
            private = {part for part in parts if re.match("_[^_]", part)}
            documented = {"_safe_indexing"}
            assert top == ROOT.name or private <= documented, (path, top, parts)


def test_importing_loads_no_optional_dependency():
    extras = ["matplotlib", "lightgbm", "xgboost", "tqdm", "pandas", "polars", "Cython"]
    extras.append("sqlglot")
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


EXAMPLES = [
    example
    for name, thing in PUBLIC.items()
    for example in doctest.DocTestFinder().find(thing, name, module=False, globs={})
    if example.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_docstring_examples(example):
    assert not doctest.DocTestRunner().run(example).failed


def test_no_docstring_example_is_left_out():
    written = sum(path.read_text("utf-8").count(" >>> ") for path in FILES)
    assert written == sum(example.docstring.count(">>> ") for example in EXAMPLES)
