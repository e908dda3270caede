"""A tree's leaves as the table of segments that the business keeps."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from sklearn_treestab.inspection._monitor._baseline import read_sample
from sklearn_treestab.tree import as_tree
from sklearn_treestab.tree._export._rate_text import rate_columns, rated_classes
from sklearn_treestab.tree._export._rules import path_conditions
from sklearn_treestab.tree._predict import route
from sklearn_treestab.tree._rates import with_observed
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._text import objects


def segment_table(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    previous: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> dict[str, Array]:
    """List a tree's segments, with their ids, names, rules, rates and outputs.

    Parameters
    ----------
    model : estimator or Tree
        A fitted decision tree, as :func:`as_tree` takes it.
    X : {array-like, sparse matrix, dataframe}, default=None
        Rows to count in place of the training rows.
    y : array-like of shape (n_rows,), default=None
        Their target, for rates in place of those of the training rows. The intervals
        allow that the tree was grown on these rows.
    previous : estimator or Tree, default=None
        An earlier version, to say which of its segments the rows of ``X`` were in.
    sample_weight : array-like of shape (n_rows,), default=None
        The rows' weights in rates and shares.
    groups : array-like of shape (n_rows,), default=None
        Which rows belong together. Intervals widen as far as those are alike.

    Returns
    -------
    table : dict of columns
        One row for each leaf, from left to right.

        - ``leaf``: the id that :meth:`Tree.apply` gives, and that an update keeps.
        - ``name``, ``version``: from :meth:`Tree.annotate`, or "".
        - ``rule``: its conditions.
        - ``n_rows``, ``rate``, ``rate_low``, ``rate_high``: its rows, and their rate of
          the class ``rate_of`` or their mean, with a 95% interval. A weighted model
          keeps none of these, and has them only from ``X`` and ``y``.
        - ``prediction``, and the model's ``probability`` of ``rate_of``.
        - ``came_from``, with ``previous``: the share of its rows from each old id,
          greatest first. ``previous_leaf`` and ``previous_share`` are the first of
          those, or None and NaN where no row arrives.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import segment_table
    >>> X = [[1], [2], [3], [4], [5]]
    >>> old = DecisionTreeClassifier().fit(X, [0, 0, 1, 1, 1])
    >>> new = DecisionTreeClassifier().fit(X, [0, 1, 1, 1, 1])
    >>> table = segment_table(new, X, previous=old)
    >>> table["rule"].tolist(), table["came_from"].tolist()
    (['x0 <= 1.5', 'x0 > 1.5'], [{1: 1.0}, {2: 0.75, 1: 0.25}])
    """
    if X is None and any(x is not None for x in (y, previous, sample_weight, groups)):
        raise ValueError(
            "y, previous, sample_weight and groups need X. Pass the rows too, as in "
            "segment_table(model, X, y, previous=old)."
        )
    rows = None if X is None else read_sample(X, y, sample_weight, groups)
    nodes = as_tree(model, X)._nodes
    leaves, counts, sources = nodes.leaves, nodes.n_rows, {}
    if rows is not None:
        reached = route(nodes, X)
        weights = np.ones(len(reached)) if rows.weights is None else rows.weights
        counts = np.bincount(reached, weights > 0, len(nodes))
        if y is not None:
            nodes = with_observed(nodes, reached, y, weights, rows.groups)
        if previous is not None:
            segments = np.searchsorted(leaves, reached)
            sources = _sources(previous, X, segments, weights, len(leaves))
    ids, labels = nodes.ids[leaves], nodes.annotations
    table = {
        "leaf": ids,
        "name": objects([labels.names.get(one, "") for one in ids.tolist()]),
        "version": objects([labels.version or ""] * len(ids)),
        "rule": objects(path_conditions(nodes, leaves)),
    }
    if counts is not None:
        table["n_rows"] = np.rint(counts[leaves]).astype(np.int64)
    rates = rate_columns(nodes, leaves)
    table |= {
        k: rates[k] for k in rates if k == "rate_of" or nodes.observed is not None
    }
    table["prediction"] = nodes.predictions(leaves)
    if nodes.probabilities is not None:
        table["probability"] = nodes.probabilities[leaves, rated_classes(nodes, leaves)]
    return table | sources


def _sources(
    previous: Any, X: Any, segments: Array, weights: Array, count: int
) -> dict[str, Array]:
    """Divide each of ``count`` segments among the leaves of ``previous``."""
    view = ModelView(previous, X, "previous")
    if (traits := view.traits()).kind != "tree":
        raise ValueError(
            f"previous must be a single tree, since only that has segments; got "
            f"{traits.name}. To compare any two models, use change_report."
        )
    ids, old = np.unique(view.leaves(), return_inverse=True)
    flows = sparse.csr_matrix((weights, (segments, old)), (count, len(ids)))
    flows.eliminate_zeros()
    found = []
    for row in flows:
        order = np.argsort(-row.data, kind="stable")
        pairs = ids[row.indices[order]].tolist(), (row.data[order] / row.sum()).tolist()
        found.append(dict(zip(*pairs, strict=True)))
    return {
        "previous_leaf": objects([next(iter(one), None) for one in found]),
        "previous_share": np.array([next(iter(x.values()), np.nan) for x in found]),
        "came_from": objects(found),
    }
