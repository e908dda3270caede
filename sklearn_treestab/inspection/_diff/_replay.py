"""Carry out an edit script on a tree."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sklearn_treestab.inspection._diff._script import UNMAPPED, Script, Side, content
from sklearn_treestab.tree._nodes import LEAF, Nodes


@dataclass(eq=False)
class _Node:
    content: Any
    children: list[_Node] = field(default_factory=list)
    #: For a split whose children are compared in another order than they are stored.
    ranking: list[int] | None = None


def replay(script: Script, nodes: Nodes) -> Nodes:
    """Relabel, delete and insert nodes, starting from the script's first tree."""
    a, b = script.a, script.b
    work = [_Node(content(nodes, node)) for node in range(len(nodes))]
    if not np.array_equal(nodes.parent, a.nodes.parent) or any(
        one.content != content(a.nodes, node) for node, one in enumerate(work)
    ):
        raise ValueError(
            "tree is not the tree that this diff starts from: its splits or its "
            "leaves differ. Pass the first argument of tree_diff, or a copy of it."
        )
    # Nodes that ignore_empty left out go and come for nothing.
    deleted = set(np.flatnonzero(~a.counts).tolist())
    inserted = set(np.flatnonzero(~b.counts).tolist())
    for edit in script.edits:
        if edit.old and edit.new:
            work[edit.old[0]].content = content(b.nodes, edit.new[0])
        else:
            deleted.update(edit.old)
            inserted.update(edit.new)

    def survivors(node: int) -> list[_Node]:
        return work[node].children if node in deleted else [work[node]]

    for node in reversed(range(len(nodes))):
        work[node].children = [one for c in a.children(node) for one in survivors(c)]
    top = _Node(None, survivors(0))

    adopted = _kept_tops(b)
    made = {-1: top}
    for node in b.order.tolist():
        parent = int(b.nodes.parent[node])
        if node in inserted:
            branch, ranking = int(b.nodes.branch[node]), b.rankings.get(parent)
            start = branch if ranking is None else ranking.index(branch)
            run = slice(start, start + adopted[node])
            made[node] = _Node(content(b.nodes, node), made[parent].children[run])
            made[parent].children[run] = [made[node]]
        else:
            made[node] = work[b.partner[node]]
        made[node].ranking = b.rankings.get(node)
    (root,) = top.children
    return _flatten(root, b.nodes)


def _kept_tops(side: Side) -> list[int]:
    """Count, below each node, the mapped nodes with no other mapped one above."""
    counts = [0] * len(side.nodes)
    for node in range(len(counts) - 1, 0, -1):
        is_mapped = side.partner[node] != UNMAPPED
        counts[side.nodes.parent[node]] += 1 if is_mapped else counts[node]
    return counts


def _flatten(root: _Node, like: Nodes) -> Nodes:
    """Store the edited tree. Training weights, ids and routes are those of ``like``."""
    features = {name: place for place, name in enumerate(like.feature_names)}
    labels = [] if like.classes is None else like.classes.tolist()
    codes = {label: code for code, label in enumerate(labels)}
    parents: list[int] = []
    feature, value = np.full(len(like), LEAF, np.intp), like.value.copy()
    threshold, branches = np.full(len(like), np.nan), {}
    stack = [(root, -1)]
    while stack:
        one, parent = stack.pop()
        node, (name, detail) = len(parents), one.content
        parents.append(parent)
        if name is None:
            value[node] = detail if like.classes is None else codes[detail]
        elif isinstance(detail, tuple):
            feature[node], branches[node] = features[name], detail
        else:
            feature[node], threshold[node] = features[name], detail
        children = one.children
        if one.ranking is not None:
            children = [children[place] for place in np.argsort(one.ranking)]
        stack += [(child, node) for child in reversed(children)]
    return replace(
        like,
        parent=np.array(parents, np.intp),
        feature=feature,
        threshold=threshold,
        branches=branches,
        value=value,
    )
