"""What a tally shows: its alarms, its tables and its verdict."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from sklearn_treestab.inspection._monitor._baseline import Baseline, Sample
from sklearn_treestab.inspection._monitor._columns import find_faults
from sklearn_treestab.inspection._monitor._evidence import (
    Evidence,
    rate_evidence,
    share_evidence,
)
from sklearn_treestab.inspection._monitor._tally import Sums, Tally, period_text
from sklearn_treestab.tree._export._rate_text import class_text, share_text
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._statistics import wilson_interval
from sklearn_treestab.utils._text import plural, short_number


def _divide(above: Array | float, below: Array) -> Array:
    return above / np.where(below > 0, below, np.nan)


class Findings:
    """The evidence in a tally, whose periods are complete up to some point."""

    def __init__(
        self, baseline: Baseline, tally: Tally, complete_until: Any, alpha: float
    ) -> None:
        self.baseline, self.tally, self.nodes = baseline, tally, baseline.nodes
        self.n_complete, self.alpha = tally.n_complete(complete_until), alpha
        self.complete_until = complete_until
        assert self.nodes.observed is not None
        assert self.nodes.n_rows is not None
        assert self.nodes.n_effective is not None
        self.approved = self.nodes.observed[self.nodes.leaves]
        self.level = self.nodes.observed[0, 0] if self.nodes.classes is None else 0.0
        self.rates = rate_evidence(baseline, tally, self.n_complete)
        self.n_approved = self.nodes.n_rows[0], self.nodes.n_effective[0]
        if self.nodes.batch_rows is not None:
            self.n_approved = self.nodes.batch_rows[0], self.nodes.batch_rows[0]
        self.shares = self._test_shares(baseline.shares, tally.shares, *self.n_approved)

    def _test_shares(
        self,
        approved: Array,
        sums: Sums,
        rows: float,
        worth: float,
        is_bound: Any = False,
    ) -> Evidence:
        """Test shares that rest on so many ``rows``, which are ``worth`` fewer."""
        count, likeness = np.full((len(sums.mass), 1), worth), self.tally.share_likeness
        if likeness is not None:
            count = np.minimum(count, rows / likeness.approved)
        return share_evidence(approved, count, sums, likeness, is_bound)

    def _first(self, evidence: Evidence) -> list[tuple[Any, ...]]:
        """List each test that alarms, with its first and last period and its column."""
        crossed = evidence.value >= 1 / self.alpha
        return [
            (test, evidence.start[end, test], end, evidence.column[end, test])
            for test in np.flatnonzero(crossed.any(axis=0))
            for end in [int(crossed[:, test].argmax())]
        ]

    def _when(self, start: int, end: int) -> str:
        first, last = (period_text(self.tally.periods[at]) for at in (start, end))
        word = "" if not first.isdecimal() else "period "
        return f"in {word}{last}" if start == end else f"from {word}{first} to {last}"

    def alarms(self) -> Iterator[dict[str, Any]]:
        """Yield the alarms on rates and shares, with periods by position."""
        yield from (self._rate_alarm(*one) for one in self._first(self.rates))
        baseline = self.baseline
        for test, alarm in self._moved(self.shares, self.tally.shares, baseline.shares):
            now, then = (share_text(alarm[key]) for key in ("observed", "expected"))
            when = self._when(alarm["since"], alarm["period"])
            text = f"held {now} of the rows {when}, against {then} approved."
            yield alarm | {
                "kind": "share",
                "leaf": int(baseline.ids[test]),
                "text": f"{baseline.titles[test]} {text}",
            }

    def column_alarms(
        self, live: Sample, times: Array, reference: Sample | None
    ) -> Iterator[dict[str, Any]]:
        """Yield the alarms on columns of the rows that were tallied."""
        if not (faults := list(find_faults(self.baseline, live, reference))):
            return
        mass, squares = (
            one[:, :1].repeat(len(faults), 1) for one in self.tally.shares[:2]
        )
        totals = np.zeros_like(mass)
        for test, rows in enumerate(one.rows for one in faults):
            weights = None if live.weights is None else live.weights[rows]
            totals[:, test, 0] = np.bincount(times[rows], weights, len(mass))
        sums = Sums(mass, squares, totals)
        expected, is_bound = np.array([(x.expected, x.is_bound) for x in faults]).T
        size, worth = self.n_approved if reference is None else reference.sizes()
        evidence = self._test_shares(expected, sums, size, worth, is_bound)
        for test, alarm in self._moved(evidence, sums, expected):
            fault, start, end = faults[test], alarm["since"], alarm["period"]
            then = share_text(fault.expected)
            then += " expected" if fault.is_bound else " in the reference"
            then = "at most " * (fault.is_bound and bool(fault.expected)) + then
            chosen = (start <= times[fault.rows]) & (times[fault.rows] <= end)
            if live.weights is not None:
                chosen &= live.weights[fault.rows] > 0
            yield alarm | {
                "kind": "column",
                "column": fault.column,
                "text": f"Column {fault.column!r} had {share_text(alarm['observed'])} "
                f"{fault.what} {self._when(start, end)}, against {then}."
                f"{fault.examples(chosen)}",
            }

    def _moved(
        self, evidence: Evidence, sums: Sums, expected: Array
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each share that alarms, with the time and the size of its change."""
        for test, start, end, _ in self._first(evidence):
            cells = slice(start, end + 1), test
            now = sums.totals[cells].sum() / sums.mass[cells].sum()
            sizes = {"expected": expected[test], "observed": now}
            yield test, {"period": end, "since": start} | sizes

    def _rate_alarm(
        self, test: int, start: int, end: int, column: int
    ) -> dict[str, Any]:
        nodes, is_overall = self.nodes, test == len(self.baseline)
        assert nodes.n_effective is not None
        if nodes.classes is not None and len(nodes.classes) == 2:
            column = self.baseline.shown[0]
        own = slice(None) if is_overall else [test]
        mass, squares = (one[:, own, 0] for one in self.tally.outcomes[:2])
        totals = self.tally.outcomes.totals[:, own, column] + self.level * mass
        approved, count = (
            self.approved[own, column],
            nodes.n_effective[nodes.leaves[own]],
        )
        # The periods before the change count by their effective rows, as in the test.
        worth = np.nan_to_num(_divide(mass[:start].sum(0), squares[:start].sum(0)))
        before = _divide(
            np.nan_to_num(approved) * count + worth * totals[:start].sum(0),
            count + worth * mass[:start].sum(0),
        )
        mix = mass[start : end + 1].sum(0) * ~np.isnan(before)
        then = np.average(np.nan_to_num(before), weights=mix)
        now = totals[start : end + 1].sum(0) @ (mix > 0) / mix.sum()

        def written(rate: float) -> str:
            if nodes.classes is not None:
                return share_text(rate)
            digits = (
                np.log10(max(abs(then), abs(now)) / abs(now - then))
                if now != then
                else 0
            )
            return short_number(rate, max(int(digits) + 2, 3))

        what = f"a mean of {written(now)}"
        if nodes.classes is not None:
            what = f"{written(now)} {class_text(nodes.classes[column])}"
        against = f"{written(then)} approved"
        if is_overall:
            against = f"{written(then)} expected from their mix of segments"
        elif start and count[0]:
            against = f"{written(then)} before and {written(approved[0])} approved"
        elif start:
            against = f"{written(then)} before"
        who = "All rows" if is_overall else self.baseline.titles[test]
        return {
            "period": end,
            "kind": "overall" if is_overall else "rate",
            "leaf": None if is_overall else int(self.baseline.ids[test]),
            "since": start,
            "expected": then,
            "observed": now,
            "text": f"{who} had {what} {self._when(start, end)}, against {against}.",
        }

    def tables(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return ``SegmentMonitor.table`` and ``SegmentMonitor.overall``."""
        baseline, tally, nodes = self.baseline, self.tally, self.nodes
        shape, shown = tally.n_rows.shape, baseline.shown
        complete = np.arange(shape[0]) < self.n_complete
        mass, totals = (
            tally.outcomes.mass[..., 0] * complete[:, None],
            tally.outcomes.totals,
        )
        # Until a period is complete, the evidence stays where it was.
        evidence = np.vstack([np.zeros(shape[1] + 1), self.rates.value])
        evidence = evidence[np.minimum(np.arange(shape[0]) + 1, self.n_complete)]
        weights, approved = tally.shares.totals[..., 0], baseline.rates
        shares = _divide(weights, tally.shares.mass[..., 0])
        own = totals[:, range(shape[1]), shown[:-1]], mass, slice(-1)
        table = {
            "period": tally.periods[:, np.newaxis],
            "leaf": baseline.ids,
            "name": baseline.names,
            "n_rows": tally.n_rows,
            "n_outcomes": tally.n_outcomes,
            "share": shares,
            "approved_share": baseline.shares,
            "rate_of": approved.get("rate_of"),
            **self._rates(*own),
            "approved_rate": approved["rate"],
            "approved_low": approved["rate_low"],
            "approved_high": approved["rate_high"],
            "evidence": evidence[:, :-1],
            "share_evidence": self.shares.value,
        }
        rates = self.approved[:, shown[-1]]
        mix = np.where(mass.any(axis=1, keepdims=True), mass, weights) * ~np.isnan(
            rates
        )
        # An empty segment counts as half a row, which keeps the index finite.
        now = np.maximum(shares, _divide(0.5, tally.n_rows.sum(axis=1, keepdims=True)))
        then = np.maximum(baseline.shares, 0.5 / self.n_approved[0])
        every = totals[..., shown[-1]], mass, slice(-1, None)
        overall = {
            "period": tally.periods,
            "n_rows": tally.n_rows.sum(axis=1),
            "n_outcomes": tally.n_outcomes.sum(axis=1),
            "complete": complete,
            "rate_of": None if nodes.classes is None else nodes.classes[shown[-1]],
            **{key: column[:, 0] for key, column in self._rates(*every).items()},
            "expected_rate": _divide(mix @ np.nan_to_num(rates), mix.sum(axis=1)),
            "evidence": evidence[:, -1],
            "psi": ((now - then) * np.log(now / then)).sum(axis=1),
        }
        return _flat(table, shape), _flat(overall, shape[:1])

    def _rates(self, totals: Array, mass: Array, tests: slice) -> dict[str, Array]:
        """Return each period's rates with 95% intervals, of the segments or of all."""
        outcomes, likeness = self.tally.outcomes, self.tally.rate_likeness
        second = (
            outcomes.totals
            if outcomes.total_squares is None
            else outcomes.total_squares
        )
        sums = np.array([totals, mass, outcomes.squares[..., 0], second[..., 0]])
        totals, mass, squares, second = (
            sums.sum(2, keepdims=True) if tests.start else sums
        )
        mean, count = _divide(totals, mass), _divide(mass**2, squares * (mass > 0))
        count = count if likeness is None else count / likeness.within[:, tests]
        if self.nodes.classes is not None:
            mean = np.minimum(mean, 1)
            low, high = wilson_interval(mean, count)
        else:
            variance = np.maximum(_divide(second, mass) - mean**2, 0)
            freedom = np.where(count > 1.5, count - 1, np.nan)
            half_width = stats.t.ppf(0.975, freedom) * np.sqrt(variance / freedom)
            low, high = mean - half_width, mean + half_width
        columns = {"rate": mean, "rate_low": low, "rate_high": high}
        return {key: self.level + column for key, column in columns.items()}

    def verdict(self, due: list[dict[str, Any]], n_warnings: int) -> str:
        """Sum up the rate alarms ``due``, the warnings and the periods that wait."""
        periods, done = self.tally.periods, self.n_complete
        judged = int(self.tally.n_outcomes[:done].any(axis=1).sum())
        if due:
            moved = sum(one["kind"] == "rate" for one in due)
            word = "rate" if self.nodes.classes is not None else "mean"
            parts = [f"the overall {word}"] * (moved < len(due))
            parts += [f"the {word} of {plural(moved, 'segment')}"] * bool(moved)
            first = self._when(due[0]["period"], due[0]["period"])
            text = (
                f"Retraining is due: {' and '.join(parts)} moved by more than chance "
                f"explains. The first alarm came {first}."
            )
        elif judged:
            text = (
                f"No retraining is due: over {plural(judged, 'complete period')}, no "
                "rate has moved by more than chance explains."
            )
        elif self.complete_until is not None and not done:
            last, first = period_text(self.complete_until), period_text(periods[0])
            text = (
                f"No rate was tested: complete_until is {last}, which is before the "
                f"first period, {first}. It names the last period whose outcomes are "
                "all in, and is no count of periods."
            )
        else:
            text = "No period is complete with outcomes yet, so no rate was tested."
        if n_warnings:
            text += (
                f" The inputs have moved ({plural(n_warnings, 'warning')}): check "
                "where the rows come from."
            )
        if lacking := int((self.tally.n_rows - self.tally.n_outcomes)[:done].sum()):
            text += f" The rates leave out {plural(lacking, 'row')} without an outcome."
        if done < len(periods) and judged:
            waiting = self._when(done, len(periods) - 1)
            text += f" The outcomes {waiting} do not count yet."
        stalled = self.tally.n_outcomes[done:].sum(axis=1)
        n_stalled = (stalled > 0.9 * self.tally.n_rows[done:].sum(axis=1)).sum()
        if n_stalled > 1 and self.complete_until is None:
            text += " If those that are missing will never come, pass complete_until."
        return text


def _flat(columns: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Array]:
    return {
        key: np.broadcast_to(values, shape).flatten()
        for key, values in columns.items()
        if values is not None
    }
