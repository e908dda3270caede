"""Replay history, to see what each way to retrain would have scored and changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring, log_loss
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.learners import (
    AnchoredClassifier,
    AnchoredRegressor,
    AnchoredTreeClassifier,
    AnchoredTreeRegressor,
)
from sklearn_treestab.learners._anchored import fit_path, plain_learner
from sklearn_treestab.learners._blend import Columns, fit_together
from sklearn_treestab.learners._blend._previous import check_previous, learner_of
from sklearn_treestab.learners._refitting import (
    as_fitted,
    fit_weights,
    weight_keyword,
)
from sklearn_treestab.metrics._decisions import VALUE_TOLERANCE, Decision
from sklearn_treestab.metrics._outputs import ModelSet, read_outputs
from sklearn_treestab.metrics._registry import get_measure
from sklearn_treestab.metrics._structure._walk import KEPT, walk_together
from sklearn_treestab.model_selection._refit import require_refittable, tolerant_clone
from sklearn_treestab.model_selection._scorer import accepts_weights, check_one_scoring
from sklearn_treestab.tree import as_tree
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._read._model import ModelView, traits_of
from sklearn_treestab.tree._read._wrappers import unwrap
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import take_rows
from sklearn_treestab.utils._estimators import fit_clone, is_for_stopping, take_params
from sklearn_treestab.utils._labels import check_ids
from sklearn_treestab.utils._periods import read_periods
from sklearn_treestab.utils._text import objects, plural
from sklearn_treestab.utils._validation import (
    ParameterError,
    check_count,
    check_limit,
    check_number,
    check_weights,
    require_length,
    require_rows,
)

_TREES = AnchoredTreeClassifier, AnchoredTreeRegressor
_BLENDS = AnchoredClassifier, AnchoredRegressor
_NEVER, _REFRESH, _REFIT = "never retrain", "refresh leaves", "refit"


def backtest_retraining(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    periods: Any,
    window: int | None = None,
    gap: int = 0,
    change_costs: Sequence[float] = (1.0,),
    scoring: Any = None,
    threshold: float | None = None,
    top_share: float | None = None,
    pos_label: Any = None,
    groups: Any = None,
    params: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
) -> dict[str, Array]:
    """Replay history under several retraining policies.

    All policies start from one model, fitted on the first period. After each later
    period they retrain in their own way, and are scored on the next period:

    - "never retrain" keeps the first model;
    - "refresh leaves", for a single tree, keeps its splits and updates the leaves;
    - "refit" fits ``estimator`` anew;
    - "anchored, cost 1" and the like update their own last model, as
      :class:`~sklearn_treestab.learners.AnchoredTreeClassifier` does for a single tree
      and :class:`~sklearn_treestab.learners.AnchoredClassifier` for any other.

    Parameters
    ----------
    estimator : estimator
        A classifier or regressor, alone or in a pipeline, whose encoders are made to
        accept the categories of later periods. Or an anchored one, whose settings then
        apply to the anchored policies. Its ``previous`` and ``locked`` are set aside,
        since that model may have seen the periods to come.
    X : {array-like, dataframe} of shape (n_rows, n_features)
        The rows, in any order.
    y : array-like of shape (n_rows,)
        The target.
    periods : array-like of shape (n_rows,)
        The period of each row: numbers, dates, an ordered categorical, or text that
        reads as dates or numbers beyond doubt, such as "2024-03" or "Q3 2023".
        There must be ``gap`` + 3 or more.
    window : int, default=None
        How many periods a fit sees. By default, all whose outcomes have arrived.
    gap : int, default=0
        How many periods late the outcomes arrive. That many are left out between the
        rows of a fit and the period that scores it.
    change_costs : sequence of float, default=(1.0,)
        The ``change_cost`` of each anchored policy.
    scoring : str or callable, default=None
        The score. None means accuracy or R².
    threshold : float, default=None
        The decision is whether a row's score reaches this. By default it is the label.
    top_share : float, default=None
        The decision is whether a row is in this share of its period, by score.
    pos_label : object, default=None
        The class whose probability is the score. By default, the second of two.
    groups : array-like of shape (n_rows,), default=None
        The customer or other unit of each row, for the updates.
    params : dict, default=None
        The estimator's fit parameters, under the names that its ``fit`` takes. A single
        tree takes only ``sample_weight``, which also weighs the scores and the changes.
    n_jobs : int, default=None
        The number of fits to make at once.

    Returns
    -------
    table : dict of ndarray
        One row for each retraining and policy, in time order. A change is from the
        policy's previous model, on the rows of the period scored.

        - ``period``: the period scored, and ``n_rows``: its rows.
        - ``trained_until``: the last period that the retraining could see.
        - ``policy``: its name.
        - ``score``: the score on that period.
        - ``changed_rows``: the share of rows whose decision flipped. Without one, a
          regressor's value must move by more than 5% of the deviation of ``y``.
        - ``mean_shift``: the mean absolute change of a row's value, or of its
          probabilities (half their L1 distance).

        A single tree has three more columns:

        - ``splits_kept``: the share of the previous splits that are still in place,
          with the same threshold or categories.
        - ``adjusted_region``: 1 if the rows are grouped as before, 0 if by chance or
          if either tree has no split.
        - ``n_splits``: the size of the tree.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.model_selection import backtest_retraining
    >>> X, y = make_classification(1200, flip_y=0.2, random_state=0)
    >>> tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    >>> table = backtest_retraining(tree, X, y, periods=np.arange(1200) // 300)
    >>> table["policy"][:4].tolist()
    ['never retrain', 'refresh leaves', 'refit', 'anchored, cost 1']
    >>> table["period"].tolist()
    [2, 2, 2, 2, 3, 3, 3, 3]
    """
    window, gap = check_limit(window, "window", 1), check_count(gap, "gap", 0)
    decision = Decision(threshold, top_share, pos_label)
    if not isinstance(params := params or {}, Mapping):
        raise ParameterError.of("params", "a dict or None", params)
    policies = _policies(estimator, X, _check_costs(change_costs), params, n_jobs)
    check_one_scoring(scoring)
    # A search or a Poisson model would score otherwise than its update does.
    scoring = default_scoring(estimator) if scoring is None else scoring
    is_blend = isinstance(estimator, _BLENDS)
    if is_blend and (columns := Columns.of(estimator, _live(estimator), X)):
        X, params = columns.select(X), columns.select_params(params)
    history = _History.of(policies.plain, X, y, periods, groups, params, gap)

    rows = []
    models = policies.start(history)
    for last in range(1, len(history.labels) - gap - 1):
        train = history.rows(0 if window is None else last - window + 1, last)
        retrained = models | policies.retrain(history, models, train)
        scored = last + gap + 1
        when = {"period": history.labels[scored], "trained_until": history.labels[last]}
        judged = history.judge(models, retrained, scored, scoring, decision)
        rows += [when | row for row in judged]
        models = retrained
    table = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return table | {"policy": objects(table["policy"].tolist())}


def default_scoring(estimator: Any) -> str:
    """Return the score of a backtest that is given none."""
    return "accuracy" if is_classifier(estimator) else "r2"


def _live(blend: Any) -> Any:
    """Return the fitted model that an anchored one stands for, if any."""
    return blend if blend.__sklearn_is_fitted__() else blend.previous


def _policies(
    estimator: Any, X: Any, costs: dict[str, float], params: Any, n_jobs: int | None
) -> _TreePolicies | _BlendPolicies:
    if isinstance(estimator, _TREES):
        anchored = clone(estimator).set_params(previous=None, locked=None)
        return _TreePolicies(plain_learner(estimator), anchored, costs, n_jobs)
    if isinstance(estimator, _BLENDS):
        plain, anchored = estimator.estimator, clone(estimator)
        if plain is None and (live := _live(estimator)) is not None:
            check_previous(live, is_classifier(estimator))
            plain = learner_of(live, any(map(is_for_stopping, params)), X)
        plain = estimator._learner() if plain is None else plain
    else:
        require_refittable(estimator, fitted=False)
        if isinstance(unwrap(estimator, fitted=False).core, _TREES + _BLENDS):
            raise ValueError(
                "estimator has an anchored model inside it. Pass the anchored model "
                "itself, with the pipeline as its estimator."
            )
        plain, side = estimator, 0 if is_classifier(estimator) else 1
        if traits_of(estimator, fitted=False, name="estimator").kind == "tree":
            # Later periods may have categories that a fit did not see.
            return _TreePolicies(tolerant_clone(plain), _TREES[side](), costs, n_jobs)
        plain, anchored = as_fitted(plain, X, params)[0], _BLENDS[side]()
    anchored.set_params(
        previous=None,
        estimator=plain,
        new_columns=None,
        n_jobs=n_jobs or anchored.n_jobs,
    )
    return _BlendPolicies(plain, anchored, costs)


def _check_costs(change_costs: Any) -> dict[str, float]:
    """Return the cost of each anchored policy, by its name."""
    if np.ndim(change_costs) != 1:
        raise ParameterError.of("change_costs", "a list of numbers", change_costs)
    costs = [check_number(c, "change_costs", closed="both") for c in change_costs]
    return {f"anchored, cost {cost:.12g}": cost for cost in costs}


@dataclass(frozen=True)
class _TreePolicies:
    """The ways to retrain a single tree."""

    #: The learner that refits, and the anchored learner that updates.
    plain: Any
    anchored: Any
    costs: dict[str, float]
    n_jobs: int | None

    def start(self, history: _History) -> dict[str, Any]:
        if history.params:
            raise ValueError(
                f"params has {sorted(history.params)}, but the update of a tree takes "
                "only sample weights."
            )
        first = self._refit(history, history.rows(0, 0))[_REFIT]
        return dict.fromkeys([_NEVER, _REFRESH, _REFIT, *self.costs], first)

    def retrain(
        self, history: _History, models: Mapping[str, Any], rows: Array
    ) -> dict[str, Any]:
        # Policies that hold the same tree share the subtrees that are regrown for it.
        shared: dict[str, tuple[Any, dict[str, float]]] = {}
        for policy, cost in self.costs.items():
            key = as_tree(models[policy]).to_json()
            if key not in shared:
                shared[key] = {"previous": models[policy]}, {}
            shared[key][1][policy] = cost
        # Budgets would keep old values in the leaves, so this policy has none.
        refresh = {"previous": models[_REFRESH], "max_churn": None}, {_REFRESH: np.inf}
        updates = [refresh, *shared.values()]
        found = Parallel(n_jobs=self.n_jobs)(
            [delayed(self._refit)(history, rows)]
            + [delayed(self._update)(history, rows, *one) for one in updates]
        )
        return {policy: model for one in found for policy, model in one.items()}

    def _refit(self, history: _History, rows: Array) -> dict[str, Any]:
        weights, keyword = history.weights, weight_keyword(self.plain)
        params = {keyword: weights} if keyword and weights is not None else {}
        return {_REFIT: fit_clone(self.plain, history.X, history.y, params, rows)}

    def _update(
        self, history: _History, rows: Array, settings: Any, costs: Mapping[str, float]
    ) -> dict[str, Any]:
        X, y, weights, seen, groups = history.take(rows)
        anchored = clone(self.anchored).set_params(**settings)
        path = fit_path(
            anchored, X, y, [*costs.values()], weights, seen=seen, groups=groups
        )
        return dict(zip(costs, path, strict=True))


@dataclass(frozen=True)
class _BlendPolicies:
    """The ways to retrain any other model. All of them share each period's refits."""

    plain: Any
    anchored: Any
    costs: dict[str, float]

    def start(self, history: _History) -> dict[str, Any]:
        first = self.retrain(history, {}, history.rows(0, 0))[_REFIT]
        return dict.fromkeys([_NEVER, _REFIT, *self.costs], first)

    def retrain(
        self, history: _History, models: Mapping[str, Any], rows: Array
    ) -> dict[str, Any]:
        new = {_REFIT: clone(self.anchored)} | {
            policy: clone(self.anchored).set_params(
                previous=models[policy], change_cost=cost
            )
            for policy, cost in self.costs.items()
            if models
        }
        params = take_params(history.params, rows, len(history.times))
        X, y, weights, seen, groups = history.take(rows)
        fit_together([*new.values()], X, y, weights, seen, groups, params)
        for model in new.values():  # or each would keep all its ancestors alive
            model.previous = None
        return new


@dataclass(frozen=True)
class _History:
    """The user's rows, and the period of each."""

    X: Any
    y: Any
    weights: Array | None
    groups: Array | None
    #: The other fit parameters.
    params: dict[str, Any]
    #: The periods in time order, and each row's position among them.
    labels: Array
    times: Array

    @classmethod
    def of(
        cls,
        learner: Any,
        X: Any,
        y: Any,
        periods: Any,
        groups: Any,
        params: Any,
        gap: int,
    ) -> _History:
        count = require_rows(X)
        require_length(y, count, "y")
        check_ids(y, "y")
        if "seen" in params:
            raise ValueError("params has seen, which periods already tell. Drop it.")
        given, params = fit_weights(learner, params), dict(params)
        groups = params.pop("groups", None) if groups is None else groups
        params = {key: value for key, value in params.items() if value is not given}
        weights = check_weights(given, count)
        if weights is not None and weight_keyword(learner) is None:
            raise ValueError("params has sample weights, but estimator takes none.")
        if groups is not None:
            require_length(groups, count, "groups")
            groups = check_ids(groups, "groups")
        labels, times = read_periods(periods, count)
        if len(labels) < gap + 3:
            late = f", and {gap} for the gap" if gap else ""
            raise ValueError(
                f"periods has {plural(len(labels), 'period')}, but a backtest needs "
                f"{gap + 3}: one to fit on, one to retrain on, one to score on{late}. "
                "Divide the history into shorter periods."
            )
        if 2 * len(labels) > count:
            raise ValueError(
                f"periods has {len(labels):,} values for {count:,} rows. Label each "
                "row with its period, such as its month, and not with its own time."
            )
        if weights is not None and not (totals := np.bincount(times, weights)).all():
            raise ValueError(
                f"The period {labels[totals.argmin()]} is empty: all its rows have "
                "sample_weight 0. Drop it, or join it to another."
            )
        X, y = indexable(X, y)
        return cls(X, y, weights, groups, params, labels, times)

    def rows(self, first: int, last: int) -> Array:
        within = (first <= self.times) & (self.times <= last)
        return np.flatnonzero(within if self.weights is None else within * self.weights)

    def take(self, rows: Array) -> list[Any]:
        """Return X, y, weights, seen and groups. Only the last period is new."""
        seen = self.times < self.times[rows].max()
        columns = self.X, self.y, self.weights, seen, self.groups
        return [take_rows(one, rows) for one in columns]

    def judge(
        self,
        before: Mapping[str, Any],
        after: Mapping[str, Any],
        time: int,
        scoring: Any,
        decision: Decision,
    ) -> list[dict[str, Any]]:
        """Score each policy's new model on a period, and compare it with its last."""
        X, y, weights, *_ = self.take(self.rows(time, time))
        weighs = weights is not None and accepts_weights(scoring)
        params = {"sample_weight": weights} if weighs else {}
        rows = []
        for policy, old in before.items():
            new = after[policy]
            try:
                score = _score(new, X, y, scoring, params)
            except ValueError as error:
                held = np.unique(check_ids(y, "y")).tolist()
                if not is_classifier(new) or set(held) == set(new.classes_):
                    raise
                raise ValueError(
                    f"The period {self.labels[time]} has the classes {held[:10]}, and "
                    f"the model of {policy!r} knows {new.classes_.tolist()[:10]}, so "
                    "it cannot be scored. Join periods or widen window until each has "
                    "all classes, or use a score of labels, such as 'accuracy'."
                ) from error
            row = {"policy": policy, "n_rows": require_rows(X), "score": float(score)}
            views = [ModelView(model, X, "estimator") for model in (old, new)]
            rows.append(row | self._changes(views, weights, decision))
        return rows

    @cached_property
    def _spread(self) -> float:
        """The weighted standard deviation of a regression's target."""
        y = np.asarray(self.y, float).ravel()
        return float(np.sqrt(np.cov(y, aweights=self.weights, ddof=0)))

    def _changes(
        self, views: list[ModelView], weights: Any, decision: Decision
    ) -> dict[str, Any]:
        is_tree = views[0].traits().kind == "tree"
        needs = ("regions",) * is_tree + ("predictions", "scores")
        pair = np.array([[0, 1]])
        models = ModelSet(
            [read_outputs(v, needs) for v in views], sample_weight=weights
        )
        a, b = models.predictions
        if models.is_classification:
            changed = a != b
            shift = get_measure("probability_distance").compute(models, pair)[0]
        else:
            changed = abs(a - b) > VALUE_TOLERANCE * self._spread
            shift = models.row_mean(abs(a - b))
        if decision.selects:
            changed = np.not_equal(*(decision.decide(v, weights) for v in views))
        changes = {"changed_rows": models.row_mean(changed), "mean_shift": shift}
        if not is_tree:
            return changes
        trees = [view.nodes() for view in views]
        return changes | {
            "splits_kept": _share_kept(*trees),
            "adjusted_region": get_measure("adjusted_region").compute(models, pair)[0],
            "n_splits": len(trees[1].splits),
        }


def _score(model: Any, X: Any, y: Any, scoring: Any, params: Any) -> float:
    if scoring == "neg_log_loss" and hasattr(model, "predict_proba"):
        # The stock scorer takes the classes from y, which may lack some.
        y, shares = check_ids(y, "y"), model.predict_proba(X)
        if not set(y) <= set(model.classes_):
            raise ValueError("The log loss of a class that a model lacks is infinite.")
        return -log_loss(y, shares, labels=model.classes_, **params)
    # With routing on, a scorer would refuse weights that it has not requested.
    with config_context(enable_metadata_routing=False):
        return check_scoring(model, scoring)(model, X, y, **params)


def _share_kept(old: Nodes, new: Nodes) -> float:
    """Return the share of the old splits that the new tree has in the same place.

    A place is a path of features, so a moved threshold loses only its own split.
    """
    pairs = walk_together(old, new)
    kept = sum(one.kind == KEPT and old.feature[one.old] != LEAF for one in pairs)
    return kept / len(old.splits) if len(old.splits) else 1.0
