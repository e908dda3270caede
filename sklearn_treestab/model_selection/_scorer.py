"""Stability as a scikit-learn scorer, alone or blended with performance."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import MetadataRequest

from sklearn_treestab.metrics._outputs import ModelOutputs, ModelSet, read_outputs
from sklearn_treestab.metrics._registry import (
    Measure,
    check_applies,
    check_options,
    default_measure,
    get_measure,
)
from sklearn_treestab.metrics._unseen import MIN_UNSEEN, compare_unseen, count_unseen
from sklearn_treestab.model_selection._refit import (
    bootstrap_clones,
    require_refittable,
)
from sklearn_treestab.model_selection._replicated import ReplicatedEstimator
from sklearn_treestab.tree import as_tree
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._wrappers import rebuild
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._estimators import routing_enabled
from sklearn_treestab.utils._validation import (
    check_count,
    check_number,
    check_weights,
    fixed_seed,
    require_length,
    require_rows,
)

_ADVICE = "so weight does not set the balance. Use a bounded one, or MostStableWithin."

#: What a constant model scores under a negated distance, where 0 would be the best.
#: It is finite, since a search warns of other values and cannot rank them.
_FAR = -1e6
#: Under a similarity a constant model scores 0, so all other scores keep this far off.
_NEAR_ZERO = float(np.finfo(float).eps)

_Self = TypeVar("_Self", bound="WeightedScorer")


class WeightedScorer:
    """The protocols by which scikit-learn hands weights and groups to a scorer."""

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
        routing.score.add_request(param="groups", alias=True)
        return routing

    def _accept_sample_weight(self) -> bool:
        return True


class StabilityScorer(WeightedScorer):
    """The scorer that :func:`make_stability_scorer` returns."""

    def __init__(
        self,
        measure: str | None,
        n_resamples: int,
        random_state: Any,
        measure_params: Any,
    ) -> None:
        # A search turns a scorer's errors into NaN, so find all that we can here.
        row = get_measure("adjusted_region" if measure is None else measure)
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
        self,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> float:
        require_refittable(estimator, fitted=True)
        count = require_rows(X)
        if y is not None:
            require_length(y, count, "y")
        if groups is not None:
            require_length(groups, count, "groups")
        weights = check_weights(sample_weight, count)
        X, y = indexable(X, y)
        view = ModelView(estimator, X, "estimator")
        traits = view.traits()
        measure = get_measure(self.measure or default_measure([traits]).name)
        check_applies([measure], traits, y is not None)
        needs, held_out = set(measure.needs), None
        if "y" in needs:  # it compares the leaves' labels
            needs.add("predictions")

        if replicas := _replicas(view):
            views = [ModelView(one, X, "estimator") for one in replicas]
            outputs = [read_outputs(one, needs) for one in views]
            pairs = np.column_stack(np.triu_indices(len(outputs), k=1))
            # Constant replicas agree with each other, whatever the model does.
            constant = 2 * sum(map(_is_constant, views, outputs)) > len(views)
            if constant or _is_constant(view, read_outputs(view, needs)):
                return _constant_score(measure)
        else:
            if y is None and traits.task is not None:
                raise ValueError(
                    "y is None, but the scorer fits clones of the estimator. Pass the "
                    "target, or fit the estimator inside a ReplicatedEstimator."
                )
            if traits.kind == "tree":
                needs.add("regions")
            outputs = [read_outputs(view, needs)]
            if _is_constant(view, outputs[0]):
                return _constant_score(measure)
            clones, left_out = bootstrap_clones(
                estimator, X, y, weights, groups, self.n_resamples, self.random_state
            )
            views = [ModelView(one, X, "estimator") for one in clones]
            outputs += [read_outputs(one, needs) for one in views]
            held_out = [np.ones(count, dtype=bool), *left_out]
            pairs = np.array([[0, index] for index in range(1, len(outputs))])
            _warn_if_no_clone_splits(outputs)

        model_set = ModelSet(
            outputs,
            y,
            weights,
            X,
            y,
            held_out=held_out,
            options=self.measure_params,
            range_weights=weights,
        )
        if "reference" in measure.needs:
            model_set = replace(model_set, reference=as_tree(estimator))
        value = _mean_of(measure, model_set, pairs)
        if measure.greater_is_better:
            return max(value, _NEAR_ZERO)
        return -max(value, _NEAR_ZERO)


def _mean_of(measure: Measure, model_set: ModelSet, pairs: Array) -> float:
    """Average a measure; one of predictions over the rows that clones left out."""
    if measure.of_set:
        return float(measure.compute(model_set, np.arange(len(model_set.outputs))))
    if measure.needs_unseen and model_set.held_out is not None:
        usable = pairs[count_unseen(model_set, pairs) >= MIN_UNSEEN]
        if len(usable):
            return float(
                compare_unseen([measure], model_set, usable)[measure.name].mean()
            )
        warnings.warn(
            "The scoring fold is too small for its bootstraps to leave rows out, so "
            "clones are compared on rows that they were fitted on. Wrap the estimator "
            "in ReplicatedEstimator, or use fewer folds.",
            UserWarning,
            stacklevel=3,
        )
    return float(measure.compute(model_set, pairs).mean())


def _constant_score(measure: Measure) -> float:
    """Return the score of a model that shows nothing: one below every other model's."""
    return 0.0 if measure.greater_is_better else _FAR


def marks_constant(scores: Any) -> Any:
    """Say which of one stability scorer's values stand for a constant model."""
    # Among negated distances, a 0 is a perfect score that was rounded when stored.
    return np.equal(scores, _FAR if np.less(scores, 0).any() else 0)


def _is_constant(view: ModelView, outputs: ModelOutputs) -> bool:
    """Say whether a model never splits, or is constant in what the measure reads.

    A tree whose leaves share one label is not constant to a measure of regions or of
    probabilities: its rates differ, and they are what it is used for.
    """
    is_tree = view.traits().kind == "tree"
    if is_tree and len(view.leaf_list()) == 1:
        return True
    if outputs.share_met is not None and not outputs.share_met.any():
        return True
    per_row = {"value": outputs.predictions, "probabilities": outputs.probabilities}
    if not is_tree:
        per_row["regions"] = outputs.regions
        per_row["leaves"] = None if outputs.leaves is None else outputs.leaves.T
    for name, values in per_row.items():
        if values is not None and (values == values[0]).all():
            if not is_tree:
                return True
            try:  # the fold may be too small to reach the leaves that differ
                nodes = view.nodes()
            except UnreadableTreeError:
                return True
            values = getattr(nodes, name)[nodes.leaves]
            if (values == values[0]).all():
                return True
    return False


def _replicas(view: ModelView) -> list[Any]:
    """Return a ReplicatedEstimator's replicas, each inside whatever wraps it."""
    for wrapper in view.parts.wrappers:
        if isinstance(wrapper, ReplicatedEstimator):
            return [rebuild(view.model, _always(one)) for one in wrapper.replicas_]
    return []


def _always(replica: Any) -> Any:
    return lambda _: replica


def _warn_if_no_clone_splits(outputs: list[ModelOutputs]) -> None:
    splits = [one.regions is not None and one.regions.any() for one in outputs]
    if splits[0] and not any(splits[1:]):
        warnings.warn(
            "The model splits the scoring fold, but none of its clones does: the fold "
            "is too small or too uniform for them, so the stability score says little. "
            "Wrap the estimator in ReplicatedEstimator, or use fewer folds.",
            UserWarning,
            stacklevel=3,
        )


def make_stability_scorer(
    measure: str | None = None,
    *,
    n_resamples: int = 4,
    random_state: Any = 0,
    measure_params: Mapping[str, Any] | None = None,
) -> StabilityScorer:
    """Make a scorer of stability for any search or cross-validation.

    A scorer sees one fitted model and one fold. It fits clones of the model on
    bootstraps of that fold (stratified for a classifier), with integer row counts
    such as ``min_samples_leaf`` scaled to the fold, and compares the model with each
    clone on the fold's rows: by predictions, only on those that the clone left out.
    A fitted search stands for its winner, and a booster that stopped early for as many
    rounds as it kept. Given a :class:`ReplicatedEstimator`, it fits nothing and
    compares the replicas. That ranks candidates more truly, above all on small or noisy
    data, and with CTREE and other learners whose size follows the row count.

    A model that never splits, or is constant in what the measure reads, scores below
    every other: 0, or -1e6 under a distance. A similarity below 0, which is worse than
    chance, is therefore raised to just above 0.

    Stability alone picks the simplest tree that splits, so pair it with a performance
    score through :class:`MostStableWithin` or :func:`make_tradeoff_scorer`.

    Parameters
    ----------
    measure : str, default=None
        A name from :func:`get_measure_names`. Distances are negated, so that greater
        is always better. None means ``adjusted_region`` for a tree,
        ``adjusted_proximity`` for an ensemble whose leaves can be read, and otherwise
        ``adjusted_agreement``, or ``agreement`` for a regressor. Name a measure if the
        candidates of a search are of several kinds.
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
        measure, and the clones' fits where the estimator takes them. With metadata
        routing it also gets ``groups``, and then draws whole groups. Without routing,
        ``cross_validate`` and a pipeline's ``step__sample_weight`` give a scorer no
        weights, so a weighted model meets unweighted clones and looks less stable.
        Replicas always have the model's weights.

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


class TradeoffScorer(WeightedScorer):
    """The scorer that :func:`make_tradeoff_scorer` returns."""

    def __init__(self, scoring: Any, stability: StabilityScorer, weight: float) -> None:
        self.scoring, self.stability, self.weight = scoring, stability, weight

    def __repr__(self) -> str:
        return (
            f"make_tradeoff_scorer({self.scoring!r}, {self.stability.measure!r}, "
            f"weight={self.weight})"
        )

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> float:
        data = [X] if y is None else [X, y]
        params = {} if sample_weight is None else {"sample_weight": sample_weight}
        performance = check_scoring(estimator, self.scoring)(estimator, *data, **params)
        # Of R² and of callables, only the values show whether that matters.
        if not _is_loss(self.scoring) and abs(performance) > 1:
            message = (
                f"scoring gave a value outside -1 to 1: it is unbounded, {_ADVICE}"
            )
            warnings.warn(message, UserWarning, stacklevel=2)
        stability = self.stability(estimator, X, y, groups=groups, **params)
        if marks_constant(stability):  # which no performance may make up for
            return _FAR * max(1.0, abs(float(performance)))
        return float((1 - self.weight) * performance + self.weight * stability)

    def _accept_sample_weight(self) -> bool:
        return accepts_weights(self.scoring)


def accepts_weights(scoring: Any) -> bool:
    """Say whether a scorer, or the one of this name, takes ``sample_weight``."""
    if scoring is None:
        return True
    scorer = get_scorer(scoring)
    if hasattr(scorer, "_accept_sample_weight"):
        return scorer._accept_sample_weight()
    return "sample_weight" in inspect.signature(scorer).parameters


def check_one_scoring(scoring: Any) -> None:
    """Refuse anything but None, the name of a scorer, or a scorer."""
    if scoring is not None:
        if not isinstance(scoring, str) and not callable(scoring):
            raise TypeError(f"scoring must be one name or one scorer; got {scoring!r}.")
        check_scoring(scoring=scoring)


def _is_loss(scoring: Any) -> bool:
    """Say whether a scorer is named as a negated error without a bound."""
    if not isinstance(scoring, str) or scoring == "neg_brier_score":
        return False
    return scoring.startswith("neg_") or "likelihood" in scoring


def make_tradeoff_scorer(
    scoring: Any = None,
    measure: str | None = None,
    *,
    weight: float = 0.5,
    n_resamples: int = 4,
    random_state: Any = 0,
    measure_params: Mapping[str, Any] | None = None,
) -> TradeoffScorer:
    """Make one scorer of performance and stability, for searches that take one score.

    The score is ``(1 − weight) · performance + weight · stability``. It warns if
    either part is unbounded, as a negated error is. A model that never splits or
    predicts a constant scores -1e6 or less, however well it performs.

    Parameters
    ----------
    scoring : str or callable, default=None
        The performance score. None means the estimator's own ``score``.
    measure : str, default=None
        As in :func:`make_stability_scorer`.
    weight : float, default=0.5
        The share of stability, from 0 to 1.
    n_resamples : int, default=4
        As in :func:`make_stability_scorer`.
    random_state : int, RandomState or None, default=0
        As in :func:`make_stability_scorer`.
    measure_params : dict, default=None
        As in :func:`make_stability_scorer`.

    Returns
    -------
    scorer : callable
        Called as ``scorer(estimator, X, y, sample_weight=None)``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.model_selection import make_tradeoff_scorer
    >>> search = GridSearchCV(
    ...     DecisionTreeClassifier(random_state=0),
    ...     {"max_depth": [1, 2]},
    ...     scoring=make_tradeoff_scorer("accuracy", weight=0.2),
    ... )
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'max_depth': 2}
    """
    check_number(weight, "weight", 0, 1, "both")
    check_one_scoring(scoring)
    stability = StabilityScorer(measure, n_resamples, random_state, measure_params)
    for part, unbounded in [
        (f"scoring={scoring!r}", _is_loss(scoring)),
        (f"measure={measure!r}", measure and not get_measure(measure).bounded),
    ]:
        if unbounded:
            warnings.warn(f"{part} is unbounded, {_ADVICE}", UserWarning, stacklevel=2)
    return TradeoffScorer(scoring, stability, float(weight))
