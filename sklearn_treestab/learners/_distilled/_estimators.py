"""The distilled trees as estimators."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import r2_score
from sklearn.pipeline import Pipeline

from sklearn_treestab.learners._anchored._rows import Rows
from sklearn_treestab.learners._base import TreeClassifier, TreeEstimator, TreeRegressor
from sklearn_treestab.learners._distilled._forest import (
    ForestColumns,
    encode_rows,
    make_forest,
)
from sklearn_treestab.learners._distilled._growth import Lesson, Limits, grow_nodes
from sklearn_treestab.learners._distilled._rare import (
    MendedForest,
    grow_keeping,
    plain_classes,
)
from sklearn_treestab.learners._distilled._synthesis import assemble, draw_donors
from sklearn_treestab.learners._distilled._teacher import (
    check_teacher,
    class_weights_of,
    fit_teacher,
    forest_teaching,
    own_teaching,
    view_of,
    without_ignored,
)
from sklearn_treestab.learners._training import (
    Categories,
    as_counts,
    check_categorical,
    check_size,
    holds_categories,
)
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._predict import route
from sklearn_treestab.tree._rates import with_encoded_target
from sklearn_treestab.tree._read._decision_threshold import with_decisions
from sklearn_treestab.tree._schema import schema_with
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import plain, read_columns
from sklearn_treestab.utils._validation import (
    check_count,
    check_limit,
    check_weights,
    fixed_seed,
)

Self = TypeVar("Self", bound="DistilledTree")


class DistilledTree(TreeEstimator):
    """What the classifier and the regressor share."""

    def __init__(
        self,
        teacher: Any = None,
        *,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: float = 1,
        n_synthetic: int = 6000,
        categorical_features: Any = None,
        random_state: Any = None,
    ) -> None:
        self.teacher = teacher
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.n_synthetic = n_synthetic
        self.categorical_features = categorical_features
        self.random_state = random_state

    def fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the teacher, unless it is frozen, and grow the tree on its outputs.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_rows, n_features)
            Numbers, strings, booleans or categories, with or without missing values.
            A teacher of your own gets rows of the same form, and the columns that it
            drops stay out of the tree.
        y : array-like of shape (n_rows,)
            The target. With a frozen teacher it only gives the leaves' observed rates.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts, for the teacher too; 0 drops it.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        table, names, named = self._start_fit(X)
        classify, seed = is_classifier(self), fixed_seed(self.random_state)
        if self.teacher is not None:
            check_teacher(self.teacher, classify)
        rows = Rows(table, names, named, y, sample_weight, classify)
        limits = self._limits(len(rows))
        n_synthetic = check_count(self.n_synthetic, "n_synthetic", 0)
        weights, whole = as_counts(rows.weights), rows.table
        ignored: list[int] = []
        labels = rows.y if rows.classes is None else rows.classes[rows.y]
        if self.teacher is not None:
            given = rows.weights if rows.weighted else None
            teacher = fit_teacher(self.teacher, whole, labels, given, seed)
            ignored, rows.table = without_ignored(teacher, whole)
        categories = self._find_categories(rows, weights)
        every_row = encode_rows(rows.table, categories, names)
        firsts, copies = _distinct(every_row)
        values, merged = every_row[firsts], np.bincount(copies, weights)
        is_categorical = np.array([known is not None for known in categories])
        generator = np.random.default_rng(seed)
        donors = np.repeat(np.arange(len(values))[:, np.newaxis], len(names), axis=1)
        if n_synthetic:
            drawn = draw_donors(values, is_categorical, merged, n_synthetic, generator)
            donors = np.concatenate([donors, drawn])

        columns = ForestColumns(categories, names).fit(rows.table, None, weights)
        scaled, classes = columns.rescale(values), rows.classes
        if self.teacher is None:
            cases, repeats = _distinct(np.column_stack([every_row, rows.y]))
            model = make_forest(classify, merged.sum(), len(cases), seed)
            model = (MendedForest(model) if classify else model).fit(
                columns.expand(scaled[copies[cases]]),
                labels[cases],
                sample_weight=np.bincount(repeats, weights),
            )
            trees = model.plain_ if classify else {}
            model = model.forest_ if classify and not model.trees_ else model
            teacher = Pipeline([("columns", columns), ("forest", model)])
            asked = columns.expand(np.take_along_axis(scaled, donors, axis=0))
            taught = forest_teaching(model, asked, _observed(rows, weights, copies))
        else:
            view = view_of(teacher, assemble(whole, firsts[donors]))
            classes = None if classes is None else _all_classes(classes, view.classes())
            taught, trees = own_teaching(view, classes), {}
        outputs, targets, predictions, observed, thresholds = taught
        predictions = predictions[: len(values)]
        if observed is not None:
            codes = observed[:, 1:].argmax(axis=1)
        elif classes is not None:
            codes = np.searchsorted(classes, predictions)
            trees = plain_classes(columns.expand(scaled), codes, merged, seed)

        def grow(lesson: Lesson) -> tuple[Nodes, Array]:
            nodes = grow_nodes(lesson, limits, names, classes)
            nodes = replace(
                nodes, schema=schema_with(names, categories, named, ignored)
            )
            return with_decisions(nodes, thresholds), route(nodes, rows.table)[firsts]

        counts = np.bincount(copies)
        lesson = Lesson(
            values, categories, counts, merged, donors, outputs, targets, observed
        )
        if trees:
            asked = columns.expand(np.take_along_axis(scaled, donors, axis=0))
            nodes, reached = grow_keeping(grow, lesson, trees, asked, codes)
        else:
            nodes, reached = grow(lesson)
        target = rows.y
        if classes is not None:
            self.classes_, target = classes, np.searchsorted(classes, labels)
        nodes = with_encoded_target(nodes, reached[copies], target, weights)
        self.teacher_ = teacher
        self.fidelity_ = self._match(predictions, nodes.predictions(reached), merged)
        self._treestab_rows = len(rows)
        self._tree = Tree(nodes.with_learner(self._record(rows, teacher)))
        return self

    def fidelity(self, X: Any, sample_weight: Any = None) -> float:
        """Say how closely the tree follows its teacher on some rows.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_rows, n_features)
            Rows with the training columns. They need no target.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts.

        Returns
        -------
        fidelity : float
            The share of rows that get the teacher's label, or for regression the R²
            against the teacher's predictions. 1 is a perfect copy.
        """
        table = self._check_rows(X)
        weights = check_weights(sample_weight, table.shape[0])
        taught = view_of(self.teacher_, table).predict()
        return self._match(taught, self._tree.predict(table), weights)

    def _match(self, taught: Any, own: Array, weights: Array | None) -> float:
        taught = np.ravel(taught)
        if is_classifier(self):
            return float(np.average(taught == own, weights=weights))
        if np.ptp(taught) <= 1e-12 * np.abs(taught).max():  # R² is not defined
            return float(np.allclose(taught, own, atol=0))
        return float(r2_score(taught, own, sample_weight=weights))

    def _limits(self, count: int) -> Limits:
        return Limits(
            check_limit(self.max_depth, "max_depth", 1) or math.inf,
            check_limit(self.max_leaf_nodes, "max_leaf_nodes", 2) or math.inf,
            check_size(self.min_samples_leaf, "min_samples_leaf", 1, count),
        )

    def _find_categories(self, rows: Rows, weights: Array) -> list[Categories]:
        """List each column's categories, the commonest first."""
        chosen = check_categorical(self.categorical_features, rows.names, rows.named)
        categories: list[Categories] = [None] * len(rows.names)
        for place, column in enumerate(read_columns(rows.table)):
            if place in chosen or holds_categories(column, rows.names[place]):
                factor = rows.factor(place)
                sizes = np.bincount(factor.positions + 1, weights)[1:]
                order = np.argsort(-sizes, kind="stable").tolist()
                categories[place] = tuple(factor.values[code] for code in order)
        return categories

    def _record(self, rows: Rows, teacher: Any) -> dict[str, Any]:
        """Write down the limits, within which an anchored tree can update this one."""
        limits = "max_depth", "max_leaf_nodes", "min_samples_leaf"
        record = {name: plain(getattr(self, name)) for name in limits}
        chosen = check_categorical(self.categorical_features, rows.names, rows.named)
        picks = [rows.names[place] for place in sorted(chosen)]
        task = "Classifier" if is_classifier(self) else "Regressor"
        record |= {"name": f"DistilledTree{task}", "categorical_features": picks}
        if self.teacher is not None and rows.classes is not None:
            record |= class_weights_of(teacher, self.classes_)
        return record | {"distilled": True}


def _distinct(values: Array) -> tuple[Array, Array]:
    """Return the place of each distinct row, and which of them each row is.

    They are sorted by value, so the tree is the same in any order of the rows, in any
    units, and whether they come as repeats or as weights.
    """
    bits = (np.nan_to_num(values, nan=np.inf) + 0.0).view(np.int64)
    # With these bits flipped, floats sort as their bytes do, the highest first.
    bits ^= (bits >> 63) | np.iinfo(np.int64).min
    keys = np.ascontiguousarray(bits, ">i8").view(f"V{bits.shape[1] * 8}").ravel()
    _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, copies


def _observed(rows: Rows, weights: Array, copies: Array) -> Array:
    """Return ``Lesson.observed``, given which distinct row each row is."""
    if rows.classes is None:
        y = rows.y - np.average(rows.y, weights=weights)
        y /= np.abs(y).max() or 1
        parts = [y**2, y]
    else:
        parts = [np.ones(len(rows)), *(rows.y == k for k in range(len(rows.classes)))]
    return np.column_stack([np.bincount(copies, weights * part) for part in parts])


def _all_classes(classes: Array, taught: Array) -> Array:
    """Add the classes that a frozen teacher knows, and the rows happen to lack."""
    own = set(classes.tolist())
    if own >= set(taught.tolist()):
        return classes
    if not own <= set(taught.tolist()):
        raise ValueError(
            f"y has the classes {classes[:10].tolist()}, but teacher predicts "
            f"{taught[:10].tolist()}. Pass y in the teacher's labels."
        )
    return np.sort(taught)


class DistilledTreeClassifier(DistilledTree, TreeClassifier):
    """A small classification tree that imitates a forest, or any other model.

    The tree is grown on the teacher's probabilities, for the real rows and for
    synthetic ones that mix neighbouring rows. Those probabilities hold less noise than
    the labels, so the tree changes less from one sample to the next than a CART does.
    A teacher without probabilities gives its labels, and one inside a threshold wrapper
    passes its threshold on.

    Parameters
    ----------
    teacher : classifier, default=None
        The model to imitate. A clone is fitted; wrap a fitted model in
        ``FrozenEstimator`` to imitate it as it is. A LightGBM or XGBoost ``Booster`` is
        always taken as it is. None is a forest of extra trees.
    max_depth : int, default=None
        The most splits on any path.
    max_leaf_nodes : int, default=None
        The most leaves. Growth stops sooner if no split explains enough of the teacher.
    min_samples_leaf : int or float, default=1
        The fewest real rows in a leaf; a float is a share of them.
    n_synthetic : int, default=6000
        The number of synthetic rows.
    categorical_features : array-like of str, int or bool, default=None
        Columns to read as categories, by name, position or mask, in addition to
        those that hold categories, strings or booleans.
    random_state : int, RandomState instance or None, default=None
        Seeds the synthetic rows, and a teacher that has no seed of its own.

    Attributes
    ----------
    fidelity_ : float
        The share of the training rows that get the teacher's label.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels of ``y`` and of the teacher.
    teacher_ : estimator
        The fitted teacher, which takes rows with the columns of ``X``.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had column names that are all strings.

    Notes
    -----
    A synthetic row starts from a real row, drawn by weight, and takes about half its
    columns from one of that row's ten nearest neighbours. Columns in an exact linear
    relation come from one row; finding them needs more rows than columns. The real row
    is used instead if the mix would join two categories, flags or missing values that
    no real row joins, or let a column exceed another that it never exceeds. There, a
    column's categories beyond its commonest 100 count as one.

    Splits lower the squared error against the teacher, the best first. A column offers
    up to 255 thresholds, or any grouping of its 255 commonest categories. Of columns
    that gain much the same, the one that gains more at the root wins. On a slope, the
    threshold is the middle of those that reach half the best gain; at a step it stays
    on the step. A split must explain 0.2% of the variance of the teacher's outputs.

    The default teacher is 60 extra trees with at least 8 rows a leaf. It blurs steps,
    so ``y`` can overrule a threshold, and the splits are chosen on sharpened odds.

    A class is rare if it has under a tenth of the rows of the commonest, and plain if a
    tree of up to six leaves explains 70% of its variance. That tree replaces the
    default teacher for the class where it fits better. If growth still loses the class,
    it is set apart first, unless that mislabels over 3% of the rows more.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_treestab.learners import DistilledTreeClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = DistilledTreeClassifier(max_leaf_nodes=3, random_state=0).fit(X, y)
    >>> model.get_n_leaves(), model.fidelity_ > 0.9
    (3, True)
    """


class DistilledTreeRegressor(DistilledTree, TreeRegressor):
    """A small regression tree that imitates a forest, or any other model.

    It is grown as :class:`DistilledTreeClassifier` is, on the teacher's predictions.

    Parameters
    ----------
    teacher : regressor, default=None
        The model to imitate. A clone is fitted; wrap a fitted model in
        ``FrozenEstimator`` to imitate it as it is. A LightGBM or XGBoost ``Booster`` is
        always taken as it is. None is a forest of extra trees.
    max_depth : int, default=None
        The most splits on any path.
    max_leaf_nodes : int, default=None
        The most leaves. Growth stops sooner if no split explains enough of the teacher.
    min_samples_leaf : int or float, default=1
        The fewest real rows in a leaf; a float is a share of them.
    n_synthetic : int, default=6000
        The number of synthetic rows.
    categorical_features : array-like of str, int or bool, default=None
        Columns to read as categories, by name, position or mask, in addition to
        those that hold categories, strings or booleans.
    random_state : int, RandomState instance or None, default=None
        Seeds the synthetic rows, and a teacher that has no seed of its own.

    Attributes
    ----------
    fidelity_ : float
        The tree's R² against the teacher's predictions, on the training rows.
    teacher_ : estimator
        The fitted teacher, which takes rows with the columns of ``X``.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had column names that are all strings.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.frozen import FrozenEstimator
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_treestab.learners import DistilledTreeRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> teacher = FrozenEstimator(Ridge().fit(X, y))
    >>> model = DistilledTreeRegressor(teacher, max_depth=3, random_state=0).fit(X, y)
    >>> round(model.fidelity_, 1)
    0.8
    """
