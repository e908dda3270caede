"""An approved version on later rows: its rates, ranking, calibration and order."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from sklearn_treestab.inspection._change._performance import has_class_weights
from sklearn_treestab.inspection._monitor._baseline import (
    Sample,
    read_baseline,
    scores_of,
)
from sklearn_treestab.inspection._monitor._columns import refuse_other_blanks
from sklearn_treestab.inspection._monitor._evidence import moved_at_once
from sklearn_treestab.inspection._monitor._findings import Findings
from sklearn_treestab.inspection._monitor._monitor import write_up
from sklearn_treestab.inspection._monitor._tally import (
    check_periods,
    read_outcomes,
    tally_rows,
)
from sklearn_treestab.tree._rates import leaf_intervals, with_encoded_target
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._periods import Periods
from sklearn_treestab.utils._validation import n_rows

ALPHA = 0.05
#: The order is checked among this many segments, the largest.
_ORDERED = 100


class Estimate(NamedTuple):
    """A value and its 95% interval, which is NaN where the rows cannot give one."""

    value: float
    low: float
    high: float


class Scored(NamedTuple):
    """Rows with outcomes: a column of scores for each class, or one of predictions."""

    scores: Array
    target: Array
    weights: Array
    groups: Array | None = None

    def margin(self, terms: Array, *parts: Array) -> float:
        """Return half the interval of a statistic whose error is the sum of ``terms``.

        It rests on no more groups than the least of some ``parts`` of the rows has.
        """
        units = np.arange(len(terms)) if self.groups is None else self.groups
        masses = (np.bincount(units, self.weights * part) for part in parts or [1])
        count = min(one.sum() ** 2 / (one @ one) for one in masses)
        sums = np.bincount(units, terms)
        if count < 2 or not sums @ sums > 1e-24:
            return np.nan
        return stats.t.ppf(0.975, count - 1) * np.sqrt(sums @ sums / (1 - 1 / count))

    def ranking(self, column: int) -> dict[str, Estimate]:
        """Say how well one class is ranked. The interval of the AUC is DeLong's."""
        hits = self.target == column
        if hits.all() or not hits.any():
            return {}
        codes = np.unique(self.scores[:, column], return_inverse=True)[1]
        p, q = (one * self.weights / (one @ self.weights) for one in (hits, ~hits))
        at_p, at_q = np.bincount(codes, p), np.bincount(codes, q)
        to_p, to_q = at_p.cumsum(), at_q.cumsum()
        beats, beaten = (to_q - at_q / 2)[codes], (1 - to_p + at_p / 2)[codes]
        auc = float(np.clip(p @ beats, 1e-12, 1 - 1e-12))
        half = self.margin(p * (beats - auc) + q * (beaten - auc), hits, ~hits)
        area = expit(logit(auc) + np.array([0, -half, half]) / (auc * (1 - auc)))
        best = np.abs(to_q - to_p).argmax()
        gap, below = abs(to_q[best] - to_p[best]), codes <= best
        terms = q * (below - to_q[best]) - p * (below - to_p[best])
        half = self.margin(terms, hits, ~hits)
        return {
            "AUC": Estimate(*area),
            "Gini": Estimate(*(2 * area - 1)),
            "KS": Estimate(*np.clip([gap, gap - half, gap + half], 0, 1)),
        }

    def r2(self) -> dict[str, Estimate]:
        """Give the share of the variance that is explained."""
        if not np.ptp(self.target):
            return {}
        shares = self.weights / self.weights.sum()
        errors = (self.target - self.scores[:, 0]) ** 2
        spread = (self.target - shares @ self.target) ** 2
        left = shares @ errors / (shares @ spread)
        half = self.margin(shares * (errors - left * spread) / (shares @ spread))
        return {"R²": Estimate(*(1 - left * np.exp([0, half / left, -half / left])))}

    def slope(self, expected: Array, observed: Array) -> Estimate | None:
        """Regress what was observed on what was expected."""
        shares = self.weights / self.weights.sum()
        if not np.ptp(expected):
            return None
        x, y = (one - shares @ one for one in (expected, observed))
        slope = shares @ (x * y) / (shares @ x**2)
        half = self.margin(shares * x * (y - slope * x) / (shares @ x**2))
        return Estimate(slope, slope - half, slope + half)


class Validation:
    """All that a validator's page shows. Only complete periods count towards rates."""

    def __init__(
        self,
        model: Any,
        live: Sample,
        periods: Any,
        reference: Sample | None,
        complete_until: Any,
    ) -> None:
        count, self.has_periods = n_rows(live.X), periods is not None
        if not self.has_periods and complete_until is not None:
            raise ValueError("complete_until needs periods. Pass them too.")
        dated = Periods(np.array(["these rows"]), np.zeros(count, np.intp))
        dated = check_periods(periods, count) if self.has_periods else dated
        self.baseline = baseline = read_baseline(model, live.X, reference)
        refuse_other_blanks(model, baseline, live, reference)
        self.nodes = nodes = baseline.nodes
        assert nodes.observed is not None
        self.tally = tally = tally_rows(baseline, live, dated)
        run = Findings(baseline, tally, complete_until, ALPHA)
        self.monitor = write_up(run, run.column_alarms(live, dated.times, reference))

        mass = tally.shares.totals[..., 0].sum(axis=0)
        self.segments: dict[str, Any] = {
            "leaf": baseline.ids,
            "title": baseline.titles,
            "rule": baseline.rules,
            "n_rows": tally.n_rows.sum(axis=0),
            "share": mass / mass.sum(),
            "approved_share": baseline.shares,
        }
        #: The approved rates, and the observed ones, as ``rate_columns`` gives them.
        self.approved, self.observed = baseline.rates, None
        self.label = (
            None if nodes.classes is None else nodes.classes[baseline.shown[-1]]
        )
        target, arrived = read_outcomes(baseline, live.y, count)
        weights = np.ones(count) if live.weights is None else live.weights
        counted = arrived & (dated.times < run.n_complete) & (weights > 0)
        self.n_counted, self.is_own = int(counted.sum()), False
        if not self.n_counted:
            return

        reached = baseline.route(live.X)[counted]
        view = ModelView(model)
        has_outputs = nodes.classes is None or view.traits().has_probabilities
        approved = np.where(np.isnan(nodes.observed), nodes.observed[0], nodes.observed)
        scores = approved[reached]
        if has_outputs or baseline.bands:
            scores = scores_of(model, live.X)[counted]
        groups = None if live.groups is None else live.groups[counted]
        rows = Scored(scores, target[counted], weights[counted], groups)
        seen = with_encoded_target(nodes, reached, *rows[1:])
        assert seen.observed is not None
        #: Whether these are the very rows that gave the approved rates.
        self.is_own = np.array_equal(seen.n_rows, nodes.n_rows) and np.allclose(  # type: ignore[arg-type]
            seen.observed, nodes.observed, 1e-9, 0, equal_nan=True
        )
        ends = np.array([seen.observed, *leaf_intervals(seen, fresh=True)])
        own = ends[:, nodes.leaves, baseline.shown[:-1]]
        self.observed = self.approved | dict(
            zip(("rate", "rate_low", "rate_high"), own, strict=True)
        )
        self.overall = Estimate(*ends[:, 0, baseline.shown[-1]])
        expected = np.average(approved[reached], 0, rows.weights)
        self.expected = expected[baseline.shown[-1]]
        #: For each segment, and last for all rows, the class that moved most, with its
        #: rate then and now. Among more than two, it need not be the one shown.
        self.most_moved = None
        if nodes.classes is not None and len(nodes.classes) > 2:
            then = np.vstack([approved[nodes.leaves], expected])
            now = seen.observed[np.append(nodes.leaves, 0)]
            away = np.abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(then.clip(0, 1))))
            self.most_moved = [
                {"label": nodes.classes[k], "then": then[at, k], "now": now[at, k]}
                for at, k in enumerate(away.argmax(axis=1))
            ]
        self.is_moved = self._moved(run)
        self.discrimination = self._discrimination(rows, model, reference)
        #: Whether the outputs are meant as rates. If not, the approved ones serve.
        self.by_outputs = has_outputs and (
            nodes.classes is None or not has_class_weights(view)
        )
        self._calibrate(rows, reached, scores if self.by_outputs else approved[reached])
        self._check_order(ends[:, nodes.leaves], seen.n_rows)

    def _moved(self, run: Findings) -> Array:
        """Mark the segments whose rate has moved, and last all rows together."""
        if self.has_periods:
            return run.rates.value.max(axis=0) >= 1 / ALPHA
        return moved_at_once(self.baseline, self.tally, ALPHA)

    @property
    def _columns(self) -> list[int]:
        """The columns of the rates that say something of their own."""
        assert self.nodes.observed is not None
        width = self.nodes.observed.shape[1]
        return list(range(width)) if width > 2 else [self.baseline.shown[-1]]

    def _discrimination(
        self, rows: Scored, model: Any, reference: Sample | None
    ) -> list[dict[str, Any]]:
        classes, found = self.nodes.classes, []
        old = self._approved_rows(model, reference)
        for column in self._columns:
            now, then = (
                x.r2() if classes is None else x.ranking(column) for x in (rows, old)
            )
            label = None if classes is None or len(classes) == 2 else classes[column]
            found += [
                {"name": name, "label": label, "now": now[name], "then": then.get(name)}
                for name in now
            ]
        return found

    def _approved_rows(self, model: Any, reference: Sample | None) -> Scored:
        """Return the rows of the approval, or a few that have the same sums."""
        nodes, baseline = self.nodes, self.baseline
        assert nodes.observed is not None
        if baseline.bands and reference is not None:
            target = read_outcomes(baseline, reference.y, count := n_rows(reference.X))[
                0
            ]
            scores = scores_of(model, reference.X)
            weights = np.ones(count) if reference.weights is None else reference.weights
        else:
            rates = np.nan_to_num(nodes.observed[nodes.leaves])
            if nodes.variance is not None:
                spread = np.sqrt(
                    np.nan_to_num(nodes.variance[nodes.leaves, np.newaxis])
                )
                target, parts, outputs = (
                    rates + spread * [-1, 1],
                    np.full(2, 0.5),
                    nodes.value[:, None],
                )
            else:
                target, parts = np.indices(rates.shape)[1], rates
                outputs = (
                    nodes.observed
                    if nodes.probabilities is None
                    else nodes.probabilities
                )
            weights = (baseline.shares[:, None] * parts * np.ones(target.shape)).ravel()
            scores = outputs[nodes.leaves].repeat(target.shape[1], axis=0)
        kept = weights > 0
        return Scored(scores[kept], target.ravel()[kept], weights[kept])

    def _calibrate(self, rows: Scored, reached: Array, expected: Array) -> None:
        nodes, shown = self.nodes, self.baseline.shown
        segments, size = np.searchsorted(nodes.leaves, reached), len(nodes.leaves)
        own = expected[np.arange(len(segments)), shown[segments]]
        mass = np.bincount(segments, rows.weights, size)
        sums = np.bincount(segments, rows.weights * own, size)
        self.segments["expected"] = sums / np.where(mass > 0, mass, np.nan)
        observed = rows.target if nodes.classes is None else rows.target == shown[-1]
        self.mean_output = np.average(expected[:, shown[-1]], weights=rows.weights)
        self.slope = rows.slope(expected[:, shown[-1]], 1.0 * observed)

    def _check_order(self, ends: Array, counts: Any) -> None:
        """Find the pairs of segments whose rates have changed places beyond doubt."""
        nodes, counts = self.nodes, counts[self.nodes.leaves]
        assert nodes.observed is not None
        largest = np.argsort(-counts, kind="stable")[:_ORDERED]
        approved = nodes.observed[nodes.leaves[largest]][:, self._columns]
        approved[counts[largest] == 0] = np.nan
        a, b, column = np.nonzero(approved[:, np.newaxis] < approved)
        a, b, column = largest[a], largest[b], np.array(self._columns)[column]
        rate, low, high = ends
        gap = rate[a, column] - rate[b, column]
        margin = np.hypot((rate - low)[a, column], (high - rate)[b, column])
        is_sure = gap > margin * stats.norm.isf(ALPHA / max(len(a), 1)) / 1.96

        def count(chosen: Any) -> int:
            """Count pairs of segments, each once whatever the number of classes."""
            return len(set(map(frozenset, np.column_stack([a, b])[chosen].tolist())))

        self.n_pairs, self.n_reversed = count(slice(None)), count(is_sure)
        self.n_kept = self.n_pairs - count(gap > 0)
        order = np.flatnonzero(is_sure)[np.argsort(-gap[is_sure], kind="stable")]
        pair, column = np.column_stack([a, b])[order], column[order, np.newaxis]
        self.reversals = {
            "titles": self.baseline.titles[pair],
            "column": column[:, 0],
            "approved": nodes.observed[nodes.leaves[pair], column],
            "observed": rate[pair, column],
        }
