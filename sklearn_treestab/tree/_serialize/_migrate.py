"""Bring trees of releases 0.1.0 and 0.2.0 up to date, from JSON or from a pickle.

They knew of their columns only the names, and of their recipe only the learner. Routes
that depend on the rows' types stood in a dict of *exceptions* for each split.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sklearn_treestab.tree._nodes import Nodes, make_nodes
from sklearn_treestab.tree._recipe import Recipe
from sklearn_treestab.tree._routes import AS_MISSING, FORMS, PLAIN, Route, Routes
from sklearn_treestab.tree._schema import Column, Schema

#: The fields that a pickle of 0.1.0 passes by position.
FIELDS_OF_0_1 = (
    *("parent", "feature", "threshold", "bound", "resolution", "sentinel", "branches"),
    *("missing", "unseen", "value", "weight", "ids", "feature_names", "classes"),
    *("named", "complete", "features_with_missing", "sparse_missing"),
    "ordered_branches",
)
_RENAMED = {"gappy": "features_with_missing", "sparse_gaps": "sparse_missing"}
_OF_A_FORM = {"bound", "sentinel", "sentinel_branch", "sentinel_range", "floor"}
_OF_A_FORM |= {"nan", "none", "refused"}
_OF_A_SPLIT = {"usual", "forms", "columns", "keeps_type", "apart", "uncoded", "codes"}


def upgrade_document(document: dict[str, Any]) -> dict[str, Any]:
    """Give JSON of format 1 or 2 the keys of format 3. Its exceptions stay."""
    document = {_RENAMED.get(key, key): value for key, value in document.items()}
    recipe = {"learner": document.pop("learner", {}), "is_whole": False}
    return document | {"recipe": recipe}


def upgrade_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a pickled tree as they are now."""
    if "schema" in state:
        return state
    old = dict(state)
    wording = {key: old.pop(key) for key in ("seen", "rounded", "times") if key in old}
    schema = Schema.of(old.pop("feature_names"), old.pop("named"), old.pop("complete"))
    recipe = Recipe(old.pop("learner", {}), is_whole=False)
    exceptions = old.pop("exceptions", {})
    nodes = make_nodes(schema=schema, recipe=recipe, **old)
    return with_exceptions(nodes, exceptions).state() | wording


def with_exceptions(nodes: Nodes, exceptions: Mapping[int, Any]) -> Nodes:
    """Turn each split's exceptions into its arrays' entries, routes and schema."""
    entries, routes, columns = {}, dict(nodes.routes), list(nodes.schema.columns)
    for node, own in exceptions.items():
        try:
            if not set(own.get("columns", ())) <= set(range(len(columns))):
                raise KeyError
            table, active = _table(nodes.route_at(node), own)
            entries[node] = active._asdict()
            if len(table) > 1 or "nan" in own:
                routes[node] = Routes(
                    table,
                    tuple(own.get("columns", ())),
                    keeps_type="keeps_type" in own,
                    apart="apart" in own,
                    knows_times="nan" in own and own["nan"] == own["none"],
                )
            if "uncoded" in own:
                columns[nodes.feature[node]] = _guessed(nodes, node, own)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise ValueError(
                f"Node {node} of the tree is not valid: its 'exceptions' are damaged."
            ) from None
    schema = replace(nodes.schema, columns=tuple(columns))
    return replace(nodes.with_entries(entries), routes=routes, schema=schema)


def _table(stated: Route, own: Any) -> tuple[dict[Any, Route], Route]:
    """Return a split's route for each form, and the one that its arrays hold."""
    forms = {PLAIN.key: {}} | own.get("forms", {})
    if own.keys() - _OF_A_FORM - _OF_A_SPLIT or any(
        one.keys() - _OF_A_FORM for one in forms.values()
    ):
        raise KeyError
    plain = own | forms[PLAIN.key]
    table = {FORMS[key]: _route(stated, plain | one) for key, one in forms.items()}
    return table, _route(stated, own)._replace(missing=stated.missing)


def _route(stated: Route, own: Mapping[str, Any]) -> Route:
    """Lay the exceptions of one form over what a split's arrays state."""

    def given(key: str, default: Any) -> Any:
        return default if own.get(key) is None else own[key]

    sentinel = float(
        given("sentinel", math.nan) if "sentinel" in own else stated.sentinel
    )
    low, high = map(float, given("sentinel_range", (sentinel, sentinel)))
    missing = nan = none = stated.missing
    if own.keys() & {"nan", "none"}:
        missing, nan, none = own[own["usual"]], own["nan"], own["none"]
    return Route(
        bound=float(given("bound", stated.bound)),
        sentinel=sentinel,
        sentinel_low=low,
        sentinel_high=high,
        floor=float(given("floor", -math.inf)),
        marked=int(given("sentinel_branch", AS_MISSING)),
        missing=int(missing),
        nan=int(nan),
        none=int(none),
        refused=str(own.get("refused", "")),
    )


def _guessed(nodes: Nodes, node: int, own: Mapping[str, Any]) -> Column:
    """Describe the column of a booster's split that was read without rows."""
    categories: list[Any] = []
    if "codes" in own and any(nodes.branches[node][1]):
        listed, categories = map(list, nodes.branches[node])
        for code, category in zip(sorted(own["codes"]), listed, strict=True):
            categories.insert(code, category)
    return Column(categories=tuple(categories), rivals=tuple(own["uncoded"]))
