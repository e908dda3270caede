"""Trees and leaf ids out of fitted models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._serialize._nested import check_names
from sklearn_treestab.tree._serialize._records import label_array
from sklearn_treestab.tree._tree import Tree
from sklearn_treestab.tree._views import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import plain
from sklearn_treestab.utils._validation import require_rows


def as_tree(
    model: Any,
    *,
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
        If the model is an ensemble, or a step such as PCA has no inverse.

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
    return Tree(_renamed(ModelView(model).nodes(), feature_names, class_names))


def as_trees(
    ensemble: Any, *, feature_names: Sequence[str] | None = None
) -> list[Tree]:
    """Read every tree of a fitted ensemble, in the user's columns and labels.

    Parameters
    ----------
    ensemble : estimator
        A fitted forest, bagging or boosting model, bare or wrapped. A single tree
        gives a list of one.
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
    members = ModelView(ensemble, name="ensemble").members()
    return [Tree(_renamed(member.nodes(), feature_names, None)) for member in members]


def leaf_ids(model: Any, X: Any) -> Array:
    """Return the leaf that each row reaches, as the model itself routes it.

    This works behind any pipeline, since the pipeline transforms the rows.

    Parameters
    ----------
    model : estimator or Tree
        A fitted tree or ensemble of trees, bare or wrapped.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        Rows, as ``model.predict`` takes them.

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
        nodes = replace(nodes, feature_names=names, named=True)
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
