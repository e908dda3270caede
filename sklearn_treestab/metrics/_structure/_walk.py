"""Two trees walked together from the root, with the change at each place."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.utils._statistics import DECIMALS

KEPT, MOVED, REROUTED = "kept", "threshold moved", "routing changed"
REPLACED, PRUNED, GROWN = "replaced", "pruned", "grown"
RELABELLED, REFRESHED = "label changed", "leaf refreshed"


class Pair(NamedTuple):
    """Two nodes at the same place, and how they differ."""

    old: int
    new: int
    kind: str
    #: The position of the pair above; -1 at the roots.
    parent: int


def walk_together(a: Nodes, b: Nodes) -> list[Pair]:
    """Pair the nodes, in preorder, as far down as the splits correspond."""
    pairs: list[Pair] = []
    stack = [(0, 0, -1)]
    while stack:
        old, new, parent = stack.pop()
        kind, branches = _compare(a, old, b, new)
        below = zip(a.children(old).tolist(), b.children(new)[branches], strict=False)
        stack += [(one, int(other), len(pairs)) for one, other in below][::-1]
        pairs.append(Pair(old, new, kind, parent))
    return pairs


def _compare(a: Nodes, old: int, b: Nodes, new: int) -> tuple[str, list[int]]:
    """Name the change, and give the new branch for each old one if they correspond."""
    if a.feature[old] == LEAF and b.feature[new] == LEAF:
        if a.value[old] != b.value[new]:
            return REFRESHED if a.classes is None else RELABELLED, []
        if a.probabilities is None or b.probabilities is None:
            return KEPT, []
        shift = np.abs(a.probabilities[old] - b.probabilities[new]).max()
        return REFRESHED if round(shift, DECIMALS) else KEPT, []
    if LEAF in (a.feature[old], b.feature[new]):
        return GROWN if a.feature[old] == LEAF else PRUNED, []
    same_feature = a.feature_names[a.feature[old]] == b.feature_names[b.feature[new]]
    if not same_feature or (old in a.branches) != (new in b.branches):
        return REPLACED, []
    if old in a.branches:
        branches = _same_categories(a, old, b, new)
        if not branches:
            return REPLACED, []
    elif not _same_threshold(a, old, b, new):
        finite = np.isfinite([a.bound[old], b.bound[new]]).all()
        return (MOVED, [0, 1]) if finite else (REPLACED, [])
    else:
        branches = [0, 1]
    expected = a.feature[old] in a.features_with_missing
    expected &= b.feature[new] in b.features_with_missing
    routed = min(a.missing[old], b.missing[new]) >= 0
    differs = expected and routed and branches[a.missing[old]] != b.missing[new]
    return REROUTED if differs else KEPT, branches


def _same_threshold(a: Nodes, old: int, b: Nodes, new: int) -> bool:
    """Say whether two thresholds differ by no more than the models' own rounding."""
    first, second = a.bound[old], b.bound[new]
    slack = a.resolution[old] + b.resolution[new]
    return bool(first == second or abs(first - second) <= slack)


def _same_categories(a: Nodes, old: int, b: Nodes, new: int) -> list[int]:
    """Match the branches of two splits that divide their shared categories alike."""
    ours, theirs = a.branches[old], b.branches[new]
    unseen = int(a.unseen[old]), int(b.unseen[new])
    missing = int(a.missing[old]), int(b.missing[new])
    if (ours, unseen[0], missing[0]) == (theirs, unseen[1], missing[1]):
        return list(range(len(ours)))
    first, second = (
        {str(one): branch for branch, group in enumerate(groups) for one in group}
        for groups in (ours, theirs)
    )
    links = {(first[one], second[one]) for one in first.keys() & second.keys()}
    if len(ours) != len(theirs) or (not links and (first or second)):
        return []
    # A branch may list nothing, and take all other categories or the missing values.
    if len(links) < len(ours) and min(unseen) >= 0:
        links.add(unseen)
    is_apart = min(missing) >= 0 and not (ours[missing[0]] or theirs[missing[1]])
    if len(links) < len(ours) and is_apart:
        links.add(missing)
    sides = [sorted(link[side] for link in links) for side in (0, 1)]
    one_to_one = sides[0] == sides[1] == list(range(len(ours)))
    return [branch for _, branch in sorted(links)] if one_to_one else []
