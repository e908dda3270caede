"""Every leaf of a model, with its rule, its rows and their rate."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_treestab.tree._export._conditions import Style
from sklearn_treestab.tree._export._rate_text import rate_columns
from sklearn_treestab.tree._export._rules import path_parts
from sklearn_treestab.tree._export._wording import Rows, Worded, worded_for
from sklearn_treestab.tree._nodes import LEAF, Nodes, find_ids, make_nodes
from sklearn_treestab.tree._rates import encode_target, with_observed
from sklearn_treestab.tree._read._libraries._protocol import (
    MisreadTreeError,
    UnreadableTreeError,
)
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names, default_names
from sklearn_treestab.utils._text import objects


@dataclass
class Leaves:
    """The leaves of one tree, from left to right."""

    ids: Array
    #: How many of the given rows each one holds.
    sizes: Array
    #: The columns of :func:`rate_columns`; none without a single target.
    rates: dict[str, Array]
    #: The tree, ready to print. None if its splits cannot be read.
    nodes: Worded | None = None
    #: Whether it is in the user's columns, and not in the outputs of a step.
    in_user_terms: bool = False
    #: Why its rules are refused, if it does not route the rows as its model does.
    refusal: str | None = None

    def state(self) -> dict[str, Any]:
        """Return all of it as plain data."""
        state = {one.name: getattr(self, one.name) for one in fields(self)}
        return state | {"nodes": self.nodes and self.nodes.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Leaves:
        """Undo :meth:`state`."""
        state = state | {"nodes": state["nodes"] and Worded(**state["nodes"])}
        return cls(**state)

    def conditions(
        self, style: Style, names: tuple[str, ...] | None
    ) -> list[list[str]]:
        """List each leaf's conditions, in the given names of the user's columns."""
        if self.refusal is not None:
            raise MisreadTreeError(self.refusal)
        if (nodes := self.nodes) is None:
            return [[f"region {leaf}"] for leaf in self.ids]
        if names is not None and self.in_user_terms:
            nodes = nodes.renamed(names)
        return [one or ["always"] for one in path_parts(nodes, nodes.leaves, style)]


class Catalogue:
    """Every leaf of a model, tree by tree and from left to right.

    Trees are checked on the rows at once, but their rules are written only when they
    are asked for, since a forest has very many.
    """

    def __init__(self, model: Any, trees: list[Leaves], style: Style) -> None:
        self.model, self.trees, self.style = model, trees, style
        self.size = sum(len(tree.ids) for tree in trees)

    @classmethod
    def read(
        cls,
        view: ModelView,
        y: Any = None,
        weights: Array | None = None,
        *,
        style: Style = "uniform",
    ) -> Catalogue:
        """List the leaves of a model, and count the view's rows and ``y`` into them."""
        reader = _LeafReader(view, y, weights, style)
        return cls(view.model, list(map(reader.read, view.members())), style)

    def locate(self, ids: Array) -> Array:
        """Turn leaf ids into rows of the table, with one column per tree."""
        rows = np.empty((len(ids), len(self.trees)), dtype=np.intp)
        ids, start = ids.reshape(rows.shape), 0
        for place, tree in enumerate(self.trees):
            rows[:, place] = start + find_ids(tree.ids, ids[:, place])
            start += len(tree.ids)
        return rows

    def rules(self, feature_names: tuple[str, ...] | None = None) -> list[str]:
        """Describe each leaf, as close to the user's columns as is possible."""
        return [
            " and ".join(conditions)
            for tree in self.trees
            for conditions in tree.conditions(self.style, feature_names)
        ]

    def first_of_each_rule(self) -> Array:
        """Give each leaf the first one with the same conditions, in any order."""
        keys = [
            (frozenset(conditions), place if tree.nodes is None else tree.in_user_terms)
            for place, tree in enumerate(self.trees, 2)
            for conditions in tree.conditions(self.style, None)
        ]
        first: dict[Any, int] = {}
        return np.array([first.setdefault(key, row) for row, key in enumerate(keys)])

    @property
    def keys(self) -> dict[str, Array]:
        """The tree and the id of each leaf."""
        ids = [tree.ids for tree in self.trees]
        return {
            "tree": np.repeat(range(len(ids)), list(map(len, ids))),
            "region": np.concatenate(ids),
        }

    @cached_property
    def table(self) -> dict[str, Any]:
        """One row per leaf."""
        members = ModelView(self.model).members()
        pairs = zip(members, self.trees, strict=True)
        predictions = np.concatenate([m.predictions_at(t.ids) for m, t in pairs])
        table = self.keys | {
            "rule": objects(self.rules()),
            "size": np.concatenate([tree.sizes for tree in self.trees]),
            "prediction": predictions
            if predictions.ndim == 1
            else predictions.tolist(),
        }
        for name in self.trees[0].rates:
            if all(name in tree.rates for tree in self.trees):
                table[name] = np.concatenate([tree.rates[name] for tree in self.trees])
        return table


class _LeafReader:
    """Reads the members of one model, which share their rows and their target."""

    def __init__(
        self, view: ModelView, y: Any, weights: Array | None, style: Style
    ) -> None:
        self.view, self.y, self.weights, self.style = view, y, weights, style
        self.traits = view.traits()
        self._rows: dict[bool, Rows] = {}

    def read(self, member: ModelView) -> Leaves:
        ids = member.leaf_list()
        reached = find_ids(ids, member.leaves())
        leaves = Leaves(ids, np.bincount(reached, None, len(ids)), {})
        try:
            nodes, leaves.in_user_terms = _splits_of(member)
        except UnreadableTreeError as error:
            leaves.refusal = str(error) if isinstance(error, MisreadTreeError) else None
            nodes = _leaves_alone(ids, getattr(member.parts.core, "n_features_in_", 1))
        else:
            leaves.nodes = self._worded(member, nodes, leaves.in_user_terms)
        if self.traits.task is not None and not self.traits.multi_output:
            leaves.rates = self._rates(member, nodes, nodes.leaves[reached])
        return leaves

    def _worded(self, member: ModelView, nodes: Nodes, in_user_terms: bool) -> Worded:
        if in_user_terms not in self._rows:
            X = member.own_rows if in_user_terms else member.rows_after_steps
            self._rows[in_user_terms] = Rows(X)
        rows, names = self._rows[in_user_terms], nodes.feature_names
        if self.style == "names":
            nodes = _as_released(nodes)
        if not in_user_terms:  # a step's outputs are found by position
            names = self._step_names(names)
            nodes = nodes.renamed(default_names(len(names)), named=False)
        worded = worded_for(nodes, rows, style=self.style)
        worded = _splits_alone(worded).renamed(names)
        if self.style != "names":
            return worded
        # Column names must also hold for the rows that are transformed later.
        expected = worded.features_with_missing | nodes.features_with_missing
        seen = worded.seen if self._refuses_unseen else {}
        return replace(worded, features_with_missing=expected, seen=seen)

    def _step_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Mark outputs that keep the name of a column whose values they change."""
        own = column_names(self.view.X) or default_names(len(names))
        taken = set(own)
        return tuple(
            f"transformed({name})" if name in taken else name for name in names
        )

    @cached_property
    def _refuses_unseen(self) -> bool:
        steps = [step for _, step in self.view.parts.steps]
        settings = {
            value
            for step in steps
            for key, value in step.get_params().items()
            if key.endswith("handle_unknown")
        }
        return settings == {"error"}

    def _rates(
        self, member: ModelView, nodes: Nodes, reached: Array
    ) -> dict[str, Array]:
        """Take the rates from ``y``, or else from what the tree knows of its own."""
        is_single = self.traits.kind == "tree"
        if self.y is not None:
            # A booster's trees predict corrections, and a forest's hold class codes.
            target = replace(nodes, classes=self._classes)
            with suppress(ValueError):  # a frozen model may serve another target
                target = with_observed(target, reached, self.y, self.weights)
                if target.classes is not None and target.observed is not None:
                    value = np.nan_to_num(target.observed).argmax(axis=1)
                    if is_single:
                        labels = member.predictions_at(nodes.ids[nodes.leaves])
                        value[nodes.leaves] = encode_target(target, labels)
                    target = replace(target, value=value)
                return rate_columns(target, nodes.leaves)
        with suppress(UnreadableTreeError):
            if is_single:
                return rate_columns(member.nodes(), nodes.leaves)
        return {}

    @cached_property
    def _classes(self) -> Array | None:
        if self.traits.task != "classification":
            return None
        return np.array(self.view.classes())


def _splits_alone(nodes: Worded) -> Worded:
    """Keep only what rules are written from, since a forest's trees are all stored."""
    changes: dict[str, Any] = dict.fromkeys(
        ("probabilities", "n_rows", "n_effective", "observed", "variance", "classes")
    )
    for name in ("parent", "feature", "missing", "unseen", "marked"):
        array = getattr(nodes, name)
        changes[name] = array.astype(np.min_scalar_type(-3 - int(array.max(initial=0))))
    # A pickle holds an array once, under however many names.
    changes |= dict.fromkeys(("value", "weight", "ids"), changes["parent"])
    changes |= dict.fromkeys(("sentinel_low", "sentinel_high", "floor"), nodes.sentinel)
    return replace(nodes, threshold=nodes.bound, **changes)


def _leaves_alone(ids: Array, n_features: int) -> Nodes:
    """Hang leaves from one root, so that rows can be counted into them."""
    is_root = np.arange(len(ids) + 1) == 0
    return make_nodes(
        parent=np.where(is_root, -1, 0),
        feature=np.where(is_root, 0, LEAF),
        threshold=None,
        value=None,
        weight=None,
        ids=np.append(0, ids),
        feature_names=default_names(n_features),
    )


def _as_released(nodes: Nodes) -> Nodes:
    """Let column names leave out the last bit of a threshold, unless a row needs it."""
    blur = 2 * np.nan_to_num(np.spacing(np.abs(nodes.bound)))
    return replace(nodes, resolution=np.maximum(nodes.resolution, blur))


def _splits_of(member: ModelView) -> tuple[Nodes, bool]:
    """Read a tree's splits, and say whether they are in the user's columns."""
    try:
        return member.nodes(splits_only=True), True
    except MisreadTreeError:
        raise
    except UnreadableTreeError:
        return member.nodes_after_steps(), False
