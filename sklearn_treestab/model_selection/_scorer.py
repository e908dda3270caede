"""Stability as a scikit-learn scorer."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import MetadataRequest

from sklearn_treestab._data import check_weights, require_length, require_rows
from sklearn_treestab._params import check_count, fixed_seed, routing_enabled
from sklearn_treestab.metrics._applicability import check_applies, check_options
from sklearn_treestab.metrics._measures import get_measure
from sklearn_treestab.metrics._sample import Reading, Sample, read
from sklearn_treestab.model_selection._clones import bootstrap_clones
from sklearn_treestab.model_selection._refit import rebuild, require_refittable
from sklearn_treestab.model_selection._replicated import ReplicatedEstimator
from sklearn_treestab.tree import as_tree
from sklearn_treestab.tree._views import ModelView

_Self = TypeVar("_Self", bound="WeightedScorer")


class WeightedScorer:
    """The protocols by which scikit-learn hands ``sample_weight`` to a scorer."""

    _request: bool | str | None = None

    def set_score_request(
        self: _Self, *, sample_weight: bool | str | None = None
    ) -> _Self:
        """Say whether, or under which name, routing should pass the weights."""
        if not routing_enabled():
            raise RuntimeError(
                "This method is only available when metadata routing is enabled. "
                "Use sklearn.set_config(enable_metadata_routing=True)."
            )
        self._routing(sample_weight)  # refuses a request that is not valid
        self._request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        """Return the scorer's request for metadata."""
        return self._routing(self._request)

    def _routing(self, request: bool | str | None) -> Any:
        routing = MetadataRequest(owner=repr(self))
        routing.score.add_request(param="sample_weight", alias=request)
        return routing

    def _accept_sample_weight(self) -> bool:
        return True


class StabilityScorer(WeightedScorer):
    """The scorer that :func:`make_stability_scorer` returns."""

    def __init__(
        self, measure: str, n_resamples: int, random_state: Any, measure_params: Any
    ) -> None:
        # A search turns a scorer's errors into NaN, so find all that we can here.
        row = get_measure(measure)
        if "held_out" in row.needs:
            raise ValueError(
                f"The measure {measure!r} needs votes from many models on rows that "
                "they did not see, so it cannot be a scorer. Use StabilityCV."
            )
        self.measure = measure
        self.n_resamples = check_count(n_resamples, "n_resamples", 1)
        self.random_state = fixed_seed(random_state)
        self.measure_params = check_options(measure_params, [row])

    def __repr__(self) -> str:
        options = (
            f", measure_params={self.measure_params}" if self.measure_params else ""
        )
        return (
            f"make_stability_scorer({self.measure!r}, n_resamples={self.n_resamples}, "
            f"random_state={self.random_state}{options})"
        )

    def __call__(
        self, estimator: Any, X: Any, y: Any = None, *, sample_weight: Any = None
    ) -> float:
        measure = get_measure(self.measure)
        require_refittable(estimator, fitted=True)
        count = require_rows(X)
        if y is not None:
            require_length(y, count, "y")
        weights = check_weights(sample_weight, count)
        X, y = indexable(X, y)
        view = ModelView(estimator, X, "estimator")
        traits = view.traits()
        check_applies([measure], traits, y is not None)

        replicas = _replicas(view)
        if replicas:
            readings = [
                read(ModelView(one, X, "estimator"), measure.needs) for one in replicas
            ]
            pairs = np.column_stack(np.triu_indices(len(readings), k=1))
        else:
            if y is None and traits.task is not None:
                raise ValueError(
                    "y is None, but the scorer fits clones of the estimator. Pass the "
                    "target, or fit the estimator inside a ReplicatedEstimator."
                )
            needs = {*measure.needs, *(["regions"] if traits.kind == "tree" else [])}
            readings = [read(view, needs)]
            clones = bootstrap_clones(
                estimator, X, y, weights, self.n_resamples, self.random_state
            )
            readings += [read(ModelView(one, X, "estimator"), needs) for one in clones]
            _warn_if_no_clone_splits(readings)
            pairs = np.array([[0, index] for index in range(1, len(readings))])

        sample = Sample(
            readings,
            y,
            weights,
            X,
            y,
            options=self.measure_params,
            range_weights=weights,
        )
        if "reference" in measure.needs:
            sample = replace(sample, reference=as_tree(estimator))
        models = np.arange(len(readings)) if measure.of_set else pairs
        value = float(np.mean(measure.compute(sample, models)))
        return value if measure.greater_is_better else 0.0 - value


def _replicas(view: ModelView) -> list[Any]:
    """Return a ReplicatedEstimator's replicas, each inside whatever wraps it."""
    for wrapper in view.parts.wrappers:
        if isinstance(wrapper, ReplicatedEstimator):
            return [rebuild(view.model, _always(one)) for one in wrapper.replicas_]
    return []


def _always(replica: Any) -> Any:
    return lambda _: replica


def _warn_if_no_clone_splits(readings: list[Reading]) -> None:
    splits = [one.regions is not None and one.regions.any() for one in readings]
    if splits[0] and not any(splits[1:]):
        warnings.warn(
            "The model splits the scoring fold, but none of its clones does: the fold "
            "is too small or too uniform for them, so the stability score says little. "
            "Wrap the estimator in ReplicatedEstimator, or use fewer folds.",
            UserWarning,
            stacklevel=3,
        )


def make_stability_scorer(
    measure: str = "adjusted_region",
    *,
    n_resamples: int = 4,
    random_state: Any = 0,
    measure_params: Mapping[str, Any] | None = None,
) -> StabilityScorer:
    """Make a scorer of stability for any search or cross-validation.

    A scorer sees one fitted model and one fold. It fits clones of the model on
    bootstraps of that fold (stratified for a classifier), with integer row counts
    such as ``min_samples_leaf`` scaled to the fold, and compares the model with each
    clone on the fold's rows.
    Given a :class:`ReplicatedEstimator`, it fits nothing and compares the replicas.

    Stability alone picks the simplest tree that splits, so pair it with a performance
    score through :class:`MostStableWithin` or :func:`make_tradeoff_scorer`.

    Parameters
    ----------
    measure : str, default="adjusted_region"
        A name from :func:`get_measure_names`. Distances are negated, so that greater
        is always better.
    n_resamples : int, default=4
        The number of clones. Scorers with the same seed share them.
    random_state : int, RandomState or None, default=0
        Seeds the bootstraps. The seed is drawn once, so every candidate of a search
        gets the same resamples.
    measure_params : dict, default=None
        Options of a structural measure, such as ``{"max_depth": 3}``.

    Returns
    -------
    scorer : callable
        Called as ``scorer(estimator, X, y, sample_weight=None)``. Weights weigh the
        measure, and the clones' fits where the estimator takes them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import make_stability_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> tree = DecisionTreeClassifier(min_samples_leaf=20, random_state=0)
    >>> scores = cross_val_score(tree, X, y, scoring=make_stability_scorer())
    >>> bool(scores.mean() > 0.6)
    True
    """
    return StabilityScorer(measure, n_resamples, random_state, measure_params)
