"""Whether a new version does better: by how it ranks the rows, and by its loss.

Both differences are paired by row, or by group. Each is a mean of one term a row (for
the ranking, its influence, as in DeLong's test), and its interval comes from those.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, stats
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.preprocessing import scale

from sklearn_treestab.inspection._change._predictions import (
    NOTABLE_SHARE,
    Predictions,
    Side,
)
from sklearn_treestab.learners._blend._members import is_blend
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._rates import with_rates_behind_weights
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._recipe import describe
from sklearn_treestab.utils import Array

BETTER, WORSE, SMALL, NOISE = "better", "worse", "too small to matter", "within noise"
#: A difference matters from this much of a Gini coefficient, which is twice as much as
#: of an AUC, and from this share of the old loss.
_LEAST_GINI, _LEAST_LOSS = 0.01, 0.01
#: What scikit-learn, LightGBM, XGBoost and CatBoost call their class weights.
_CLASS_WEIGHTS = {"class_weight", "class_weights", "auto_class_weights"}
_CLASS_WEIGHTS |= {"scale_pos_weight", "is_unbalance"}
#: Their names for absolute error, and the described transforms that bend a target.
_ABSOLUTE = {"absolute_error", "l1", "mae", "regression_l1", "reg:absoluteerror"}
_BENT = re.compile(r"'(log\w*|sqrt|cbrt|arcsinh|(Power|Quantile)Transformer)'")


@dataclass(frozen=True)
class Difference:
    """One score of both versions."""

    name: str
    old: float
    new: float
    #: How much better the new version is, and the ends of a 95% interval for that.
    gain: float
    low: float
    high: float
    #: The least gain that matters.
    least: float

    @property
    def finding(self) -> str:
        """One of ``BETTER``, ``WORSE``, ``SMALL`` and ``NOISE``."""
        if abs(self.gain) <= self.least:
            return SMALL
        return BETTER if self.low > 0 else WORSE if self.high < 0 else NOISE

    @property
    def is_surely_small(self) -> bool:
        """Whether the whole interval is too small to matter."""
        return -self.least <= self.low and self.high <= self.least


class Performance:
    """How two versions do on rows with outcomes."""

    def __init__(self, both: Predictions) -> None:
        assert both.target is not None
        self.both, self.target, self.columns = both, both.target, both.target_columns
        #: What the loss is of: "outputs", or where class weights distort those, the
        #: rates that the "leaves" record, or else those that the "rows" given show.
        self.basis = "outputs"
        #: Whether each version aims at the mean. Squared error would favour the higher
        #: of two that aim at a skewed target's median.
        self.of_means = [
            both.classes is not None or predicts_means(view) for view in both.views
        ]
        losses = self._losses()
        self.saved = losses[0] - losses[1]
        old, new = (float(both.mean(loss)) for loss in losses)
        name, level = "mean squared error", both.mean(np.abs(self.target))
        if both.classes is not None:
            name = "Brier score" if both.has_outputs else "error rate"
            level = 1 - both.mean(self.columns).max()
        # Under a rare outcome nearly all loss is noise, and a share of it is too much.
        least = min(_LEAST_LOSS * old, (NOTABLE_SHARE * level) ** 2)
        if not any(self.of_means):
            name, least = "mean absolute error", _LEAST_LOSS * old
        gain, low, high = self.gains(self.saved)[:, 0]
        self.loss = Difference(name, old, new, gain, low, high, least)
        self.ranking = self._ranking() if both.has_outputs else None

    @property
    def agreed(self) -> str | None:
        """``BETTER`` or ``WORSE`` if the ranking score and the loss agree on that."""
        finding = self.loss.finding
        agree = self.ranking and self.ranking.finding == finding
        return finding if agree and finding in (BETTER, WORSE) else None

    def leaders(self) -> list[int]:
        """List the versions that are clearly ahead, in ranking or in loss."""
        findings = [one.finding for one in (self.ranking, self.loss) if one]
        return [side for side, lead in enumerate((WORSE, BETTER)) if lead in findings]

    def maybe_flattered(self) -> list[int]:
        """List the versions that lead, and were fitted on as many rows as are given."""
        views, size = self.both.views, len(self.target)
        return [side for side in self.leaders() if views[side].training_rows() == size]

    def _losses(self) -> list[Array]:
        both = self.both
        if not both.has_outputs:
            assert both.classes is not None
            labels = both.classes[self.target]
            return [1.0 * (side.predictions != labels) for side in both.sides]
        outputs: list[Any] = [side.outputs for side in both.sides]
        if not any(self.of_means):
            return [abs(one[:, 0] - self.target) for one in outputs]
        for place, view in enumerate(both.views):
            if both.classes is not None and has_class_weights(view):
                self.basis, outputs[place] = "leaves", self._recorded_rates(view)
        if any(one is None for one in outputs):
            self.basis = "rows"
            outputs = [self._calibrated(side.outputs) for side in both.sides]
        # Of two classes, scikit-learn's Brier score counts only one.
        divisor = 2 if self.columns.shape[1] == 2 else 1
        return [((one - self.columns) ** 2).sum(axis=1) / divisor for one in outputs]

    def _recorded_rates(self, view: ModelView) -> Array | None:
        """Return the observed rates of each row's leaf, if a tree records them."""
        nodes = nodes_of(view)
        if nodes is None or nodes.observed is None:
            return None
        rates = nodes.observed[view.leaf_positions()]
        return (
            None if np.isnan(rates).any() else self.both.spread(rates, view.classes())
        )

    def _calibrated(self, outputs: Any) -> Array:
        """Map probabilities to the rates of the rows given, by a smooth curve."""
        rates = np.zeros(outputs.shape) + self.both.mean(self.columns)
        if rates.max() == 1:
            return rates
        logs = scale(np.log(np.maximum(outputs, 1e-6)).round(6))
        curve = LogisticRegression(max_iter=1000)
        curve.fit(logs, self.target, sample_weight=self.both.weights)
        rates[:, curve.classes_] = curve.predict_proba(logs)
        return rates

    def _ranking(self) -> Difference | None:
        """Compare AUCs, each class's by its share of the rows, or Gini coefficients."""
        both, terms = self.both, np.zeros((2, len(self.target)))
        varies = np.ptp(self.columns[both.weights > 0], axis=0) > 0
        if not varies.any():
            return None
        for place in np.flatnonzero(varies):
            y = self.columns[:, place]
            share = 1.0 if both.classes is None else both.mean(y)
            best = _covariance_terms(y, y, both.weights)
            for row, side in zip(terms, both.sides, strict=True):
                assert side.outputs is not None
                own = _covariance_terms(y, side.outputs[:, place], both.weights)
                gini = both.mean(own) / both.mean(best)
                row += share * (gini + (own - gini * best) / both.mean(best))
        name, least = "Gini coefficient", _LEAST_GINI
        if both.classes is not None:
            name, least, terms = "roc_auc", least / 2, (terms + 1) / 2
        gain, low, high = self.gains(terms[1] - terms[0])[:, 0]
        old, new = both.mean(terms.T)
        return Difference(name, old, new, gain, low, high, least)

    def gains(self, terms: Array, parts: Array | None = None, size: int = 1) -> Array:
        """Divide the mean of ``terms`` among ``size`` parts of the rows.

        ``parts`` holds each row's part. Return the shares of the mean, and the low and
        the high ends of their 95% intervals, as an array of shape (3, size).
        """
        both, rows = self.both, np.arange(len(terms))
        units = rows if both.groups is None else both.groups.astype(np.intp)
        shares = both.weights / len(rows)
        mass = np.bincount(units, shares)
        places = units, np.zeros_like(rows) if parts is None else parts
        sums = sparse.csr_array((shares * terms, places), (len(mass), size))
        mean, count = sums.sum(axis=0), np.count_nonzero(mass)
        variance = (sums * sums).sum(axis=0) - 2 * mean * (sums.T @ mass)
        variance = np.maximum(variance + mean**2 * (mass @ mass), 0)
        # A few heavy rows, or the few of a rare class, show little of the variance.
        evidence = 1 / (mass @ mass)
        if both.classes is not None:
            rare = self.target != both.mean(self.columns).argmax()
            n_rare = len(np.unique(units[rare & (shares > 0)]))
            evidence = np.minimum(evidence, n_rare or count)
        half_width = stats.t.ppf(0.975, evidence - 1) if evidence > 1.5 else math.nan
        half_width = half_width * np.sqrt(variance * count / max(count - 1, 1))
        return np.array([mean, mean - half_width, mean + half_width])

    def score(self, side: Side, scorer: Any) -> float:
        """Score a version. NaN if the scorer needs probabilities that it lacks."""
        classes, weights = self.both.classes, self.both.weights
        model = (_StoredRegressor if classes is None else _StoredClassifier)(
            side, classes
        )
        y = self.target if classes is None else classes[self.target]
        weighted = {} if (weights == 1).all() else {"sample_weight": weights}
        try:
            # With routing on, a scorer would refuse weights that it has not requested.
            with config_context(enable_metadata_routing=False):
                return float(
                    get_scorer(scorer)(model, np.arange(len(y)), y, **weighted)
                )
        except _NoProbabilitiesError:
            return math.nan


def _covariance_terms(y: Array, scores: Array, weights: Array) -> Array:
    """Return each row's term of the covariance of ``y`` with the ranks of ``scores``.

    The terms' mean is that covariance, and their spread is its sampling error.
    """
    shares, codes = weights / weights.sum(), np.unique(scores, return_inverse=True)[1]
    y = y - shares @ y
    mass, total = np.bincount(codes, shares), np.bincount(codes, shares * y)
    own = y * (mass.cumsum() - mass / 2 - 0.5)[codes]
    return own + (total / 2 - total.cumsum())[codes] - shares @ own


def nodes_of(view: ModelView) -> Nodes | None:
    """Return a model's tree, if it is a single one that can be read.

    It has observed rates wherever they follow from its class weights.
    """
    try:
        nodes = view.nodes(every_row=True) if view.traits().kind == "tree" else None
    except UnreadableTreeError:
        return None
    if nodes is None:
        return None
    # Small updates of a tree without rates record only their own few rows.
    rows, window = nodes.n_rows, nodes.window
    if window and rows is not None and rows[0] < window[1] / 2:
        nodes = replace(nodes, observed=None, n_effective=None, variance=None)
    return with_rates_behind_weights(nodes)


def predicts_means(view: ModelView) -> bool:
    """Say whether a regressor aims at the mean, and not at a typical value."""
    core, nodes = view.parts.core, nodes_of(view)
    settings = core.get_params() if hasattr(core, "get_params") else {}
    steps = [describe(step, "", {}) for step in view.parts.target_steps]
    if nodes is not None:
        settings, steps = nodes.learner, steps or list(nodes.recipe.target)
    losses = {str(settings.get(key)) for key in ("criterion", "loss", "objective")}
    return losses.isdisjoint(_ABSOLUTE) and not _BENT.search(str(steps))


def has_class_weights(view: ModelView) -> bool:
    """Say whether class weights or a sampler keep outputs from being rates."""
    core, wrappers, nodes = view.parts.core, view.parts.wrappers, nodes_of(view)
    settings = dict(getattr(core, "params", None) or {})  # a native booster's
    settings |= core.get_params() if hasattr(core, "get_params") else {}
    settings |= {} if nodes is None else nodes.learner
    if "calibration" in settings or any(
        isinstance(one, CalibratedClassifierCV) for one in (*wrappers, core)
    ):
        return False
    if is_blend(core):
        return any(has_class_weights(ModelView(one)) for one in core.estimators_)
    steps = [step for one in wrappers for _, step in getattr(one, "steps", ())]
    return any(hasattr(step, "fit_resample") for step in steps) or any(
        key.split("__")[-1] in _CLASS_WEIGHTS
        and not key.startswith("previous__")
        and str(value).lower() not in ("none", "false", "1", "1.0")
        for key, value in settings.items()
    )


class _NoProbabilitiesError(ValueError):
    """A scorer asked for the probabilities of a model that gives labels alone."""


class _StoredRegressor(RegressorMixin, BaseEstimator):
    """Hands a scorer the predictions of numbered rows, since a Tree is no estimator."""

    def __init__(self, side: Side, classes: Array | None) -> None:
        self.side, self.classes = side, classes

    def predict(self, rows: Array) -> Array:
        return self.side.predictions[rows]


class _StoredClassifier(ClassifierMixin, _StoredRegressor):
    @property
    def classes_(self) -> Array | None:
        return self.classes

    def predict_proba(self, rows: Array) -> Array:
        if self.side.outputs is None:
            raise _NoProbabilitiesError
        return self.side.outputs[rows]
