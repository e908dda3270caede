"""A tree's splits in a form that can be rewritten, one transformer at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab.tree._exceptions import PLAIN, WIDENED, Form, in_form
from sklearn_treestab.tree._nodes import NO_ROUTE, Branches, Nodes
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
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
        "and leaf_ids still work, and as_tree(pipeline[-1]) gives the tree in that "
        "step's outputs."
    )


def split_at(nodes: Nodes, node: int, form: Form) -> Split:
    """Copy out one split, as it reads rows of one form."""
    own = in_form(nodes.exceptions[node], form) if node in nodes.exceptions else {}
    missing, feature = int(nodes.missing[node]), int(nodes.feature[node])
    marks = []
    if nodes.sparse_missing and form.is_sparse and "sentinel" not in own:
        marks.append(Mark(0.0, 0.0, 0.0, missing, is_absence=True))
    if not is_missing(value := own.get("sentinel", float(nodes.sentinel[node]))):
        low, high = own.get("sentinel_range") or (value, value)
        branch = own.get("sentinel_branch")
        marks.append(Mark(value, low, high, missing if branch is None else branch))
    return Split(
        column=feature,
        threshold=float(nodes.threshold[node]),
        bound=own.get("bound", float(nodes.bound[node])),
        resolution=float(nodes.resolution[node]),
        branches=nodes.branches.get(node),
        missing=own.get("nan", missing),
        none=own.get("none", missing),
        unseen=int(nodes.unseen[node]),
        marks=marks,
        floor=-math.inf if own.get("floor") is None else own["floor"],
        has_missing=feature in nodes.features_with_missing,
        expects_none=own.get("usual") == "none",
    )


def with_splits(
    nodes: Nodes,
    splits: list[Split],
    variants: Mapping[Form, Mapping[int, Split | str]],
    names: tuple[str, ...],
    named: bool,
) -> Nodes:
    """Return the same tree with rewritten splits, on the columns ``names``.

    ``variants`` holds some of the splits again, by position, for other forms of rows,
    or else why they cannot be traced for that form.
    """

    def gather(name: str, values: Any = None) -> Array:
        array = np.array(getattr(nodes, name))
        array[nodes.splits] = values or [getattr(split, name) for split in splits]
        return array

    placed = dict(zip(nodes.splits.tolist(), splits, strict=True))
    exceptions = {
        at: _exceptions(
            split, {f: v[at] for f, v in variants.items() if at in v}, len(names)
        )
        for at, split in placed.items()
    }
    same = ("threshold", "bound", "resolution", "unseen")
    arrays: dict[str, Any] = {name: gather(name) for name in same}
    encoded = any(split.was_encoded for split in splits)
    return replace(
        nodes,
        feature=gather("feature", [split.column for split in splits]),
        missing=gather("missing", [_usual_branch(split) for split in splits]),
        sentinel=gather(
            "sentinel", [s.marks[0].value if s.marks else np.nan for s in splits]
        ),
        branches={at: s.branches for at, s in placed.items() if s.branches is not None},
        exceptions={at: own for at, own in exceptions.items() if own},
        feature_names=names,
        named=named,
        complete=True,
        features_with_missing=frozenset(s.column for s in splits if s.has_missing),
        ordered_branches=nodes.ordered_branches and not encoded,
        **arrays,
    )


def _usual_branch(split: Split) -> int:
    return split.none if split.expects_none else split.missing


def _routing(split: Split) -> dict[str, Any]:
    """Return all that can differ between forms of rows, with None for the default."""
    mark = split.marks[0] if split.marks else None
    return {
        "bound": None if split.branches is not None else split.bound,
        "nan": split.missing,
        "none": split.none,
        "sentinel": mark and mark.value,
        "sentinel_branch": mark and mark.branch,
        "sentinel_range": [mark.low, mark.high]
        if mark and mark.low < mark.high
        else None,
        "floor": split.floor if split.floor > -math.inf else None,
    }


def _exceptions(
    split: Split, variants: Mapping[Form, Split | str], width: int
) -> dict[str, Any]:
    """Write down what a tree's arrays cannot hold of a split."""
    plain = _routing(split)
    forms: dict[str, dict[str, Any]] = {}
    for form, variant in variants.items():
        changes: dict[str, Any] = {"refused": variant}
        if isinstance(variant, Split) and variant.unseen != split.unseen:
            changes = {"refused": "An indicator of missing values is read otherwise."}
        elif isinstance(variant, Split):
            changes = {k: v for k, v in _routing(variant).items() if v != plain[k]}
            if form.is_single and _same_in_float32(variant.bound, split.bound):
                changes.pop("bound", None)
        if changes:
            forms[form.key] = changes
    varying = {key for changes in forms.values() for key in changes} - {"refused"}

    own = {
        key: plain[key] for key in ("sentinel_range", "floor") if plain[key] is not None
    }
    if split.missing != split.none or varying & {"nan", "none"}:
        usual = "none" if split.expects_none else "nan"
        own |= {"nan": split.missing, "none": split.none, "usual": usual}
    if split.marks and ("nan" in own or split.marks[0].branch != split.missing):
        own["sentinel_branch"] = split.marks[0].branch
    if forms:
        if WIDENED in variants:  # its presence says that the form can occur
            forms.setdefault(WIDENED.key, {})
        own["forms"] = {PLAIN.key: {key: plain[key] for key in sorted(varying)}} | forms
        if split.pool is not None and len(columns := np.unique(split.pool)) < width:
            own["columns"] = columns.tolist()
        flags = {"keeps_type": split.keeps_type, "apart": split.is_apart}
        own |= {key: True for key in flags if flags[key]}
    return own


def _same_in_float32(one: float, other: float) -> bool:
    """Say whether two bounds have the same float32 numbers at or below them."""
    low, high = sorted((one, other))
    if not -_LARGEST_FLOAT32 < low <= high < _LARGEST_FLOAT32:
        return low == high
    nearest = np.float32(high)
    if float(nearest) > high:
        nearest = np.nextafter(nearest, np.float32(-np.inf))
    return float(nearest) <= low
