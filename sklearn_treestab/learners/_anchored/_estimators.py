"""The anchored trees as scikit-learn estimators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab.learners._anchor import Anchor
from sklearn_treestab.learners._anchored._grower import Grower
from sklearn_treestab.learners._anchored._learner import (
    check_estimator,
    completed,
    plan_for,
)
from sklearn_treestab.learners._anchored._previous import (
    as_next_version,
    at_the_door,
    check_locks,
    find_locks,
    in_columns,
    read_previous,
    routing_missing_times,
    share_classes,
)
from sklearn_treestab.learners._anchored._result import (
    Settings,
    Update,
    describe_changes,
    plain_tree,
)
from sklearn_treestab.learners._anchored._rows import Rows
from sklearn_treestab.learners._base import TreeClassifier, TreeEstimator, TreeRegressor
from sklearn_treestab.learners._training import check_table
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._predict import decide
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._schema import IGNORED
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names
from sklearn_treestab.utils._validation import check_limit, check_number

Self = TypeVar("Self", bound="AnchoredTree")


class AnchoredTree(Anchor, TreeEstimator):
    """What the anchored classifier and regressor share."""

    #: A version whose recipe and columns a plain fit follows; see ``plain_learner``.
    _template: Any = None
    _FITTED = ("_tree", "_changes", "_treestab_rows", "_live")

    def __init__(
        self,
        previous: Any = None,
        estimator: Any = None,
        *,
        change_cost: float = 1.0,
        max_changes: int | None = None,
        max_churn: float | None = None,
        locked: Any = None,
        blend: float | str = "auto",
        churn_tolerance: float | None = None,
        new_columns: Any = None,
    ) -> None:
        self.previous = previous
        self.estimator = estimator
        self.change_cost = change_cost
        self.max_changes = max_changes
        self.max_churn = max_churn
        self.locked = locked
        self.blend = blend
        self.churn_tolerance = churn_tolerance
        self.new_columns = new_columns

    def fit(
        self: Self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        seen: Any = None,
        groups: Any = None,
    ) -> Self:
        """Update the previous tree with these rows.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_rows, n_features)
            Numbers, strings, booleans or categories, with or without missing values.
            Columns are matched with those of ``previous`` by name, if both have names.
        y : array-like of shape (n_rows,)
            The target.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row; 0 drops it. The prices do not depend on their scale.
        seen : bool or array-like of shape (n_rows,), default=None
            True for the rows that ``previous`` was fitted on, as in a window that
            grows or slides; one bool stands for all rows. They never count twice. With
            None, only first or last rows that give each leaf its very record are seen.
        groups : array-like of shape (n_rows,), default=None
            The customer or other unit of each row. The rows of a group count as less
            evidence, as far as they are alike.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        _fit_together([self], X, y, sample_weight, seen, groups)
        return self

    @property
    def changes_(self) -> dict[str, Array]:
        """A table of the old splits that stay, and of the subtrees that changed."""
        new = self._treestab_tree()._nodes
        old = new if self.previous_ is None else self.previous_._nodes
        return describe_changes(self._changes, old, new)

    def _treestab_grower(self, previous: Any) -> Any:
        """Return the learner that stands in for ``estimator=None``."""
        if previous is None:
            kind = (
                DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
            )
            return kind(random_state=0)
        return completed(read_previous(previous, is_classifier(self)), None)

    def __sklearn_clone__(self: Self) -> Self:
        copy = super().__sklearn_clone__()
        if self._template is not None:
            copy._template = self._template
        return copy

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        # scikit-learn's time to write nested estimators doubles with each of them.
        shown: Any = object.__new__(type(self))
        vars(shown).update(vars(self))
        if isinstance(self.previous, AnchoredTree) and hasattr(self.previous, "_tree"):
            shown.previous = self.previous._tree
        return super(AnchoredTree, shown).__repr__(N_CHAR_MAX)

    def __getstate__(self) -> dict[str, Any]:
        # Each version holds the one before it. Only the last of them is needed.
        state = dict(super().__getstate__())
        before = self.previous
        if isinstance(before, AnchoredTree) and hasattr(before, "_tree"):
            state["previous"] = object.__new__(type(before))
            shortened = {"previous": before.previous_, "estimator": before.estimator_}
            vars(state["previous"]).update(vars(before) | shortened)
        return state

    def _check_rows(self, X: Any) -> Any:
        schema = self._treestab_tree()._nodes.schema
        # Rows to predict on need not have a column that the tree ignores.
        if schema.named and IGNORED in schema.columns and column_names(X) is not None:
            return check_table(X)
        return super()._check_rows(X)

    def _settings(self) -> Settings:
        changes = check_limit(self.max_changes, "max_changes", 0)
        churn, blend, tolerance = self.max_churn, self.blend, self.churn_tolerance
        if churn is not None:
            churn = check_number(churn, "max_churn", 0, 1, "both")
        if not isinstance(blend, str) or blend != "auto":
            blend = check_number(blend, "blend, unless it is 'auto',", 0, 1, "both")
        if tolerance is not None:
            tolerance = check_number(tolerance, "churn_tolerance", 0, math.inf, "both")
        check_locks(self.locked)
        return Settings(
            max_changes=math.inf if changes is None else changes,
            max_churn=math.inf if churn is None else churn,
            blend=blend,
            churn_tolerance=tolerance,
        )


def _fit_together(
    models: Sequence[Any], X: Any, y: Any, sample_weight: Any, seen: Any, groups: Any
) -> None:
    """Fit anchored trees that differ only in their cost, from one set of candidates."""
    first = models[0]
    for model in models:
        table, names, named = model._start_fit(X)
    costs = [
        check_number(model.change_cost, "change_cost", 0, math.inf, "both")
        for model in models
    ]
    settings, classify = first._settings(), is_classifier(first)
    estimator = first.estimator
    if estimator is not None:
        check_estimator(estimator, classify)
    source = first._template if first.previous is None else first.previous
    read: Any = None if source is None else read_previous(source, classify)
    if read is None and estimator is None:
        estimator = first._treestab_grower(None)
    rows = Rows(table, names, named, y, sample_weight, classify, seen, groups)
    previous = read and at_the_door(read, rows)
    old: Any = previous and share_classes(in_columns(previous.nodes, rows), rows)
    plan = plan_for(previous, estimator, rows, first.new_columns)
    is_update = first.previous is not None
    locked: Any = find_locks(first.locked, old, rows) if is_update else None
    grower = Grower(plan, rows, old, is_update)

    results: list[tuple[Nodes, Any]] = []
    if is_update:
        update = Update(previous.nodes, old, grower, locked, settings, min(costs))
        for nodes, changes in map(update.result, costs):
            nodes = routing_missing_times(nodes, rows)
            nodes = as_next_version(nodes, grower.root, old, read.nodes)
            results.append((nodes, changes))
    else:
        results = [(_deciding_as(plain_tree(grower), old), None)] * len(costs)

    for model, (nodes, changes) in zip(models, results, strict=True):
        model.previous_ = Tree(read.nodes) if is_update else None
        model.estimator_, model._live = clone(plan.estimator), grower.live
        if rows.classes is not None:
            model.classes_ = np.array(rows.classes)
        model._treestab_rows, model._changes, model._tree = (
            len(rows),
            changes,
            Tree(nodes),
        )


def _deciding_as(nodes: Nodes, template: Nodes | None) -> Nodes:
    """Give a plain tree the calibration and the decision threshold of ``template``."""
    if template is None or nodes.probabilities is None or nodes.observed is None:
        return nodes
    outputs = nodes.probabilities
    if "growth_class_weight" in nodes.learner:
        outputs = np.where(np.isnan(nodes.observed), outputs, nodes.observed)
    threshold = nodes.decision_threshold or template.decision_threshold
    value = decide(outputs, threshold)
    return replace(
        nodes, probabilities=outputs, decision_threshold=threshold, value=value
    )


def fit_path(
    anchored: Any,
    X: Any,
    y: Any,
    costs: Sequence[float],
    sample_weight: Any = None,
    *,
    seen: Any = None,
    groups: Any = None,
) -> list[Any]:
    """Fit a clone of an anchored tree at each cost, for little more than one fit."""
    models = [clone(anchored).set_params(change_cost=cost) for cost in costs]
    _fit_together(models, X, y, sample_weight, seen, groups)
    return models


def plain_learner(model: Any) -> Any:
    """Return an unfitted estimator that grows a whole tree as an update grows parts.

    ``model`` is an anchored tree, fitted or not, or anything that can be ``previous``.
    """
    if not isinstance(model, AnchoredTree):
        is_regression = ModelView(model).nodes().classes is None
        model = (AnchoredTreeRegressor if is_regression else AnchoredTreeClassifier)(
            model
        )
    plain = clone(model).set_params(previous=None, locked=None)
    if model.previous is not None:
        plain._template = model.previous
        if plain.estimator is None:
            plain.estimator = model._treestab_grower(model.previous)
    return plain


class AnchoredTreeClassifier(AnchoredTree, TreeClassifier):
    """A classification tree that is retrained from its previous version.

    A plain refit changes nearly every rule, even where the world has not changed.
    This one refreshes the leaves from the new rows, and moves, drops or adds a split
    only where the loss that it saves pays the price of the change. Prices are in units
    of the rows' own noise. A leaf that stays keeps its id.

    Parameters
    ----------
    previous : Tree or fitted estimator, default=None
        The version to start from: anything that :func:`~sklearn_treestab.as_tree`
        reads. It is never changed, and survives ``clone``. None makes a plain fit.
    estimator : estimator, default=None
        The unfitted learner or pipeline that grows new subtrees. Its limits hold for
        the whole tree. What it does not state comes from ``previous``: the learner,
        its steps, the target's transform, calibration and the decision threshold. A
        hand-written tree gets a CART as deep as itself, and of depth 3 at least.
    change_cost : float, default=1.0
        Multiplies the price of every change. 0 takes any gain, and ``inf`` only
        refreshes the leaves.
    max_changes : int, default=None
        The most splits to change. Each that is dropped, added or moved counts as one.
    max_churn : float, default=None
        The largest share of the fitted rows whose prediction may change. Leaves keep
        their old values where this needs it.
    locked : list of int or str, default=None
        Splits of ``previous`` that must stay, with those above them: by id, by their
        text in ``changes_``, or by a column's name for all the splits on it.
    blend : "auto" or float, default="auto"
        The weight, from 0 to 1, of the old predictions in each leaf's new value. With
        "auto", a batch displaces its share of the rows that ``previous`` records.
    churn_tolerance : float, default=None
        For ``max_churn``, a row's prediction has changed if its label has, or if a
        probability has moved by more than this. None means 0.05.
    new_columns : list of str or int, default=None
        Columns of ``X`` that ``previous`` ignored or never had, and that the update
        may use. Others stay out, unless a column list of ``estimator`` has them.

    Attributes
    ----------
    changes_ : dict of arrays
        What became of the splits of ``previous``, and why.
    previous_ : Tree or None
        The tree that the update started from.
    estimator_ : estimator
        The learner that grew the subtrees, unfitted.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels of ``y`` and of ``previous``.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had column names that are all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import AnchoredTreeClassifier
    >>> age = np.tile(np.arange(20, 70), 4).reshape(-1, 1)
    >>> old = DecisionTreeClassifier(max_depth=3).fit(age, age[:, 0] > 40)
    >>> new = AnchoredTreeClassifier(old).fit(age, age[:, 0] > 50)
    >>> [new.changes_[key][0] for key in ("action", "before", "after")]
    ['threshold moved', 'x0 <= 40.5', 'x0 <= 50.5']
    """


class AnchoredTreeRegressor(AnchoredTree, TreeRegressor):
    """A regression tree that is retrained from its previous version.

    A plain refit changes nearly every rule, even where the world has not changed.
    This one refreshes the leaves from the new rows, and moves, drops or adds a split
    only where the loss that it saves pays the price of the change. Prices are in units
    of the rows' own noise. A leaf that stays keeps its id.

    Parameters
    ----------
    previous : Tree or fitted estimator, default=None
        The version to start from: anything that :func:`~sklearn_treestab.as_tree`
        reads. It is never changed, and survives ``clone``. None makes a plain fit.
    estimator : estimator, default=None
        The unfitted learner or pipeline that grows new subtrees. Its limits hold for
        the whole tree. What it does not state comes from ``previous``: the learner,
        its steps, the target's transform, calibration and the decision threshold. A
        hand-written tree gets a CART as deep as itself, and of depth 3 at least.
    change_cost : float, default=1.0
        Multiplies the price of every change. 0 takes any gain, and ``inf`` only
        refreshes the leaves.
    max_changes : int, default=None
        The most splits to change. Each that is dropped, added or moved counts as one.
    max_churn : float, default=None
        The largest share of the fitted rows whose prediction may change. Leaves keep
        their old values where this needs it.
    locked : list of int or str, default=None
        Splits of ``previous`` that must stay, with those above them: by id, by their
        text in ``changes_``, or by a column's name for all the splits on it.
    blend : "auto" or float, default="auto"
        The weight, from 0 to 1, of the old predictions in each leaf's new value. With
        "auto", a batch displaces its share of the rows that ``previous`` records.
    churn_tolerance : float, default=None
        For ``max_churn``, a row's prediction has changed if it has moved by more than
        this. None means 5% of the standard deviation of ``y``.
    new_columns : list of str or int, default=None
        Columns of ``X`` that ``previous`` ignored or never had, and that the update
        may use. Others stay out, unless a column list of ``estimator`` has them.

    Attributes
    ----------
    changes_ : dict of arrays
        What became of the splits of ``previous``, and why.
    previous_ : Tree or None
        The tree that the update started from.
    estimator_ : estimator
        The learner that grew the subtrees, unfitted.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had column names that are all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from sklearn_treestab import AnchoredTreeRegressor
    >>> age = np.tile(np.arange(20, 70), 4).reshape(-1, 1)
    >>> price = np.where(age[:, 0] > 40, 200.0, 100.0)
    >>> old = DecisionTreeRegressor(max_depth=3).fit(age, price)
    >>> new = AnchoredTreeRegressor(old).fit(age, price + 10)
    >>> print(new.export_text())
    x0 <= 40.5: 110 (84 rows; mean 110.0 [107.7, 112.4])
    x0 > 40.5: 210 (116 rows; mean 210.0 [208.3, 211.7])
    """
