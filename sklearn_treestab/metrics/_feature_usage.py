"""How much of the training data meets each feature on its way down a tree."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.utils import Array


def share_met(trees: Sequence[Nodes]) -> Array:
    """Return the trees' mean share of training weight that meets each feature.

    Entry [d, j] is the share whose first split on feature j is at depth d, so a sum
    over the first rows describes the tops of the trees.
    """
    height = max(int(nodes.depths.max()) for nodes in trees)
    shares = np.zeros((height, len(trees[0].feature_names)))
    for nodes in trees:
        splits = nodes.splits[np.argsort(nodes.feature[nodes.splits], kind="stable")]
        # In this order, a split is below another on its feature if it starts before
        # an earlier one has ended. The offsets keep the features apart.
        offsets = nodes.feature[splits] * len(nodes)
        covered = np.maximum.accumulate(np.append(0, offsets + nodes.ends[splits]))
        first = splits[offsets + splits >= covered[:-1]]
        places = nodes.depths[first], nodes.feature[first]
        np.add.at(shares, places, nodes.weight[first] / nodes.weight[0])
    return shares / len(trees)
