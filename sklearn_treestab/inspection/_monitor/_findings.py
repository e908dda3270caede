"""What a tally shows: its alarms, its tables and its verdict."""

from __future__ import annotations

from typing import Any

import numpy as np

from sklearn_treestab.inspection._monitor._baseline import (
    Baseline,
)
from sklearn_treestab.inspection._monitor._evidence import (
    Evidence,
    rate_evidence,
    share_evidence,
)
from sklearn_treestab.inspection._monitor._tally import (
    Tally,
)
from sklearn_treestab.tree._export._rate_text import class_text, share_text
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import as_category
from sklearn_treestab.utils._text import plural, short_number


def period_text(period: Any) -> str:
    """Write a period alike whatever its type."""
    is_whole = isinstance(period, (float, np.floating)) and period.is_integer()
    is_month = isinstance(period, np.datetime64) and len(str(period)) < 10
    return str(int(period) if is_whole else period if is_month else as_category(period))


def _divide(above: Array, below: Array) -> Array:
    return above / np.where(below > 0, below, np.nan)


class Findings:
    """The evidence in a tally, whose first ``n_complete`` periods are complete."""

    def __init__(
        self, baseline: Baseline, tally: Tally, n_complete: int, alpha: float
    ) -> None:
        self.baseline, self.tally, self.nodes = baseline, tally, baseline.nodes
        self.n_complete, self.alpha = n_complete, alpha
        assert self.nodes.observed is not None
        self.approved = self.nodes.observed[self.nodes.leaves]
        self.level = self.nodes.observed[0, 0] if self.nodes.classes is None else 0.0
        self.rates = rate_evidence(baseline, tally, n_complete)
        likeness = tally.share_likeness
        count = np.full((len(tally.periods), 1), self.nodes.n_effective[0])
        if likeness is not None:
            count = np.minimum(count, self.nodes.n_rows[0] / likeness.approved)
        self.shares = share_evidence(
            baseline.shares, count, tally.shares, likeness, 1.0
        )

    def _first(self, evidence: Evidence) -> list[tuple[int, int, int, int]]:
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

    def _segment(self, segment: int) -> str:
        name = self.baseline.names[segment]
        word = "Band" if self.baseline.bands else "Segment"
        return f"{word} {self.baseline.ids[segment]}" + f" ({name})" * bool(name)

    def alarms(self) -> list[dict[str, Any]]:
        """List the alarms, with periods by position."""
        found = [self._rate_alarm(*one) for one in self._first(self.rates)]
        mass, _, totals, _ = self.tally.shares
        for segment, start, end, _ in self._first(self.shares):
            cells = slice(start, end + 1), segment
            then, now = (
                self.baseline.shares[segment],
                totals[cells].sum() / mass[cells].sum(),
            )
            text = (
                f"{self._segment(segment)} held {share_text(now)} of the rows "
                f"{self._when(start, end)}, against {share_text(then)} approved."
            )
            found.append(
                {"period": end, "since": start, "kind": "share", "text": text}
                | {
                    "leaf": int(self.baseline.ids[segment]),
                    "expected": then,
                    "observed": now,
                }
            )
        return found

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
        who = "All rows" if is_overall else self._segment(test)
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
        table = {
            "period": tally.periods[:, np.newaxis],
            "leaf": baseline.ids,
            "name": baseline.names,
            "n_rows": tally.n_rows,
            "n_outcomes": tally.n_outcomes,
            "share": shares,
            "approved_share": baseline.shares,
            "rate_of": approved.get("rate_of"),
            "rate": self.level + _divide(totals[:, range(shape[1]), shown[:-1]], mass),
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
        then = np.maximum(baseline.shares, 0.5 / nodes.n_rows[0])
        overall = {
            "period": tally.periods,
            "n_rows": tally.n_rows.sum(axis=1),
            "n_outcomes": tally.n_outcomes.sum(axis=1),
            "complete": complete,
            "rate_of": None if nodes.classes is None else nodes.classes[shown[-1]],
            "rate": self.level + _divide(totals[..., shown[-1]].sum(1), mass.sum(1)),
            "expected_rate": _divide(mix @ np.nan_to_num(rates), mix.sum(axis=1)),
            "evidence": evidence[:, -1],
            "psi": ((now - then) * np.log(now / then)).sum(axis=1),
        }
        return _flat(table, shape), _flat(overall, shape[:1])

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
        else:
            text = "No period is complete with outcomes yet, so no rate was tested."
        if n_warnings:
            text += (
                f" The inputs have moved ({plural(n_warnings, 'warning')}): check "
                "where the rows come from."
            )
        if done < len(periods) and judged:
            waiting = self._when(done, len(periods) - 1)
            text += f" The outcomes {waiting} do not count yet."
        stalled = self.tally.n_outcomes[done:].sum(axis=1)
        if (stalled > 0.9 * self.tally.n_rows[done:].sum(axis=1)).sum() > 1:
            text += " If those that are missing will never come, pass complete_until."
        return text


def _flat(columns: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Array]:
    return {
        key: np.broadcast_to(values, shape).flatten()
        for key, values in columns.items()
        if values is not None
    }
