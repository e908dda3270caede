"""The flat arrays behind a :class:`Tree`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from sklearn_treestab.tree._recipe import Recipe
from sklearn_treestab.tree._routes import (
    AS_MISSING,
    BLEND,
    NO_ROUTE,
    PLAIN,
    Route,
    Routes,
)
from sklearn_treestab.tree._schema import Schema
from sklearn_treestab.utils import Array

LEAF = -1

Self = TypeVar("Self", bound="Nodes")
Branches: TypeAlias = tuple[tuple[Any, ...], ...]

#: The bits of ``Nodes.blends``, by the array that holds the branch of such rows.
BLENDED = {"missing": 1, "unseen": 2, "marked": 4}
#: The arrays that say how a split routes rows, and what each holds at a leaf.
SPLIT_ARRAYS: dict[str, Any] = {
    **{"feature": LEAF, "missing": NO_ROUTE, "unseen": NO_ROUTE, "marked": AS_MISSING},
    **{"threshold": np.nan, "bound": np.nan, "resolution": 0.0, "floor": -np.inf},
    **dict.fromkeys(("sentinel", "sentinel_low", "sentinel_high"), np.nan),
}
_DEFAULT_TO = {
    "bound": "threshold",
    "sentinel_low": "sentinel",
    "sentinel_high": "sentinel",
}
#: What JSON format 1 lacks. Two trees are compared on these only if both hold them.
_OPTIONAL = (
    *("probabilities", "n_rows", "n_effective", "observed", "variance"),
    "decision_threshold",
)
#: The other arrays with one entry per node.
_OF_ANY_NODE = ("value", "weight", "ids", "blends", "batch_rows", *_OPTIONAL[:-1])
#: What says what a tree is, and not how it came about.
_COMPARED = (
    *("parent", "feature", "threshold", "bound", "sentinel", "branches", "missing"),
    *("unseen", "value", "weight", "ids", "classes", "feature_names", "named"),
    *("complete", "sparse_missing", "ordered_branches", *_OPTIONAL),
)


class Annotations(NamedTuple):
    """What the user calls a version and its leaves."""

    #: The names of some leaves, by id.
    names: Mapping[int, str] = {}
    version: str | None = None
    note: str | None = None
    #: The digest of the version that this one was updated from.
    previous: str | None = None


@dataclass(eq=False, kw_only=True)
class Nodes:
    """A tree's nodes in preorder, one array entry each. It is never changed.

    A *branch* is the position of a child among its siblings. Build instances with
    :func:`make_nodes`, and variants with :func:`dataclasses.replace`.
    """

    schema: Schema
    recipe: Recipe = field(default_factory=Recipe)
    annotations: Annotations = field(default_factory=Annotations)

    #: Index of the parent; -1 at the root.
    parent: Array
    #: Index into ``feature_names``; ``LEAF`` at leaves.
    feature: Array
    #: The threshold of a numeric split as its model states it; NaN at other nodes.
    threshold: Array
    #: The largest float64 that takes branch 0. It differs from ``threshold`` where
    #: the model rounds its input before it compares.
    bound: Array
    #: How far from ``bound`` the model's rounding reaches. Only printing uses it.
    resolution: Array
    #: A number that a numeric split takes for missing; NaN if there is none.
    sentinel: Array
    #: The least and the greatest number that the split rounds to its sentinel.
    sentinel_low: Array
    sentinel_high: Array
    #: The branch of the sentinel; as a rule ``AS_MISSING``.
    marked: Array
    #: Smaller numbers lie outside the domain of a function, and are refused.
    floor: Array
    #: For each categorical split, the categories of each branch.
    branches: Mapping[int, Branches]
    #: The branch of missing values, or ``NO_ROUTE``.
    missing: Array
    #: The branch of categories that ``branches`` does not list, or ``NO_ROUTE``.
    unseen: Array
    #: What the node would predict as a leaf: an index into ``classes``, or a number.
    value: Array
    #: The training weight that reached the node.
    weight: Array
    #: The node's id in the model that it came from.
    ids: Array
    #: Class labels; None for regression.
    classes: Array | None
    #: Features for which the model is known to expect missing values.
    features_with_missing: frozenset[int]
    #: Whether entries that a sparse matrix leaves out are missing, rather than 0.
    sparse_missing: bool = False
    #: Whether one-category branches stand in their feature's order of categories.
    #: Behind an encoder they stand in the order of their codes.
    ordered_branches: bool = True

    #: The model's own output, of shape (n_nodes, n_classes). Class weights and
    #: calibration move it, so it is no observed rate.
    probabilities: Array | None = None
    #: The number of rows that reached the node, and their effective number.
    n_rows: Array | None = None
    n_effective: Array | None = None
    #: Those rows' class rates, (n_nodes, n_classes), or their mean, (n_nodes, 1).
    #: Sample weights count, and class weights do not. NaN where there is no row.
    observed: Array | None = None
    #: The variance of a regression target among those rows.
    variance: Array | None = None
    #: Where an update added remembered rows, the effective rows of its batch alone.
    #: Only these give the nodes' shares, since some nodes forget more than others.
    batch_rows: Array | None = None
    #: The position of the positive class, and the probability from which it wins.
    decision_threshold: tuple[int, float] | None = None
    #: The first id that neither this tree nor an earlier version of it has used.
    next_id: int = 0
    #: For each split that has a record, its gain in each past period.
    gains: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    #: In rows: the size of the window that updates remember, how many the outputs rest
    #: on, and how many have come since the window last turned.
    window: tuple[int, float, int] | None = None
    #: For some splits, other features that divided the rows of ``as_tree`` alike.
    twins: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    #: For some splits, routes that depend on the type of the rows.
    routes: Mapping[int, Routes] = field(default_factory=dict)
    #: Which rows take every branch in part when they are predicted, as ``BLENDED``
    #: bits. Their branch in the other arrays is the heaviest.
    blends: Array | None = None

    def __post_init__(self) -> None:
        self.next_id = max(self.next_id, int(self.ids.max()) + 1)
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        return self.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.schema.names

    @property
    def named(self) -> bool:
        return self.schema.named

    @property
    def complete(self) -> bool:
        return self.schema.complete

    @property
    def learner(self) -> Mapping[str, Any]:
        return self.recipe.learner

    def renamed(self: Self, names: Sequence[str], named: bool | None = None) -> Self:
        """Return the tree with other names for its features."""
        named = self.named if named is None else named
        return replace(
            self,
            schema=replace(self.schema, names=tuple(names), named=named),
            recipe=self.recipe.renamed(
                dict(zip(self.feature_names, names, strict=True))
            ),
        )

    def with_learner(self, learner: Mapping[str, Any]) -> Nodes:
        """Return the tree with another record of its learner."""
        return replace(self, recipe=replace(self.recipe, learner=learner))

    def __len__(self) -> int:
        return len(self.parent)

    def state(self) -> dict[str, Any]:
        """Return the fields by name."""
        return {one.name: getattr(self, one.name) for one in fields(self)}

    def same_as(self, other: Nodes) -> bool:
        """Say whether all that both trees hold is equal."""
        for name in _COMPARED:
            mine, theirs = getattr(self, name), getattr(other, name)
            if name in _OPTIONAL and (mine is None or theirs is None):
                continue
            if isinstance(mine, np.ndarray) and isinstance(theirs, np.ndarray):
                floats = mine.dtype.kind == theirs.dtype.kind == "f"
                if not np.array_equal(mine, theirs, equal_nan=floats):
                    return False
            elif type(mine) is not type(theirs) or mine != theirs:
                return False
        return True

    @cached_property
    def child_start(self) -> Array:
        """Where each node's children begin in ``child_list``, and one final end."""
        counts = np.bincount(self.parent[1:], minlength=len(self))
        return np.concatenate([[0], np.cumsum(counts)])

    @cached_property
    def child_list(self) -> Array:
        """All nodes but the root, grouped by parent."""
        return np.argsort(self.parent[1:], kind="stable") + 1

    @cached_property
    def branch(self) -> Array:
        """Which child of its parent each node is; 0 at the root."""
        branch = np.zeros(len(self), dtype=np.intp)
        starts = self.child_start[self.parent[self.child_list]]
        branch[self.child_list] = np.arange(len(self) - 1) - starts
        return branch

    @cached_property
    def depths(self) -> Array:
        """The number of splits above each node."""
        depths = [0]
        for parent in self.parent[1:].tolist():
            depths.append(depths[parent] + 1)
        return np.array(depths)

    @cached_property
    def ends(self) -> Array:
        """The position just past each node's subtree."""
        ends, parents = list(range(1, len(self) + 1)), self.parent.tolist()
        for node in range(len(self) - 1, 0, -1):
            ends[parents[node]] = max(ends[parents[node]], ends[node])
        return np.array(ends)

    @cached_property
    def levels(self) -> list[Array]:
        """The nodes of each depth below the root, from the top down."""
        starts = np.cumsum(np.bincount(self.depths))[:-1]
        return np.split(np.argsort(self.depths, kind="stable"), starts)[1:]

    @cached_property
    def leaves(self) -> Array:
        """The leaves, from left to right."""
        return np.flatnonzero(self.feature == LEAF)

    @cached_property
    def splits(self) -> Array:
        """The nodes that are not leaves."""
        return np.flatnonzero(self.feature != LEAF)

    @cached_property
    def features_used(self) -> list[int]:
        """The features that some split reads."""
        return np.unique(self.feature[self.splits]).tolist()

    @cached_property
    def listed_categories(self) -> dict[int, tuple[Any, ...]]:
        """The categories that the splits name, by feature."""
        found: dict[int, dict[Any, None]] = {}
        for node, groups in self.branches.items():
            listed = dict.fromkeys(chain.from_iterable(groups))
            found.setdefault(int(self.feature[node]), {}).update(listed)
        return {feature: tuple(listed) for feature, listed in found.items()}

    @cached_property
    def sentinel_branch(self) -> Array:
        """The branch of each split's sentinel."""
        return np.where(self.marked == AS_MISSING, self.missing, self.marked)

    @cached_property
    def sentinel_range(self) -> Array:
        """The least and the greatest number that a split rounds to its sentinel."""
        return np.column_stack([self.sentinel_low, self.sentinel_high])

    def branch_at(self, name: str, node: int) -> int:
        """Return an entry of an array in ``BLENDED``, or ``BLEND`` if that holds."""
        if self.blends is not None and self.blends[node] & BLENDED[name]:
            return BLEND
        return int(getattr(self, name)[node])

    def route_at(self, node: int) -> Route:
        """Return the route that the tree's own arrays give a split."""
        numbers: Any = (getattr(self, name).item(node) for name in Route._fields[:5])
        missing, marked = (self.branch_at(name, node) for name in ("missing", "marked"))
        return Route._make((*numbers, marked, missing, missing, missing, ""))

    def routes_at(self, node: int) -> Routes:
        """Return a split's routes, also if it has only one."""
        return self.routes.get(node) or Routes({PLAIN: self.route_at(node)})

    def with_entries(self: Self, entries: Mapping[int, Mapping[str, Any]]) -> Self:
        """Set entries of ``SPLIT_ARRAYS``, by node. A branch may be ``BLEND``."""
        arrays: dict[str, Any] = {}
        blends = np.zeros(len(self), np.intp) + (
            0 if self.blends is None else self.blends
        )
        for name in SPLIT_ARRAYS:
            if not (places := [node for node in entries if name in entries[node]]):
                continue
            arrays[name] = array = getattr(self, name).copy()
            array[places] = [entries[node][name] for node in places]
            if name in BLENDED:
                blends[places] &= ~BLENDED[name]
                if (blended := array == BLEND).any():
                    blends[blended] |= BLENDED[name]
                    array[blended] = self.heaviest_branches()[blended]
        if not arrays:
            return self
        return replace(self, blends=blends if blends.any() else None, **arrays)

    def children(self, node: int) -> Array:
        """Return a node's children in order."""
        return self.child_list[self.child_start[node] : self.child_start[node + 1]]

    def children_of(self, splits: Array) -> tuple[Array, Array]:
        """List all children of ``splits``, each after its parent's place there."""
        starts = self.child_start[splits]
        owner, places = join_ranges(starts, self.child_start[splits + 1] - starts)
        return owner, self.child_list[places]

    def positions(self, leaf_ids: Array) -> Array:
        """Return the position in preorder of the leaf with each of these ids."""
        return self.leaves[find_ids(self.ids[self.leaves], leaf_ids)]

    def subtree_sums(self, values: Array) -> Array:
        """Add to each node's values those of all the nodes below it."""
        sums = np.array(values)
        for level in reversed(self.levels):
            np.add.at(sums, self.parent[level], sums[level])
        return sums

    def pruned(self, new_leaves: Array) -> Nodes:
        """Turn the marked nodes into leaves, and drop what lies below them."""
        tops = np.flatnonzero(new_leaves & (self.feature != LEAF))
        if not len(tops):
            return self
        opened = np.bincount(tops + 1, minlength=len(self) + 1)
        closed = np.bincount(self.ends[tops], minlength=len(self) + 1)
        kept = np.cumsum(opened - closed)[:-1] == 0
        places, splits = np.cumsum(kept) - 1, kept & ~new_leaves

        arrays: dict[str, Any] = {
            name: np.where(splits, getattr(self, name), blank)[kept]
            for name, blank in SPLIT_ARRAYS.items()
        }
        for name in _OF_ANY_NODE:
            if (array := getattr(self, name)) is not None:
                arrays[name] = array[kept]
        for name in ("branches", "gains", "routes", "twins"):
            entries = getattr(self, name).items()
            arrays[name] = {int(places[at]): one for at, one in entries if splits[at]}
        # LightGBM counts its splits and its leaves apart, so their ids can collide.
        tops = tops[kept[tops]]
        taken = places[tops[np.isin(self.ids[tops], self.ids[self.leaves])]]
        arrays["ids"][taken] = self.next_id + np.arange(len(taken))
        parent = np.append(-1, places[self.parent[kept][1:]])
        leaves = set(arrays["ids"][arrays["feature"] == LEAF].tolist())
        names = {k: one for k, one in self.annotations.names.items() if k in leaves}
        annotations = self.annotations._replace(names=names)
        return replace(
            self, parent=parent.astype(np.intp), annotations=annotations, **arrays
        )

    def heaviest_branches(self) -> Array:
        """Return each split's heaviest branch. The last one wins a tie."""
        heaviest = np.full(len(self), NO_ROUTE, dtype=np.intp)
        ranked = np.lexsort((self.weight[1:], self.parent[1:])) + 1
        heaviest[self.splits] = self.branch[
            ranked[self.child_start[self.splits + 1] - 1]
        ]
        return heaviest

    def predictions(self, nodes: Any) -> Array:
        """Return the labels or the numbers that ``nodes`` predict."""
        values = self.value[nodes]
        return values if self.classes is None else self.classes[values]


def join_ranges(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """Say which range each entry is from, and list the ranges one after another."""
    owner = np.repeat(np.arange(len(starts)), lengths)
    return owner, np.arange(len(owner)) + (starts - lengths.cumsum() + lengths)[owner]


def find_ids(known: Array, ids: Array) -> Array:
    """Return where each of ``ids`` stands among the distinct ids ``known``."""
    if known.max() < 4 * (len(known) + np.size(ids)):  # a table beats a search
        places = np.zeros(known.max() + 1, dtype=np.intp)
        places[known] = np.arange(len(known))
        return places[ids]
    order = np.argsort(known)
    return order[np.searchsorted(known[order], ids)]


def make_nodes(
    *,
    parent: Any,
    value: Any,
    weight: Any,
    feature_names: Sequence[str] = (),
    named: bool = True,
    classes: Any = None,
    branches: Mapping[int, Branches] | None = None,
    ids: Any = None,
    features_with_missing: Any = (),
    **others: Any,
) -> Nodes:
    """Copy preorder sequences into :class:`Nodes`, and fill in what is left out.

    The ``others`` are ``SPLIT_ARRAYS``, and further fields, which are taken as they
    are. By default thresholds are exact, missing values take the heaviest branch,
    unlisted categories follow the missing values, and ids count the nodes.
    """

    def filled(given: Any, blank: Any) -> Array:
        kind = np.intp if isinstance(blank, int) else np.float64
        return np.full(len(parent), blank if given is None else given, kind)

    given = {name: others.pop(name, None) for name in SPLIT_ARRAYS}
    arrays: Any = {name: filled(given[name], one) for name, one in SPLIT_ARRAYS.items()}
    for name, same in _DEFAULT_TO.items():
        if given[name] is None:
            arrays[name] = arrays[same]
    nodes = Nodes(
        schema=others.pop("schema", None) or Schema.of(feature_names, named),
        parent=filled(parent, 0),
        branches={
            int(node): tuple(map(tuple, groups))
            for node, groups in (branches or {}).items()
        },
        value=filled(value, np.nan if classes is None else 0),
        weight=filled(weight, np.nan),
        ids=filled(np.arange(len(parent)) if ids is None else ids, 0),
        classes=None if classes is None else np.array(classes),
        features_with_missing=frozenset(map(int, features_with_missing)),
        **arrays,
        **others,
    )
    is_split = nodes.feature != LEAF
    is_categorical = is_split & np.isnan(nodes.threshold)
    missing = nodes.heaviest_branches() if given["missing"] is None else nodes.missing
    unseen = missing if given["unseen"] is None else nodes.unseen
    return replace(
        nodes,
        missing=np.where(is_split, missing, NO_ROUTE),
        unseen=np.where(is_categorical, unseen, NO_ROUTE),
    )


def binary_preorder(left: Any, right: Any) -> tuple[Array, Array]:
    """List a binary tree's nodes in preorder, with each one's parent in that order.

    The root is node 0, and a leaf has a negative ``left``.
    """
    left, right = np.asarray(left).tolist(), np.asarray(right).tolist()
    order: list[int] = []
    parents: list[int] = []
    stack = [(0, -1)]
    while stack:
        node, parent = stack.pop()
        if left[node] >= 0:
            stack += [(right[node], len(order)), (left[node], len(order))]
        order.append(node)
        parents.append(parent)
    return np.array(order), np.array(parents)


def float32_bounds(threshold: Array) -> tuple[Array, Array]:
    """Return ``bound`` and ``resolution`` for splits of ``float32(x) <= threshold``."""
    with np.errstate(over="ignore", invalid="ignore"):
        below = threshold.astype(np.float32)
        below = np.where(
            below > threshold, np.nextafter(below, np.float32(-np.inf)), below
        )
        spacing = np.nextafter(below, np.float32(np.inf)).astype(np.float64) - below
        # The midpoint itself rounds to whichever neighbour is even.
        middle = below + spacing / 2
        rounds_down = middle.astype(np.float32) == below
        bound = np.where(rounds_down, middle, np.nextafter(middle, -np.inf))
    usable = np.isfinite(spacing)
    return np.where(usable, bound, threshold), np.where(usable, spacing, 0.0)


def float32_range(number: float) -> tuple[float, float]:
    """Return the least and the greatest float64 with the same float32 as ``number``."""
    with np.errstate(over="ignore"):
        single = np.array([-number, number], np.float32).astype(np.float64)
    low, high = float32_bounds(single)[0].tolist()
    return -low, high


def top_of(nodes: Nodes, max_depth: int | None) -> Nodes:
    """Turn the nodes at ``max_depth`` into leaves."""
    return nodes if max_depth is None else nodes.pruned(nodes.depths == max_depth)
