"""A tree's schema, recipe and annotations as JSON values."""

from __future__ import annotations

from typing import Any

from sklearn_treestab.tree._nodes import Annotations, Nodes
from sklearn_treestab.tree._recipe import LEARNERS, Recipe, check_description
from sklearn_treestab.tree._schema import (
    ANY,
    DEFAULT_NAME,
    DTYPE,
    Column,
    Schema,
)
from sklearn_treestab.tree._serialize._records import RecordReader

_KINDS = ("number", "category", "any", "ignored")


def write_schema(schema: Schema) -> list[dict[str, Any]]:
    """Describe the columns of which more than the name is known."""
    return [
        {"name": name} | {key: value for key, value in one._asdict().items() if value}
        for name, one in zip(schema.names, schema.columns, strict=True)
        if one != ANY
    ]


def read_schema(header: RecordReader) -> Schema:
    """Check and load the columns."""
    names = header.names("features")
    named = header.get("named", bool, "true or false")
    complete = header.get("complete", bool, "true or false")
    if not (named or complete or all(map(DEFAULT_NAME.fullmatch, names))):
        header.fail("'features' must be x0, x1 and so on unless 'named' is true")
    columns = dict.fromkeys(names, ANY)
    for record in header.get("schema", list, "a list of columns", []):
        one = header.inner("schema", {"name", *Column._fields}, record)
        name, kind = (one.get(key, str, "text") for key in ("name", "kind"))
        dtype = one.get("dtype", str, "text", None)
        if name not in columns or kind not in _KINDS:
            one.fail(f"it needs a 'name' from 'features', and a 'kind' from {_KINDS}")
        if dtype is not None and not DTYPE.fullmatch(dtype):
            one.fail("its 'dtype' is unknown")
        listed = one.get("categories", list, "a list", [])
        categories = tuple(one.scalar(value, "a category") for value in listed)
        whole = one.get("whole", bool, "true or false", False)
        pairs = ({"codes": pair} for pair in one.get("codes", list, "a list", []))
        codes = (one.inner("codes", {"codes"}, k).numbers("codes", 2) for k in pairs)
        rivals, special = one.indices("rivals"), tuple((a, b) for a, b in codes)
        columns[name] = Column(kind, dtype, categories, rivals, whole, special)
    return Schema(tuple(names), tuple(columns.values()), named, complete)


def write_recipe(recipe: Recipe) -> dict[str, Any]:
    """Write a recipe, without the parts that it does not have."""
    parts = {key: value for key, value in vars(recipe).items() if value}
    return parts | {"is_whole": recipe.is_whole}


def read_recipe(header: RecordReader, n_classes: int) -> Recipe:
    """Check and load a recipe, without making any of what it names."""
    one = header.inner("recipe", set(vars(Recipe())))
    is_whole = one.get("is_whole", bool, "true or false")
    learner = one.get("learner", dict, "a dict of settings", {})
    settings = one.inner("learner", set(learner), learner)
    if is_whole and settings.get("name", str, "text", None) not in {*LEARNERS, None}:
        one.fail(f"it names the unknown learner {learner['name'][:40]!r}")
    for key in ("class_weight", "growth_class_weight"):
        if learner.get(key) not in (None, "balanced"):
            settings.numbers(key, n_classes)
    signs = settings.get("monotonic_cst", dict, "a dict of signs by column", {})
    settings.get("unheld", str, "text", None)
    if any(sign not in (-1, 0, 1) for sign in signs.values()):
        settings.fail("'monotonic_cst' must give each column 1 or -1")
    for pick in settings.get("categorical_features", list, "a list", []):
        settings.scalar(pick, "a categorical feature")
    if max(settings.indices("class_order"), default=-1) >= n_classes:
        settings.fail("'class_order' must list positions in 'classes'")
    steps, target = (one.get(key, list, "a list", []) for key in ("steps", "target"))
    try:
        check_description([steps, target])
    except (TypeError, ValueError, RecursionError) as error:
        one.fail(str(error))
    for step in steps:
        match step:
            case {"tuple": [str(), dict()]}:
                continue
        one.fail("each of its 'steps' must be a name and a transformer")
    inputs = one.names("inputs") if steps or "inputs" in one.record else ()
    if bool(steps) != bool(inputs) or (steps and not learner):
        one.fail("'steps', 'inputs' and 'learner' belong together")
    match steps:
        case [{"tuple": [_, {"class": "ColumnTransformer", "params": params}]}, *_]:
            for part in params.get("transformers", ()):
                match part:
                    case {"tuple": [str(), _, int() | list() as picks]} if all(
                        pick in range(len(inputs))
                        for pick in ([picks] if isinstance(picks, int) else picks)
                    ):
                        continue
                one.fail("its first step must pick positions in 'inputs'")
    last = one.get("last_step", str, "a name", "")
    return Recipe(learner, tuple(inputs), tuple(steps), tuple(target), last, is_whole)


def write_annotations(nodes: Nodes) -> dict[str, str]:
    """Write what is said of the version. A leaf's name stands in its node."""
    labels = nodes.annotations._asdict()
    return {key: text for key, text in labels.items() if isinstance(text, str)}


def read_annotations(header: RecordReader, names: dict[int, str]) -> Annotations:
    """Load what is said of the version, beside the ``names`` of its leaves."""
    keys = Annotations._fields[1:]
    one = header.inner("annotations", set(keys), header.record.get("annotations", {}))
    return Annotations(names, *(one.get(key, str, "text", None) for key in keys))
