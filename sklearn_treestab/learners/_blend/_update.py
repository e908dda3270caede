"""How far a blend moves towards a refit: in its level, and by a step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.learners._blend._members import (
    Blend,
    outputs_of,
    predictions_of,
    tolerant,
)
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import take_rows
from sklearn_treestab.utils._estimators import fit_clone, take_params
from sklearn_treestab.utils._labels import encode

_STEPS = np.arange(21) / 20
#: At a cost of 1, a smaller step may give up this many standard errors of the loss.
_STEP_ERRORS = 2.0
#: It may give up no more than this share, or rare mistakes would never be mended,
_MOST_LOSS = 0.01
#: but that limit lapses as the new rows fall to this many, where luck would pass it.
_FEW_ROWS = 30
#: A step this long leaves a blend that is little more than its last refit.
_RESTART = 0.9
#: A shift of the level within this many standard errors is taken for noise.
_SHIFT_ERRORS = 3.0
#: A fit on half of this many rows stands in well for the fit on all.
_MANY_ROWS = 10_000


@dataclass(frozen=True)
class Sample:
    """The rows of an update. All have a positive weight."""

    X: Any
    y: Any
    #: The estimator's fit parameters, with the weights.
    params: Mapping[str, Any]
    #: The blend's classes, and ``y`` as a scale takes it.
    classes: Array | None
    truth: Array
    weights: Array
    seen: Array
    #: Each row's group, counted from 0. Independent rows are groups of one.
    groups: Array

    @classmethod
    def of(
        cls,
        X: Any,
        y: Array,
        params: Mapping[str, Any],
        classes: Array | None,
        weights: Array | None,
        seen: Array | None,
        groups: Array | None,
    ) -> Sample:
        """Drop the rows without weight, and refuse a sample that can judge nothing."""
        if seen is None:
            raise ValueError(
                "seen is required with a previous model, which looks unbeatable on its "
                "own rows. Pass fit(X, y, seen=False) if all rows are new, or else a "
                "mask with True for each row that previous was fitted on."
            )
        weights = np.ones(len(y)) if weights is None else weights
        groups = np.arange(len(y)) if groups is None else encode(groups)[1]
        if not weights.all():
            used = np.flatnonzero(weights)
            X, params = take_rows(X, used), take_params(params, used, len(y))
            y, weights, seen, groups = y[used], weights[used], seen[used], groups[used]
        if seen.all():
            raise ValueError(
                "There are no new rows: seen marks every row that has weight. Add rows "
                "that previous was not fitted on, or keep previous as it is."
            )
        if (y == y[0]).all():
            raise ValueError(
                f"y has one class or value, {y[0]}, so no refit can learn. Wait for "
                "more rows, or add earlier ones and mark them in seen."
            )
        truth = y[:, None] if classes is None else 1.0 * (y[:, None] == classes)
        return cls(X, y, params, classes, truth, weights, seen, groups.astype(np.intp))


@dataclass(frozen=True)
class Limits:
    """The checked parameters of the same names."""

    max_members: int
    max_churn: float | None
    churn_tolerance: float


class Refits:
    """The fits of an estimator on a sample. Each is made once, when it is needed."""

    def __init__(self, estimator: Any, sample: Sample, n_jobs: int | None) -> None:
        self.estimator, self.sample, self.n_jobs = estimator, sample, n_jobs

    @cached_property
    def whole(self) -> Any:
        """The fit on all rows. A step of 0 does without it."""
        sample = self.sample
        return tolerant(fit_clone(self.estimator, sample.X, sample.y, sample.params))

    @cached_property
    def held_out(self) -> tuple[Array, list[Array]]:
        """The new rows that the folds hold out, and each fold's outputs for its own."""
        sample, folds = self.sample, _folds(self.sample)
        masks = [folds == k for k in np.unique(folds[folds >= 0])]
        outputs = Parallel(n_jobs=self.n_jobs)(
            delayed(_held_out)(self.estimator, sample, held) for held in masks
        )
        return np.hstack([np.flatnonzero(m & ~sample.seen) for m in masks]), outputs


class Update:
    """What the new rows say about a blend. They alone judge it against the refits.

    ``restart_rows`` is what :meth:`restart_rows` gave for the update that made it.
    """

    def __init__(self, old: Blend, refits: Refits, restart_rows: int) -> None:
        self.refits, self.sample, self.scale = refits, refits.sample, old.scale
        sample, (rows, outputs) = refits.sample, refits.held_out
        self.X, self.truth = take_rows(sample.X, rows), sample.truth[rows]
        self.weights = sample.weights[rows] / sample.weights[rows].sum()
        self.share = sample.weights[rows].sum() / sample.weights.sum()
        self.groups = np.unique(sample.groups[rows], return_inverse=True)[1]

        self.outputs = old.member_outputs(self.X, "previous")
        floors = [self.scale.floor(one) for one in self.outputs]
        self.old = replace(
            old, floors=np.where(np.isnan(old.floors), floors, old.floors)
        )
        before = self.old.member_margins(self.outputs) @ old.weights + old.offset
        after = np.vstack([self.scale.margins(one) for one in outputs])
        # Each model is judged at its best level, which class weights do not affect.
        self.ends = [
            one + self.scale.level(one, self.truth, self.weights)
            for one in (before, after)
        ]
        self.shift = self._shift(before, after)
        # After a restart, two fits on separate rows deserve weights by their sizes.
        # The folds would miss that, as each trains on only a part of the refit's rows.
        is_due, count = restart_rows and not sample.seen.any(), len(sample.y)
        self.due = count / (count + restart_rows) if is_due else 0.0

    def restart_rows(self, step: float) -> int:
        """Return the refit's number of rows if the step restarts the blend, or 0."""
        return len(self.sample.y) if step >= _RESTART else 0

    def _shift(self, before: Array, after: Array) -> Array:
        """Return the shift of the old margins to the refit's level, less its noise.

        The refit's level, unlike that of ``y``, follows the whole window and the
        learner's own loss and class weights.
        """
        scale, weights = self.scale, self.weights
        if self.groups.max() == 0:
            return np.zeros(before.shape[1])
        gaps, slopes = scale.residuals(before, scale.outputs(after))
        errors, spreads = scale.residuals(self.ends[0], self.truth)
        noise = self._variance(errors)
        if scale.link == "logit":  # a few rows may agree by chance
            noise = np.maximum(noise, weights**2 @ spreads)
        noise *= self.share * (weights @ slopes / (weights @ spreads)) ** 2
        noise += self._variance(gaps)
        noise *= self._errors(_SHIFT_ERRORS) ** 2
        squares = (weights @ gaps) ** 2
        trust = 1 - np.divide(
            noise, squares, np.ones_like(noise), where=squares > noise
        )
        if not trust.any():
            return trust
        if scale.link != "logit":
            return trust * (weights @ (after - before))
        target = scale.outputs(before) + trust * gaps
        return scale.level(before, target / (weights @ target).sum(), weights)

    def _errors(self, count: float) -> float:
        """Widen a number of standard errors for being estimated from few groups."""
        return stats.t.ppf(stats.norm.cdf(count), self.groups.max())

    def _variance(self, values: Array) -> Array:
        """Return the variance of each column's weighted mean, by groups."""
        centred = (values - self.weights @ values) * self.weights[:, None]
        count = self.groups.max() + 1
        sums = np.array([np.bincount(self.groups, one) for one in centred.T])
        return (sums**2).sum(axis=1) * count / max(count - 1, 1)

    def step(self, cost: float, steps: Array) -> float:
        """Return the least step whose loss is close enough to the best one's.

        A step that is due is taken too, as far as it is not clearly worse.
        """
        if cost == np.inf or self.groups.max() == 0:
            return 0.0
        before, after = self.ends
        losses = np.column_stack(
            [
                self.scale.losses(before + a * (after - before), self.truth)
                for a in steps
            ]
        )
        best = losses[:, (self.weights @ losses).argmin()]
        excess = losses - best[:, None]
        noise = self._errors(_STEP_ERRORS) * np.sqrt(self._variance(excess))
        few = _FEW_ROWS * np.sum(np.bincount(self.groups, self.weights) ** 2)
        most = self.weights @ (_MOST_LOSS * best + few**2 * losses[:, 0])
        allowed = np.minimum(noise, max(most, 0))
        means = self.weights @ excess
        due = steps[(steps * max(cost, 1) <= self.due) & (means <= noise)]
        return float(due.max(initial=steps[np.argmax(means <= cost * allowed)]))

    @cached_property
    def _refit_outputs(self) -> Array:
        return outputs_of(self.refits.whole, self.X, self.old.classes, "estimator")

    def result(
        self, cost: float, limits: Limits, previous: Any
    ) -> tuple[Blend, float, Array]:
        """Return the new blend, its step and its shift."""
        # A lone member cannot be a compromise.
        step = self.step(cost, _STEPS if limits.max_members > 1 else _STEPS[[0, -1]])
        candidates = self._candidates(step, limits.max_members)
        if limits.max_churn is None:
            return next(candidates)
        X, old = self.sample.X, self.old
        members = [*old.members, self.refits.whole] if step else old.members
        known = {id(m): outputs_of(m, X, old.classes, "previous") for m in members}
        before = old.combine([known[id(member)] for member in old.members])
        labels = None if old.classes is None else predictions_of(previous, X)
        for blend, step, shift in candidates:
            outputs = blend.combine([known[id(member)] for member in blend.members])
            changed = abs(outputs - before).max(axis=1) > limits.churn_tolerance
            if labels is not None:
                changed |= blend.decide(outputs) != labels
            if np.average(changed, weights=self.sample.weights) <= limits.max_churn:
                return blend, step, shift
        raise ValueError(
            f"max_churn={limits.max_churn} cannot be kept even without a step: a lower "
            "max_members or a new decision threshold changes more rows than that. "
            "Raise max_churn for this update."
        )

    def _candidates(
        self, step: float, limit: int
    ) -> Iterator[tuple[Blend, float, Array]]:
        """Yield a blend with its step and shift, then ever smaller moves."""
        moves = [(one, self.shift) for one in _STEPS[step >= _STEPS][::-1]]
        for step, shift in moves + [(0, k * self.shift) for k in _STEPS[-2::-1]]:
            blend, outputs = self.old, self.outputs
            blend = replace(blend, offset=(1 - step) * (blend.offset + shift))
            if step:
                model, own = self.refits.whole, self._refit_outputs
                outputs = [*outputs, own]
                blend = replace(
                    blend,
                    members=[*blend.members, model],
                    weights=np.append((1 - step) * blend.weights, step),
                    floors=np.append(blend.floors, self.scale.floor(own)),
                )
            blend = blend.reduced(outputs, self.weights, limit)
            # A refit that is dropped at once has been no step.
            if not step or blend.members[-1] is model:
                yield blend, float(step), shift


def _held_out(estimator: Any, sample: Sample, held: Array) -> Array:
    """Fit without the rows marked ``held``, and predict the new ones among them."""
    rows = np.flatnonzero(~held)
    model = tolerant(fit_clone(estimator, sample.X, sample.y, sample.params, rows))
    X = take_rows(sample.X, np.flatnonzero(held & ~sample.seen))
    return outputs_of(model, X, sample.classes, "estimator")


def _folds(sample: Sample) -> Array:
    """Return the fold that holds out each row, or -1 for a row that all train on.

    The folds are runs of the groups that have new rows, seen rows included. Every fold
    trains on every class.
    """
    groups, new = sample.groups, sample.groups[~sample.seen]
    order = new[np.sort(np.unique(new, return_index=True)[1])]
    # Rows that are sorted by the target are not in time order, and runs would mislead.
    y = sample.y[~sample.seen]
    if sample.classes is None:
        is_sorted = (y[1:] >= y[:-1]).all() or (y[1:] <= y[:-1]).all()
    else:
        is_sorted = np.sum(y[1:] != y[:-1]) < len(sample.classes)
    # Two folds are as good as three where each still trains on most rows, or on many.
    is_ample = np.isin(groups, order).mean() <= 0.5 or len(order) >= _MANY_ROWS
    count, places = min(2 if is_ample else 3, len(order)), np.arange(len(order))
    fold = np.full(groups.max() + 1, -1)
    fold[order] = places % count if is_sorted else places * count // len(order)
    everyone = [np.ones(len(groups), bool)]
    for holds in everyone if sample.classes is None else sample.truth.T > 0:
        if len(own := np.unique(fold[groups[holds]])) == 1 and own[0] >= 0:
            owners = np.unique(groups[holds])
            fold[owners[: (len(owners) + 1) // 2]] = -1
    if (fold < 0).all():
        raise ValueError(
            f"The new rows are too few to judge a refit: {len(new)} sample(s) in "
            f"{len(order)} group(s), of which none can be held out. Wait for more "
            "rows, or add earlier ones and mark them in seen."
        )
    return fold[groups]
