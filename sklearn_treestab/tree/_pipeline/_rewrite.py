"""A tree's splits in a form that can be rewritten, one transformer at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sklearn_treestab.tree._nodes import NO_ROUTE, Branches, Nodes
from sklearn_treestab.tree._readers._protocol import UnreadableTreeError
from sklearn_treestab.utils import Array


@dataclass
class Split:
    """One split, on a column of whichever step it has been carried back to.

    The fields mean what they do in :class:`Nodes`.
    """

    column: int
    threshold: float
    bound: float
    resolution: float
    sentinel: float
    branches: Branches | None
    missing: int
    unseen: int
    has_missing: bool
    was_encoded: bool = False
    #: Whether it reads an indicator of missing values, and not the values.
    is_flag: bool = False
    #: The named transformers that it has been carried through, last step first.
    trail: list[tuple[str, Any]] = field(default_factory=list)

    def branch_of(self, value: Any) -> int:
        """Return the branch that one value takes."""
        if value is None or value != value or value == self.sentinel:
            return self.missing
        if self.branches is None:
            return int(float(value) > self.bound)
        found = (i for i, group in enumerate(self.branches) if value in group)
        return next(found, self.unseen)

    def set_threshold(self, bound: float, resolution: float = 0.0) -> None:
        """Become a numeric split."""
        self.threshold = self.bound = bound
        self.resolution, self.sentinel, self.branches = resolution, math.nan, None
        self.unseen = NO_ROUTE

    def divide_into(self, branches: Branches, unseen: int) -> None:
        """Become a categorical split."""
        self.set_threshold(math.nan)
        self.branches, self.unseen, self.was_encoded = branches, unseen, True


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


def splits_of(nodes: Nodes) -> list[Split]:
    """Copy out the splits, in preorder."""
    return [
        Split(
            column=int(nodes.feature[node]),
            threshold=float(nodes.threshold[node]),
            bound=float(nodes.bound[node]),
            resolution=float(nodes.resolution[node]),
            sentinel=float(nodes.sentinel[node]),
            branches=nodes.branches.get(node),
            missing=int(nodes.missing[node]),
            unseen=int(nodes.unseen[node]),
            has_missing=nodes.feature[node] in nodes.features_with_missing,
        )
        for node in nodes.splits.tolist()
    ]


def with_splits(
    nodes: Nodes, splits: list[Split], names: tuple[str, ...], named: bool
) -> Nodes:
    """Return the same tree with rewritten splits, on the columns ``names``."""

    def gather(name: str, attribute: str = "") -> Array:
        values = np.array(getattr(nodes, name))
        values[nodes.splits] = [getattr(split, attribute or name) for split in splits]
        return values

    same = ("threshold", "bound", "resolution", "sentinel", "missing", "unseen")
    arrays: dict[str, Any] = {name: gather(name) for name in same}
    placed = list(zip(nodes.splits.tolist(), splits, strict=True))
    encoded = any(split.was_encoded for split in splits)
    return replace(
        nodes,
        feature=gather("feature", "column"),
        branches={at: one.branches for at, one in placed if one.branches is not None},
        feature_names=names,
        named=named,
        complete=True,
        features_with_missing=frozenset(s.column for s in splits if s.has_missing),
        ordered_branches=nodes.ordered_branches and not encoded,
        **arrays,
    )
