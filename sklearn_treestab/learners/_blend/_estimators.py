"""The anchored blends as scikit-learn estimators."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import get_routing_for_object, process_routing
from sklearn.utils.validation import check_is_fitted

from sklearn_treestab.learners._anchor import Anchor
from sklearn_treestab.learners._anchored._rows import _read_numbers, check_seen
from sklearn_treestab.learners._blend._columns import Columns, refuse_respelled
from sklearn_treestab.learners._blend._members import (
    Blend,
    is_blend,
    peel,
    tolerant,
)
from sklearn_treestab.learners._blend._previous import (
    DROPPED,
    check_classes,
    check_learner,
    check_previous,
    learner_of,
    read_blend,
)
from sklearn_treestab.learners._blend._scales import Scale
from sklearn_treestab.learners._blend._update import Limits, Refits, Sample, Update
from sklearn_treestab.learners._refitting import settle_categories, weight_keyword
from sklearn_treestab.learners._training import read_target, sort_classes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names, select_columns
from sklearn_treestab.utils._estimators import (
    clonable,
    fit_clone,
    is_for_stopping,
    make_router,
    routing_enabled,
)
from sklearn_treestab.utils._labels import check_ids
from sklearn_treestab.utils._validation import (
    check_count,
    check_number,
    check_weights,
    require_length,
    require_rows,
)

Self = TypeVar("Self", bound="AnchoredModel")
#: The default ``churn_tolerance``: a probability, or a share of the target's deviation.
_TOLERANCE = 0.05


class AnchoredModel(Anchor):
    """What the anchored classifier and regressor share."""

    _FITTED = ("_scale", "_floors", "_threshold", "_restart_rows")
    estimators_: list[Any]
    weights_: Array
    offset_: Array
    _scale: dict[str, Any]
    _floors: Array
    _threshold: Any

    def __init__(
        self,
        previous: Any = None,
        estimator: Any = None,
        *,
        change_cost: float = 1.0,
        max_churn: float | None = None,
        churn_tolerance: float | None = None,
        max_members: int = 4,
        new_columns: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.previous = previous
        self.estimator = estimator
        self.change_cost = change_cost
        self.max_churn = max_churn
        self.churn_tolerance = churn_tolerance
        self.max_members = max_members
        self.new_columns = new_columns
        self.n_jobs = n_jobs

    def fit(
        self: Self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        seen: Any = None,
        groups: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Update the previous model with these rows.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            The rows that a refit would get, best in time order. Out of a dataframe, it
            gets the columns of ``previous`` in their old order, then ``new_columns``.
        y : array-like of shape (n_rows,)
            The target.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row, in the fits and in the choice of the step.
        seen : bool or array-like of shape (n_rows,), default=None
            True for the rows that ``previous`` was fitted on or updated with; False
            says that all rows are new. It is required with a ``previous``, since a
            model looks unbeatable on its own rows.
        groups : array-like of shape (n_rows,), default=None
            The customer or other unit of each row. A group is held out whole, and
            counts as one piece of evidence.
        **fit_params : dict
            For each fit of ``estimator``, such as ``eval_set``, under the names that
            its ``fit`` takes. Those with one entry per row are sliced.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        fit_together([self], X, y, sample_weight, seen, groups, fit_params)
        return self

    def predict(self, X: Any) -> Array:
        """Return the label or the value for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            Rows with the training columns.

        Returns
        -------
        predictions : ndarray of shape (n_rows,)
            One prediction per row. Labels follow the decision threshold, if any.
        """
        return self._treestab_blend().decide(self._outputs(X))

    def _outputs(self, X: Any) -> Array:
        blend = self._treestab_blend()
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if hasattr(self, "feature_names_in_") and column_names(X):
            X = select_columns(X, self.feature_names_in_.tolist())
        elif len(shape) == 2 and shape[1] != getattr(self, "n_features_in_", shape[1]):
            raise ValueError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the training columns."
            )
        return blend.combine(blend.member_outputs(X))

    def _treestab_blend(self) -> Blend:
        check_is_fitted(self)
        return Blend(
            Scale(**self._scale),
            getattr(self, "classes_", None),
            self._threshold,
            self.estimators_,
            self.weights_,
            self._floors,
            self.offset_,
        )

    def _store(self, blend: Blend, step: float, shift: Array, X: Any) -> None:
        self._scale, self._floors = vars(blend.scale).copy(), blend.floors
        self._threshold, self.step_ = blend.threshold, step
        self.weights_, self.offset_ = blend.weights, blend.offset
        self.shift_: Any = shift - shift.mean()
        if len(shift) < 3:
            self.shift_ = float(shift[-1] - shift[:-1].sum())
        if blend.classes is not None:
            self.classes_ = blend.classes
        if names := column_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)
        if len(shape := X.shape if hasattr(X, "shape") else np.shape(X[:1])) == 2:
            self.n_features_in_ = shape[1]
        self.estimators_ = list(blend.members)

    def _treestab_grower(self, previous: Any) -> Any:
        """Return the learner that stands in for ``estimator=None``."""
        if previous is not None:
            check_previous(previous, is_classifier(self))
            return learner_of(previous)
        if is_classifier(self):
            return HistGradientBoostingClassifier(random_state=0)
        return HistGradientBoostingRegressor(random_state=0)

    def _learner(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        if hasattr(self, "estimator_"):
            return self.estimator_
        return self._treestab_grower(self.previous)

    def get_metadata_routing(self) -> Any:
        """Return the requests of ``fit``, and those of ``estimator``.

        Returns
        -------
        routing : MetadataRouter
            For scikit-learn's metadata routing.
        """
        children = {}
        with suppress(TypeError, ValueError):  # fit says what is wrong
            children["estimator"] = self._learner(), {"fit": "fit"}
        return make_router(type(self).__name__, **children).add_self_request(self)

    def __sklearn_tags__(self) -> Tags:
        tags, learner = super().__sklearn_tags__(), self.estimator
        tags.input_tags.allow_nan = True
        if learner is None:
            learner = getattr(self, "estimator_", self.previous)
        if is_blend(learner):  # not its own previous, which may begin a long chain
            learner = getattr(learner, "estimator_", None)
        if hasattr(learner, "__sklearn_tags__") and not isinstance(learner, type):
            tags.input_tags = deepcopy(get_tags(learner).input_tags)
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimators_")

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        # scikit-learn's time to write nested estimators doubles with each of them.
        shown: Any = object.__new__(type(self))
        vars(shown).update(vars(self))
        if is_blend(self.previous):
            shown.previous = object.__new__(type(self.previous))
            vars(shown.previous).update(vars(self.previous), previous=None)
        return super(AnchoredModel, shown).__repr__(N_CHAR_MAX)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if self.previous is not None and self.__sklearn_is_fitted__():
            state["previous"] = DROPPED
        return state


def fit_together(
    models: Sequence[Any],
    X: Any,
    y: Any,
    sample_weight: Any,
    seen: Any,
    groups: Any,
    params: Mapping[str, Any],
) -> None:
    """Fit anchored models from one set of refits.

    They may differ in their cost and their ``previous``, but not in its classes.
    """
    first, classify = models[0], is_classifier(models[0])
    costs = [check_number(m.change_cost, "change_cost", closed="both") for m in models]
    limits, estimator = _limits(first), first.estimator
    versions = [model.previous for model in models if model.previous is not None]
    for previous in versions:
        check_previous(previous, classify)
    if estimator is None and versions:
        estimator = learner_of(versions[0], any(map(is_for_stopping, params)), X)
    estimator = first._treestab_grower(None) if estimator is None else estimator
    check_learner(estimator, classify)
    estimator = clonable(estimator)
    for model in models:
        for name in ("estimators_", "feature_names_in_", "n_features_in_"):
            vars(model).pop(name, None)
        model.estimator_, model._restart_rows = clone(estimator), 0

    count = require_rows(X)
    X, _ = indexable(X, None)
    weights = check_weights(sample_weight, count)
    labels, values = _read_y(y, count, classify)
    y = values if labels is None else labels[values]
    if groups is not None:
        require_length(groups, count, "groups")
        groups = check_ids(groups, "groups")
    params = _fit_params(first, params, weights, groups)
    estimator, params = settle_categories(estimator, params)
    seen = None if seen is None else check_seen(seen, count)
    scale = Scale.of(estimator, classify)
    if versions:
        olds = [read_blend(one, first.estimator, scale, labels) for one in versions]
        anchored = next(model for model in models if model.previous is not None)
        if columns := Columns.of(anchored, anchored.previous, X):
            if columns.are_lacking:  # say so before the learner fails in its own words
                olds[0].member_outputs(X, "previous")
            X, params = columns.select(X), columns.select_params(params)
        refuse_respelled(olds[0].members, X)
        sample = Sample.of(X, y, params, olds[0].classes, weights, seen, groups)
        check_classes(estimator, sample.classes, sample.y)
        refits = Refits(estimator, sample, first.n_jobs)
        if first.churn_tolerance is None and not classify:
            spread = np.sqrt(np.cov(sample.y, aweights=sample.weights, ddof=0))
            limits = replace(limits, churn_tolerance=_TOLERANCE * float(spread))
    for model, cost in zip(models, costs, strict=True):
        if model.previous is None:
            fitted = refits.whole if versions else fit_clone(estimator, X, y, params)
            blend = Blend.of(tolerant(fitted), scale, labels)
            model._store(blend, 1.0, blend.offset, X)
        else:
            restart_rows = getattr(peel(model.previous), "_restart_rows", 0)
            update = Update(olds.pop(0), refits, restart_rows)
            blend, step, shift = update.result(cost, limits, model.previous)
            if columns and step:
                columns.check(refits.whole)
            model._store(blend, step, shift, X)
            model._restart_rows = update.restart_rows(step)


def _limits(model: Any) -> Limits:
    churn, tolerance = model.max_churn, model.churn_tolerance
    return Limits(
        check_count(model.max_members, "max_members", 1),
        None if churn is None else check_number(churn, "max_churn", 0, 1, "both"),
        _TOLERANCE
        if tolerance is None
        else check_number(tolerance, "churn_tolerance", 0, math.inf, "both"),
    )


def _read_y(y: Any, count: int, classify: bool) -> tuple[Array | None, Array]:
    """Return the sorted classes and each row's position among them, or the numbers."""
    if not classify:
        return None, _read_numbers(y, count)
    labels = read_target(y, count)
    occurring, codes = np.unique(labels.positions, return_inverse=True)
    classes, ranks = sort_classes([labels.values[k] for k in occurring], y)
    return classes, ranks[codes]


def _fit_params(
    model: Any, params: Mapping[str, Any], weights: Array | None, groups: Any
) -> dict[str, Any]:
    """Return the arguments of the estimator's ``fit``."""
    estimator, params = model.estimator_, dict(params)
    for name, value in params.items():
        is_offset = name.split("__")[-1] in ("init_score", "base_margin", "baseline")
        if is_offset and value is not None:
            raise ValueError(
                f"{name} cannot be used: a blend is judged, and predicts, without an "
                "offset for each row. Make it a column of X. For an exposure, fit "
                "y / exposure with sample_weight=exposure."
            )
    if routing_enabled():
        params = (
            dict(process_routing(model, "fit", **params).estimator.fit)
            if params
            else {}
        )
    if weights is not None:
        if (keyword := weight_keyword(estimator)) is None:
            raise ValueError(
                f"sample_weight is given, but {type(estimator).__name__} does not take "
                "it, or has not requested it. Drop the weights, or change estimator."
            )
        params[keyword] = weights
    splitter = get_routing_for_object(getattr(estimator, "cv", None))
    if groups is not None and splitter.consumes("split", ["groups"]):
        params["groups"] = groups
    return params


class AnchoredClassifier(ClassifierMixin, AnchoredModel):
    """Any classifier, retrained without flipping more decisions than pays.

    The result is a weighted mean of the log-probabilities of ``previous`` and of a
    refit. It takes the least step towards the refit that loses next to nothing on
    held-out new rows. Class weights and a decision threshold stay in force.

    Parameters
    ----------
    previous : fitted model, default=None
        The live version: any classifier, pipeline or search, a ``Booster`` of
        LightGBM or XGBoost, or an earlier result of this class. It is never changed,
        and survives ``clone``, but a fitted blend's pickle leaves it out. None makes a
        plain fit.
    estimator : estimator, default=None
        The unfitted learner or pipeline to refit. By default it is the learner of
        ``previous``, or else histogram boosting. A ``Booster`` needs one.
    change_cost : float, default=1.0
        Multiplies the loss that may be given up for a smaller step. 0 takes the best
        step, and ``inf`` only shifts the level.
    max_churn : float, default=None
        The largest share of the fitted rows whose prediction may change.
    churn_tolerance : float, default=None
        For ``max_churn``, a row's prediction has changed if its label has, or if a
        probability has moved by more than this. None means 0.05.
    max_members : int, default=4
        The most models to keep. The one that the others replace best is dropped.
    new_columns : list of str or int, default=None
        Columns of ``X`` that ``previous`` ignored or never had, and that the refit may
        use. Others stay out, unless a column list of ``estimator`` has them.
    n_jobs : int, default=None
        The number of fits to make at once.

    Attributes
    ----------
    step_ : float
        How far the update moved towards the refit, from 0 to 1.
    shift_ : float or ndarray of shape (n_classes,)
        What was added to the old log-odds, or to each class's margin, before the step.
    estimators_ : list
        The fitted members, oldest first.
    weights_ : ndarray of shape (n_members,)
        Their weights, which sum to 1.
    offset_ : ndarray of shape (n_classes,)
        What is added to the weighted mean of their margins.
    estimator_ : estimator
        The learner, unfitted.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels of ``y`` and of ``previous``.
    n_features_in_ : int
        The number of features that the refit was handed.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had column names that are all strings.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from sklearn_treestab import AnchoredClassifier
    >>> X, y = make_classification(600, random_state=0)
    >>> live = RandomForestClassifier(10, random_state=0).fit(X[:300], y[:300])
    >>> model = AnchoredClassifier(live).fit(X[300:], y[300:], seen=False)
    >>> model.step_ < 0.5
    True
    """

    def predict_proba(self, X: Any) -> Array:
        """Return the class probabilities of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            Rows with the training columns.

        Returns
        -------
        proba : ndarray of shape (n_rows, n_classes)
            Probabilities in the order of ``classes_``.
        """
        return self._outputs(X)


class AnchoredRegressor(RegressorMixin, AnchoredModel):
    """Any regressor, retrained without moving its predictions further than pays.

    The result is a weighted mean of ``previous`` and of a refit, on the log scale
    under a Poisson, gamma or Tweedie loss. It takes the least step towards the refit
    that loses next to nothing on held-out new rows, by the learner's own loss.

    Parameters
    ----------
    previous : fitted model, default=None
        The live version: any regressor, pipeline or search, a ``Booster`` of
        LightGBM or XGBoost, or an earlier result of this class. It is never changed,
        and survives ``clone``, but a fitted blend's pickle leaves it out. None makes a
        plain fit.
    estimator : estimator, default=None
        The unfitted learner or pipeline to refit. By default it is the learner of
        ``previous``, or else histogram boosting. A ``Booster`` needs one.
    change_cost : float, default=1.0
        Multiplies the loss that may be given up for a smaller step. 0 takes the best
        step, and ``inf`` only shifts the level.
    max_churn : float, default=None
        The largest share of the fitted rows whose prediction may change.
    churn_tolerance : float, default=None
        For ``max_churn``, a row's prediction has changed if it has moved by more than
        this. None means 5% of the standard deviation of ``y``.
    max_members : int, default=4
        The most models to keep. The one that the others replace best is dropped.
    new_columns : list of str or int, default=None
        Columns of ``X`` that ``previous`` ignored or never had, and that the refit may
        use. Others stay out, unless a column list of ``estimator`` has them.
    n_jobs : int, default=None
        The number of fits to make at once.

    Attributes
    ----------
    step_ : float
        How far the update moved towards the refit, from 0 to 1.
    shift_ : float
        What was added to the old predictions, or to their logarithm, before the step.
    estimators_ : list
        The fitted members, oldest first.
    weights_ : ndarray of shape (n_members,)
        Their weights, which sum to 1.
    offset_ : ndarray of shape (1,)
        What is added to the weighted mean of their margins.
    estimator_ : estimator
        The learner, unfitted.
    n_features_in_ : int
        The number of features that the refit was handed.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had column names that are all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_treestab import AnchoredRegressor
    >>> size = np.tile(np.arange(20.0, 70), 4).reshape(-1, 1)
    >>> price = 3 * size[:, 0] + np.random.RandomState(0).normal(size=200)
    >>> live = Ridge().fit(size, price)
    >>> model = AnchoredRegressor(live).fit(size, price + 10, seen=False)
    >>> model.step_, round(model.shift_)
    (0.0, 10)
    """
