"""Trees and leaf ids out of fitted models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sklearn_treestab.tree._export._twins import find_twins
from sklearn_treestab.tree._export._wording import Rows, checked_on
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._rates import with_observed
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._version import Versions
from sklearn_treestab.tree._serialize._nested import check_names
from sklearn_treestab.tree._serialize._records import label_array
from sklearn_treestab.tree._tree import Tree
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import as_table, plain
from sklearn_treestab.utils._validation import check_weights, require_rows


def as_tree(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[Any] | None = None,
) -> Tree:
    """Read the tree of a fitted model.

    Behind a pipeline, the splits are traced back to the columns and units that
    enter the pipeline, so the tree routes the user's own rows.

    Parameters
    ----------
    model : estimator or Tree
        A fitted decision tree: bare, or inside pipelines, searches and wrappers.
        Inside a threshold or calibration wrapper, the tree predicts as the wrapper.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features), \
            default=None
        Rows, as ``model.predict`` takes them. The tree is checked to send each one
        to the model's own leaf. Pass them whenever you have them.
    y : array-like of shape (n_rows,), default=None
        The target of ``X``. Each node then holds the number of these rows and their
        observed rates or mean. Without ``y`` it holds those of the training rows, if
        the model does: a weighted model does not.
    sample_weight : array-like of shape (n_rows,), default=None
        The rows' weights in those rates.
    feature_names : list of str, default=None
        Names for all input columns, in place of those that the model knows.
    class_names : list, default=None
        Names for the classes, in the order of ``model.classes_``. The tree then
        prints and predicts these.

    Returns
    -------
    tree : Tree
        A copy that does not change with the model.

    Raises
    ------
    ValueError
        If the model is an ensemble, or a step such as PCA has no inverse, or if the
        tree would send a row of ``X`` to another leaf than the model does.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import as_tree
    >>> model = make_pipeline(StandardScaler(), DecisionTreeClassifier())
    >>> model = model.fit([[10], [20], [50], [70]], ["no", "no", "yes", "yes"])
    >>> as_tree(model, feature_names=["age"]).rules()
    ['if age <= 35 then no', 'if age > 35 then yes']
    """
    if X is None and y is not None:
        raise ValueError("y is given without X. Pass both: as_tree(model, X, y).")
    if y is None and sample_weight is not None:
        raise ValueError(
            "sample_weight weighs the rates of y, and y is not given. Pass X and y too."
        )
    view = ModelView(model, X)
    weights = None if X is None else check_weights(sample_weight, require_rows(X))
    nodes = Versions(view).read()
    if X is not None:
        nodes = checked_on(nodes, view.own_rows)
        reached = nodes.positions(view.leaves())
        twins = find_twins(nodes, as_table(view.own_rows), reached)
        nodes = replace(nodes, twins=twins)
        if y is not None:
            nodes = with_observed(nodes, reached, y, weights)
    return Tree(_renamed(nodes, feature_names, class_names))


def as_trees(
    ensemble: Any, X: Any = None, *, feature_names: Sequence[str] | None = None
) -> list[Tree]:
    """Read every tree of a fitted ensemble, in the user's columns and labels.

    Parameters
    ----------
    ensemble : estimator
        A fitted forest, bagging or boosting model, bare or wrapped. A single tree
        gives a list of one.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features), \
            default=None
        Rows on which every tree is checked, as in :func:`as_tree`. They also tell
        which columns hold categories, where a booster does not record that.
    feature_names : list of str, default=None
        Names for all input columns, in place of those that the model knows.

    Returns
    -------
    trees : list of Tree
        In the order of the columns of :func:`leaf_ids`. Gradient boosting gives
        regression trees that predict corrections, stage by stage and, within a
        stage, class by class.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from sklearn_treestab.tree import as_trees
    >>> forest = RandomForestClassifier(3, max_depth=1).fit(*load_iris(return_X_y=True))
    >>> [tree.n_leaves for tree in as_trees(forest)]
    [2, 2, 2]
    """
    view = ModelView(ensemble, X, "ensemble")
    if X is not None:
        require_rows(X)
    trees = list(map(Versions(view).read, view.members()))
    if X is not None:
        rows = Rows(view.own_rows)
        trees = [checked_on(nodes, rows) for nodes in trees]
    return [Tree(_renamed(nodes, feature_names, None)) for nodes in trees]


def leaf_ids(model: Any, X: Any) -> Array:
    """Return the leaf that each row reaches, as the model itself routes it.

    This works behind any pipeline, since the pipeline transforms the rows.

    Parameters
    ----------
    model : estimator or Tree
        A fitted tree or ensemble of trees, bare or wrapped.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        Rows, as ``model.predict`` takes them. A dataframe's columns are found by name.

    Returns
    -------
    ids : ndarray of shape (n_rows,) or (n_rows, n_trees)
        The model's own leaf ids; an ensemble has one column per tree.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from sklearn_treestab.tree import leaf_ids
    >>> model = DecisionTreeRegressor().fit([[0], [1]], [0.0, 5.0])
    >>> leaf_ids(model, [[0.2], [0.9], [7.0]])
    array([1, 2, 2])
    """
    view = ModelView(model, X)
    require_rows(X)
    return view.leaves()


def _renamed(nodes: Nodes, feature_names: Any, class_names: Any) -> Nodes:
    if feature_names is not None:
        names = tuple(check_names(feature_names))
        if len(names) != len(nodes.feature_names):
            raise ValueError(
                f"feature_names has {len(names)} names for "
                f"{len(nodes.feature_names)} features. Name every input column."
            )
        nodes = nodes.renamed(names, named=True)
    if class_names is not None:
        labels = [plain(label) for label in class_names]
        count = 0 if nodes.classes is None else len(nodes.classes)
        if not 0 < count == len(labels) == len(set(labels)):
            raise ValueError(
                f"class_names must give one distinct name to each of the model's "
                f"{count} classes; got {len(labels)} names."
            )
        nodes = replace(nodes, classes=label_array(labels))
    return nodes
