"""An estimator that also fits replicas of itself, for the scorers to compare."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.model_selection._refit import require_refittable, tolerant_clone
from sklearn_treestab.model_selection._resampling import check_splits
from sklearn_treestab.model_selection._split import Bootstrap, can_stratify
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._estimators import (
    Wrapper,
    fit_clone,
    make_router,
    routing_enabled,
)
from sklearn_treestab.utils._validation import check_count, n_rows


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class ReplicatedEstimator(Wrapper):
    """Fit an estimator as usual, and replicas of it on resamples of the same rows.

    It predicts as ``estimator_`` does. A stability scorer that is given one fits
    nothing: it compares the replicas with each other on the held-out rows. That takes
    more fitting than the scorer's own clones, but the replicas are as large as the
    model. Use it for small data, and for learners whose size follows the row count.

    Parameters
    ----------
    estimator : estimator
        The learner. In a search, its parameters begin with ``estimator__``.
    n_replicas : int, default=8
        The number of bootstraps: stratified for a classifier, and by group where
        ``fit`` gets groups, which a search hands on only with metadata routing
        enabled. Ignored if ``cv`` is given.
    cv : int, splitter or iterable of splits, default=None
        Fit one replica on each of these training sets instead.
    random_state : int, RandomState or None, default=0
        Seeds the bootstraps. Replicas keep the estimator's own ``random_state``.
    n_jobs : int, default=None
        The number of replicas to fit at once.

    Attributes
    ----------
    estimator_ : estimator
        The model of all rows.
    replicas_ : list of estimators
        The models of the resamples. Their encoders accept unseen categories.
    classes_ : ndarray
        The class labels, for a classifier.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if they have any.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import ReplicatedEstimator, make_stability_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ReplicatedEstimator(DecisionTreeClassifier(max_depth=2))
    >>> len(model.fit(X[::2], y[::2]).replicas_)
    8
    >>> make_stability_scorer()(model, X[1::2]) > 0.7
    True
    """

    # The default scorer of scikit-learn 1.6 asks this class, and not its router.
    __metadata_request__score: ClassVar = {"sample_weight": True}

    def __init__(
        self,
        estimator: Any,
        *,
        n_replicas: int = 8,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_replicas = n_replicas
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, **params: Any) -> ReplicatedEstimator:
        """Fit the model and its replicas.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            The rows.
        y : array-like of shape (n_rows,), default=None
            The target.
        **params : dict
            ``groups`` for the resampling; the rest go to the estimator's ``fit``.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        require_refittable(self.estimator, fitted=False)
        check_count(self.n_replicas, "n_replicas", 2)
        if routing_enabled():
            routed = process_routing(self, "fit", **params)
            params, split_params = (
                routed["estimator"]["fit"],
                routed["splitter"]["split"],
            )
        else:
            split_params = {"groups": params.pop("groups", None)}
        # This fit comes first, so that the estimator's own checks speak of bad data.
        model = fit_clone(self.estimator, X, y, params)
        X, y = indexable(X, y)
        splits = self._splitter(y).split(X, y, **split_params)
        template = tolerant_clone(self.estimator)
        self.replicas_ = Parallel(n_jobs=self.n_jobs)(
            delayed(fit_clone)(template, X, y, params, train)
            for train, _ in check_splits(splits, n_rows(X))
        )
        self.estimator_ = model
        return self

    def _splitter(self, y: Any) -> Any:
        if self.cv is not None:
            return check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        stratify = can_stratify(self.estimator, y)
        if stratify:  # with one row per class, every stratified draw is the same
            stratify = len(set(np.asarray(y).ravel().tolist())) < n_rows(y)
        return Bootstrap(
            self.n_replicas, stratify=stratify, random_state=self.random_state
        )

    @property
    def classes_(self) -> Array:
        """The class labels of ``estimator_``."""
        return self._treestab_inner().classes_

    @property
    def feature_importances_(self) -> Array:
        """The feature importances of ``estimator_``."""
        return self._treestab_inner().feature_importances_

    @available_if(_inner_has("predict"))
    def predict(self, X: Any) -> Array:
        """Call ``predict`` on ``estimator_``."""
        return self._treestab_inner().predict(X)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        """Call ``predict_proba`` on ``estimator_``."""
        return self._treestab_inner().predict_proba(X)

    @available_if(_inner_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Array:
        """Call ``predict_log_proba`` on ``estimator_``."""
        return self._treestab_inner().predict_log_proba(X)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: Any) -> Array:
        """Call ``decision_function`` on ``estimator_``."""
        return self._treestab_inner().decision_function(X)

    @available_if(_inner_has("apply"))
    def apply(self, X: Any) -> Array:
        """Call ``apply`` on ``estimator_``."""
        return self._treestab_inner().apply(X)

    @available_if(_inner_has("score"))
    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any
    ) -> float:
        """Call ``score`` on ``estimator_``."""
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        if routing_enabled():
            params = process_routing(self, "score", **params)["estimator"]["score"]
        return self._treestab_inner().score(X, y, **params)

    def get_metadata_routing(self) -> Any:
        """Route parameters to the estimator and the splitter.

        Returns
        -------
        routing : MetadataRouter
            The routing information.
        """
        return make_router(
            type(self).__name__,
            estimator=(self.estimator, {"fit": "fit", "score": "score"}),
            splitter=(Bootstrap() if self.cv is None else self.cv, {"fit": "split"}),
        )

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type = inner.estimator_type
        tags.classifier_tags = deepcopy(inner.classifier_tags)
        tags.regressor_tags = deepcopy(inner.regressor_tags)
        return tags
