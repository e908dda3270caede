"""A tree's splits in a form that can be rewritten, one transformer at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab.tree._nodes import Branches, Nodes
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._routes import (
    AS_MISSING,
    NO_ROUTE,
    PLAIN,
    WIDENED,
    Form,
    Route,
    Routes,
)
from sklearn_treestab.tree._schema import Schema
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import as_category, is_missing

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Mark(NamedTuple):
    """A number that takes its own branch, with the range that rounds to it."""

    value: float
    low: float
    high: float
    branch: int
    #: Whether it is what a sparse matrix leaves out, and so not a stored 0.
    is_absence: bool = False


_NO_MARK = Mark(math.nan, math.nan, math.nan, AS_MISSING)


@dataclass
class Split:
    """One split, on a column of whichever step it has been carried back to.

    The fields mean what they do in :class:`Nodes`, but ``missing`` is only for NaN.
    """

    column: int
    threshold: float = math.inf
    bound: float = math.inf
    resolution: float = 0.0
    branches: Branches | None = None
    missing: int = 0
    #: The branch of None, which not every step takes for NaN.
    none: int = 0
    unseen: int = NO_ROUTE
    marks: list[Mark] = field(default_factory=list)
    #: The number below which a function gives NaN, if that goes to another branch.
    floor: float = -math.inf
    has_missing: bool = False
    #: Whether the missing values that the model was fitted on were None.
    expects_none: bool = False
    was_encoded: bool = False
    #: Whether it reads an indicator of missing values, and not the values.
    is_flag: bool = False
    #: The columns that share an array with its own, whose types so set its precision.
    pool: Array | None = None
    #: Whether the first step takes that array as it is, and not as floats.
    keeps_type: bool = False
    #: Whether all arithmetic is done column by column, if the rows are pandas'.
    is_apart: bool = False
    #: Whether it is first taken apart, and then put into one array with others.
    widens: bool = False
    #: Whether it is no split of a tree, and takes an imputer's value as its threshold.
    seeks_fill: bool = False
    #: The named transformers that it has been carried through, last step first.
    trail: list[tuple[str, Any]] = field(default_factory=list)

    def branch_of(self, value: Any) -> int:
        """Return the branch that one stored value takes."""
        if is_missing(value):
            return self.none if value is None else self.missing
        if self.branches is not None:
            category = as_category(value)
            groups: Any = self.branches
            if isinstance(category, float) and abs(category) >= 2**53:  # it was rounded
                groups = [
                    [float(c) for c in g if not isinstance(c, str)] for g in groups
                ]
            found = (i for i, group in enumerate(groups) if category in group)
            return next(found, self.unseen)
        number = float(value)
        for mark in self.marks:
            if mark.low <= number <= mark.high and not mark.is_absence:
                return mark.branch
        return NO_ROUTE if number < self.floor else int(number > self.bound)

    def set_threshold(self, bound: float, resolution: float = 0.0) -> None:
        """Become a plain numeric split."""
        self.threshold = self.bound = bound
        self.resolution, self.branches, self.unseen = resolution, None, NO_ROUTE
        self.marks, self.floor = [], -math.inf

    def divide_into(self, branches: Branches, unseen: int) -> None:
        """Become a categorical split."""
        self.set_threshold(math.nan)
        self.branches, self.unseen, self.was_encoded = branches, unseen, True

    def send(self, category: Any, branch: int) -> None:
        """Move one category of a categorical split to ``branch``."""
        assert self.branches is not None
        self.branches = tuple(
            tuple(one for one in group if one != category)
            + ((category,) if place == branch else ())
            for place, group in enumerate(self.branches)
        )

    def enters(self, width: int, *, keeps_type: bool, apart: bool = False) -> None:
        """Go back past a step that puts its ``width`` columns into one array.

        With ``apart``, it does not do that to a pandas frame.
        """
        self.is_apart = apart and (self.pool is None or self.is_apart)
        self.widens = apart and not self.is_apart
        self.pool, self.keeps_type = np.arange(width), keeps_type

    def leave_out_zeros(self) -> None:
        """Go back past a step that makes a sparse matrix, and so stores no 0."""
        self.marks = [mark._replace(is_absence=False) for mark in self.marks]
        while self.branches is not None and self.marks:
            self.send(0, self.marks.pop().branch)

    def telling_marks(self) -> list[Mark]:
        """List the marks that go elsewhere than their numbers would."""
        return [
            mark
            for mark in self.marks
            if {int(mark.low > self.bound), int(mark.high > self.bound)}
            != {mark.branch}
        ]


def step_name(name: str, step: Any) -> str:
    """Name a step for a message."""
    return f"step {name!r} ({type(step).__name__})"


def untraceable(name: str, step: Any, cause: str = "") -> UnreadableTreeError:
    """Make the error for a step that splits cannot be carried back through."""
    cause = cause or "its outputs are not known to be one input column each, in order"
    return UnreadableTreeError(
        f"The tree's splits cannot be traced back to the input columns through "
        f"{step_name(name, step)}: {cause}. Region and prediction measures "
        "and leaf_ids still work. as_tree(pipeline[-1]), or as_trees for an ensemble, "
        "gives rules in that step's outputs. For rules in your own columns, distil "
        "the pipeline with learners.DistilledTreeClassifier or DistilledTreeRegressor."
    )


def split_at(nodes: Nodes, node: int, form: Form) -> Split:
    """Copy out one split, as it reads rows of one form."""
    routes, feature = nodes.routes_at(node), int(nodes.feature[node])
    own, marks = routes.of(form), []
    # A sentinel that depends on the form already stands for what is left out.
    has_one = len({str(one.sentinel) for one in routes.table.values()}) == 1
    if nodes.sparse_missing and form.is_sparse and has_one:
        marks.append(Mark(0.0, 0.0, 0.0, own.missing, is_absence=True))
    if not math.isnan(own.sentinel):
        branch = own.missing if own.marked == AS_MISSING else own.marked
        marks.append(Mark(own.sentinel, own.sentinel_low, own.sentinel_high, branch))
    return Split(
        column=feature,
        threshold=float(nodes.threshold[node]),
        bound=own.bound,
        resolution=float(nodes.resolution[node]),
        branches=nodes.branches.get(node),
        missing=own.nan,
        none=own.none,
        unseen=nodes.branch_at("unseen", node),
        marks=marks,
        floor=own.floor,
        has_missing=feature in nodes.features_with_missing,
        expects_none=own.missing != own.nan,
    )


def with_splits(
    nodes: Nodes,
    splits: list[Split],
    variants: Mapping[Form, Mapping[int, Split | str]],
    schema: Schema,
) -> Nodes:
    """Return the same tree with rewritten splits, on the columns of ``schema``.

    ``variants`` holds some of the splits again, by position, for other forms of rows,
    or else why they cannot be traced for that form.
    """
    placed = dict(zip(nodes.splits.tolist(), splits, strict=True))
    entries, routes = {}, {}
    for at, split in placed.items():
        plain = _route(split)
        entries[at] = plain._asdict() | {"feature": split.column}
        for name in ("threshold", "resolution", "unseen"):
            entries[at][name] = getattr(split, name)
        others = {form: one[at] for form, one in variants.items() if at in one}
        table = {PLAIN: plain} | _other_routes(split, plain, others)
        if len(table) > 1 or plain.nan != plain.none:
            pool = () if split.pool is None else tuple(np.unique(split.pool).tolist())
            pool = pool if len(pool) < len(schema.names) else ()
            routes[at] = Routes(table, pool, split.keeps_type, split.is_apart)
    encoded = any(split.was_encoded for split in splits)
    return replace(
        nodes.with_entries(entries),
        schema=schema,
        routes=routes,
        branches={at: s.branches for at, s in placed.items() if s.branches is not None},
        features_with_missing=frozenset(s.column for s in splits if s.has_missing),
        ordered_branches=nodes.ordered_branches and not encoded,
    )


def _route(split: Split) -> Route:
    """Return all of a split that can differ between forms of rows."""
    mark = split.marks[0] if split.marks else _NO_MARK
    is_as_missing = mark.branch == split.missing == split.none
    return Route(
        split.bound,
        *(mark.value, mark.low, mark.high),
        split.floor,
        marked=AS_MISSING if is_as_missing else mark.branch,
        missing=split.none if split.expects_none else split.missing,
        nan=split.missing,
        none=split.none,
    )


def _other_routes(
    split: Split, plain: Route, variants: Mapping[Form, Split | str]
) -> dict[Form, Route]:
    """Return the routes of the ``variants`` of a split that differ from ``plain``."""
    table = {}
    for form, variant in variants.items():
        if isinstance(variant, Split) and variant.unseen != split.unseen:
            variant = "An indicator of missing values is read otherwise."
        if isinstance(variant, str):
            table[form] = plain._replace(refused=variant)
            continue
        route = _route(variant)
        if form.is_single and _same_in_float32(variant.bound, split.bound):
            route = route._replace(bound=plain.bound)
        if route.differences(plain):
            table[form] = route
    if table and WIDENED in variants:  # its presence says that the form can occur
        table.setdefault(WIDENED, plain)
    return table


def _same_in_float32(one: float, other: float) -> bool:
    """Say whether two bounds have the same float32 numbers at or below them."""
    low, high = sorted((one, other))
    if not -_LARGEST_FLOAT32 < low <= high < _LARGEST_FLOAT32:
        return low == high
    nearest = np.float32(high)
    if float(nearest) > high:
        nearest = np.nextafter(nearest, np.float32(-np.inf))
    return float(nearest) <= low
