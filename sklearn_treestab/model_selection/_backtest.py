"""Replay history, to see what each way to retrain would have scored and changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.learners import AnchoredTreeClassifier, AnchoredTreeRegressor
from sklearn_treestab.learners._anchored import fit_path, plain_learner
from sklearn_treestab.learners._refitting import fit_weights, weight_keyword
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
from sklearn_treestab.utils._estimators import fit_clone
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

_ANCHORED = (AnchoredTreeClassifier, AnchoredTreeRegressor)
_NEVER, _REFRESH, _REFIT = "never retrain", "refresh leaves", "refit"
#: A predicted value has changed if it moved by this share of the target's standard
#: deviation, as under an anchored tree's ``max_churn``.
_VALUE_TOLERANCE = 0.05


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
    params: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
) -> dict[str, Array]:
    """Replay history under several retraining policies.

    All policies start from one tree, fitted on the first period. After each later
    period they retrain in their own way, and are scored on the next period:

    - "never retrain" keeps the first tree;
    - "refresh leaves" keeps its splits, and updates the leaves;
    - "refit" fits ``estimator`` anew;
    - "anchored, cost 1" and the like update their own last tree, as
      :class:`~sklearn_treestab.learners.AnchoredTreeClassifier` does.

    Parameters
    ----------
    estimator : estimator
        A tree learner, alone or in a pipeline, whose encoders are made to accept the
        categories of later periods. Or an anchored tree, whose budgets and
        blend then apply to the anchored policies. Its ``previous`` and ``locked`` are
        set aside, since that tree may have seen the periods to come.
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
    params : dict, default=None
        The estimator's ``sample_weight``, under the name that its ``fit`` takes. The
        weights also weigh the scores and the changes.
    n_jobs : int, default=None
        The number of policies to retrain at once.

    Returns
    -------
    table : dict of ndarray
        One row for each retraining and policy, in time order. A change is from the
        policy's previous tree, on the rows of the period scored.

        - ``period``: the period scored, and ``n_rows``: its rows.
        - ``trained_until``: the last period that the retraining could see.
        - ``policy``: its name.
        - ``score``: the score on that period.
        - ``changed_rows``: the share of rows whose label changed, or whose value moved
          by more than 5% of the standard deviation of ``y``.
        - ``mean_shift``: the mean absolute change of a row's value, or of its
          probabilities (half their L1 distance).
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
    plain, anchored = _learners(estimator)
    window, gap = check_limit(window, "window", 1), check_count(gap, "gap", 0)
    costs = _check_costs(change_costs)
    check_one_scoring(scoring)
    history = _History.of(estimator, X, y, periods, params or {}, gap)
    keyword = weight_keyword(plain)
    if history.weights is not None and keyword is None:
        raise ValueError("params has sample weights, but estimator does not take them.")

    rows = []
    first = history.fit(plain, keyword, history.rows(0, 0))
    models = dict.fromkeys([_NEVER, _REFRESH, _REFIT, *costs], first)
    with Parallel(n_jobs=n_jobs) as parallel:
        for last in range(1, len(history.labels) - gap - 1):
            train = history.rows(0 if window is None else last - window + 1, last)
            updates = _updates(anchored, models, costs)
            refit, *paths = parallel(
                [delayed(history.fit)(plain, keyword, train)]
                + [delayed(history.update)(*one, train) for one in updates]
            )
            retrained = {_NEVER: first, _REFIT: refit}
            for path in paths:
                retrained |= path
            scored = last + gap + 1
            when = {
                "period": history.labels[scored],
                "trained_until": history.labels[last],
            }
            judged = history.judge(models, retrained, scored, scoring)
            rows += [when | row for row in judged]
            models = {policy: retrained[policy] for policy in models}
    table = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return table | {"policy": objects(table["policy"].tolist())}


def _learners(estimator: Any) -> tuple[Any, Any]:
    """Return the learner that refits, and the anchored learner that updates."""
    if isinstance(estimator, _ANCHORED):
        plain = plain_learner(estimator)
        return plain, clone(estimator).set_params(previous=None, locked=None)
    require_refittable(estimator, fitted=False)
    if isinstance(unwrap(estimator, fitted=False).core, _ANCHORED):
        raise ValueError(
            "estimator has an anchored tree inside it. Pass the anchored tree itself, "
            "with the pipeline as its estimator."
        )
    traits = traits_of(estimator, fitted=False, name="estimator")
    if traits.kind != "tree":
        raise ValueError(
            f"estimator is or ends in {traits.name}, which is not a single tree, so it "
            "cannot be updated. Pass, for example, DecisionTreeClassifier()."
        )
    # Later periods may have categories that a fit did not see.
    plain = tolerant_clone(estimator)
    return plain, _ANCHORED[0 if is_classifier(plain) else 1]()


def _check_costs(change_costs: Any) -> dict[str, float]:
    """Return the cost of each anchored policy, by its name."""
    if np.ndim(change_costs) != 1:
        raise ParameterError.of("change_costs", "a list of numbers", change_costs)
    costs = [check_number(c, "change_costs", closed="both") for c in change_costs]
    return {f"anchored, cost {cost:.12g}": cost for cost in costs}


def _updates(
    anchored: Any, models: Mapping[str, Any], costs: Mapping[str, float]
) -> list[tuple[Any, dict[str, float]]]:
    """List each anchored learner to fit, with the policies that it serves.

    Policies that hold the same tree share the subtrees that are regrown for it.
    """
    shared: dict[str, tuple[Any, dict[str, float]]] = {}
    for policy, cost in costs.items():
        key = as_tree(models[policy]).to_json()
        if key not in shared:
            shared[key] = clone(anchored).set_params(previous=models[policy]), {}
        shared[key][1][policy] = cost
    # Budgets would keep old values in the leaves, so this policy has none.
    refresh = clone(anchored).set_params(previous=models[_REFRESH], max_churn=None)
    return [(refresh, {_REFRESH: np.inf}), *shared.values()]


@dataclass(frozen=True)
class _History:
    """The user's rows, and the period of each."""

    X: Any
    y: Any
    weights: Array | None
    #: The periods in time order, and each row's position among them.
    labels: Array
    times: Array

    @classmethod
    def of(
        cls, estimator: Any, X: Any, y: Any, periods: Any, params: Any, gap: int
    ) -> _History:
        count = require_rows(X)
        require_length(y, count, "y")
        check_ids(y, "y")
        if not isinstance(params, Mapping):
            raise ParameterError.of("params", "a dict or None", params)
        weights = check_weights(fit_weights(estimator, params), count)
        if len(params) > (weights is not None):
            raise ValueError(
                f"params has {sorted(params)}, but an update takes only sample weights."
            )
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
        return cls(X, y, weights, labels, times)

    def rows(self, first: int, last: int) -> Array:
        return np.flatnonzero((first <= self.times) & (self.times <= last))

    def take(self, rows: Array) -> list[Any]:
        return [take_rows(one, rows) for one in (self.X, self.y, self.weights)]

    def fit(self, learner: Any, keyword: Any, rows: Array) -> Any:
        params = {} if self.weights is None else {keyword: self.weights}
        return fit_clone(learner, self.X, self.y, params, rows)

    def update(
        self, anchored: Any, costs: Mapping[str, float], rows: Array
    ) -> dict[str, Any]:
        X, y, weights = self.take(rows)
        path = fit_path(anchored, X, y, list(costs.values()), sample_weight=weights)
        return dict(zip(costs, path, strict=True))

    def judge(
        self,
        before: Mapping[str, Any],
        after: Mapping[str, Any],
        time: int,
        scoring: Any,
    ) -> list[dict[str, Any]]:
        """Score each policy's new tree on a period, and compare it with its last."""
        X, y, weights = self.take(self.rows(time, time))
        weighs = weights is not None and accepts_weights(scoring)
        params = {"sample_weight": weights} if weighs else {}
        rows = []
        for policy, old in before.items():
            new = after[policy]
            # With routing on, a scorer would refuse weights that it has not requested.
            with config_context(enable_metadata_routing=False):
                score = check_scoring(new, scoring)(new, X, y, **params)
            row = {"policy": policy, "n_rows": require_rows(X), "score": float(score)}
            rows.append(row | self._changes(old, new, X, weights))
        return rows

    def _changes(self, old: Any, new: Any, X: Any, weights: Any) -> dict[str, Any]:
        views = [ModelView(model, X, "estimator") for model in (old, new)]
        needs = ("regions", "predictions", "scores")
        pair = np.array([[0, 1]])
        models = ModelSet(
            [read_outputs(v, needs) for v in views], sample_weight=weights
        )
        a, b = models.predictions
        if models.is_classification:
            changed = a != b
            shift = get_measure("probability_distance").compute(models, pair)[0]
        else:
            changed = np.abs(a - b) > _VALUE_TOLERANCE * np.std(
                np.asarray(self.y, float)
            )
            shift = models.row_mean(np.abs(a - b))
        trees = [view.nodes() for view in views]
        return {
            "changed_rows": models.row_mean(changed),
            "mean_shift": shift,
            "splits_kept": _share_kept(*trees),
            "adjusted_region": get_measure("adjusted_region").compute(models, pair)[0],
            "n_splits": len(trees[1].splits),
        }


def _share_kept(old: Nodes, new: Nodes) -> float:
    """Return the share of the old splits that the new tree has in the same place.

    A place is a path of features, so a moved threshold loses only its own split.
    """
    pairs = walk_together(old, new)
    kept = sum(one.kind == KEPT and old.feature[one.old] != LEAF for one in pairs)
    return kept / len(old.splits) if len(old.splits) else 1.0
