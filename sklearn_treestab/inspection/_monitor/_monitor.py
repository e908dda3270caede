"""The monitor: its two doors, its tables and its alarms."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_treestab.inspection._monitor._baseline import (
    read_baseline,
    read_reference,
    read_sample,
)
from sklearn_treestab.inspection._monitor._columns import refuse_other_blanks
from sklearn_treestab.inspection._monitor._findings import Findings
from sklearn_treestab.inspection._monitor._tally import (
    check_periods,
    period_text,
    tally_counts,
    tally_rows,
)
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._text import objects, plural, wrap
from sklearn_treestab.utils._validation import check_number, n_rows

KINDS = ("overall", "rate", "share", "column")
_ALARM_COLUMNS = (
    *("period", "kind", "leaf", "column", "since"),
    *("expected", "observed", "change", "text"),
)
_PRINTED_ALARMS = 10


@dataclass(frozen=True, eq=False, repr=False)
class SegmentMonitor:
    """How the segments of an approved model have fared since.

    :func:`monitor_segments` and :func:`monitor_counts` return it, and ``print`` shows
    its verdict and its alarms. A *rate* is that of the rarer of two classes, that of a
    segment's own label among more, or the mean of a regression target.

    Attributes
    ----------
    verdict : str
        What happened and what to do, in plain words.
    retrain_due : bool
        Whether the rate of a segment, or the overall rate, has alarmed.
    alarms : dict of arrays
        One row for the first alarm of each test, in time order.

        - ``period``: when it alarmed. ``since``: when the change most likely began.
        - ``kind``: "rate", "overall", "share" or "column".
        - ``leaf``, ``column``: what moved, or None.
        - ``expected``, ``observed``, ``change``: the rate or share that was expected,
          that from ``since`` to ``period``, and their difference. A rate is expected
          from the approved rows together with the periods before ``since``.
        - ``text``: all of that as a sentence.
    table : dict of arrays
        One row for each period and segment.

        - ``period``, ``leaf``, ``name``: the period, and the segment's id and name.
        - ``n_rows``, ``n_outcomes``: its rows, and those whose outcome has arrived.
        - ``share``, ``approved_share``: its share of the period, and at approval.
        - ``rate_of``, for classification: the class whose rates follow.
        - ``rate``, ``rate_low``, ``rate_high``: the period's rate and its 95% interval.
          NaN without outcomes, and until the period is complete.
        - ``approved_rate``, ``approved_low``, ``approved_high``: the rate and the 95%
          interval that the tree prints.
        - ``evidence``, ``share_evidence``: for a change so far. Either alarms at
          ``1 / alpha``.
    overall : dict of arrays
        One row for each period: ``period``, ``n_rows``, ``n_outcomes``, ``complete``,
        ``rate_of``, ``rate`` and its interval, ``expected_rate`` (the approved rates in
        the period's mix of segments), ``evidence``, and the shares' population
        stability index ``psi``.
    rules : dict
        The conditions of each segment, by its id.
    alpha : float
        The chance of any false rate alarm, and that of any false warning.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import monitor_segments
    >>> X = np.repeat([[0], [1]], 500, axis=0)
    >>> y = np.arange(1000) % 10 < np.where(X[:, 0], 4, 1)
    >>> model = DecisionTreeClassifier().fit(X, y)
    >>> monitor = monitor_segments(model, X, y, periods=np.arange(1000) // 10 % 5)
    >>> monitor.retrain_due, monitor.table["rate"][:2].tolist()
    (False, [0.1, 0.4])
    """

    verdict: str
    retrain_due: bool
    alarms: dict[str, Array]
    table: dict[str, Array]
    overall: dict[str, Array]
    rules: dict[int, str]
    alpha: float

    def __repr__(self) -> str:
        periods = plural(len(self.overall["period"]), "period")
        alarms = plural(len(self.alarms["kind"]), "alarm")
        return f"<SegmentMonitor: {periods}, {alarms}, retrain_due={self.retrain_due}>"

    def __str__(self) -> str:
        pairs = zip(self.alarms["period"], self.alarms["text"], strict=True)
        lines = [wrap(f"{period_text(when)}: {text}", "  ") for when, text in pairs]
        if len(lines) > _PRINTED_ALARMS:
            lines[_PRINTED_ALARMS:] = [f"alarms lists all {len(lines):,}."]
        return "\n\n".join(filter(None, [wrap(self.verdict), "\n".join(lines)]))


def monitor_segments(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    periods: Any,
    reference: Any = None,
    complete_until: Any = None,
    alpha: float = 0.05,
    sample_weight: Any = None,
    groups: Any = None,
) -> SegmentMonitor:
    """Hold live rows against the approved version of a model.

    One budget for false alarms covers all segments and all periods, however often you
    look. The monitor keeps no state: pass all periods since approval, and earlier
    alarms stay as they were.

    Parameters
    ----------
    model : estimator or Tree
        The approved version. A tree's segments are its leaves. Any other classifier or
        regressor is watched in ten bands of its score, and needs ``reference``.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        The rows since approval, of which the model was fitted on none.
    y : array-like of shape (n_rows,), default=None
        Their outcomes, with NaN or None for those that have not arrived.
    periods : array-like of shape (n_rows,)
        The period in which each row was scored: dates, numbers, ordered categories, or
        text such as "2024-03".
    reference : tuple (X, y), default=None
        Rows from the time of approval, for warnings about missing values, unknown
        categories and numbers out of range. Without them, only the categories that
        the tree splits on are checked. They also give the approved rates where the
        model holds none, or where they come as ``(X, y, sample_weight)`` or ``(X, y,
        sample_weight, groups)``. For a model without segments they must be rows that
        it was not fitted on.
    complete_until : period, default=None
        The last period that counts towards the rates, without any rows that still lack
        an outcome. By default, the last before the first with a missing outcome, since
        outcomes that arrive early are not typical.
    alpha : float, default=0.05
        The chance of any false rate alarm, and that of any false warning.
    sample_weight : array-like of shape (n_rows,), default=None
        The rows' weights in rates and shares.
    groups : array-like of shape (n_rows,), default=None
        Which rows belong together, such as a customer's. They count as far as they are
        alike, and so do the approved rows.

    Returns
    -------
    monitor : SegmentMonitor
        The verdict, the alarms, and each segment in each period.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import monitor_segments
    >>> rng = np.random.default_rng(0)
    >>> X, month = rng.random((12_000, 2)), np.arange(12_000) // 1000
    >>> risk = np.where(X[:, 0] > 0.5, 0.3, np.where(month >= 8, 0.15, 0.05))
    >>> y, live = rng.random(12_000) < risk, month >= 4
    >>> model = DecisionTreeClassifier(max_depth=1).fit(X[~live], y[~live])
    >>> monitor = monitor_segments(model, X[live], y[live], periods=month[live])
    >>> monitor.retrain_due, int(monitor.alarms["period"][0])
    (True, 8)
    """
    alpha = check_number(alpha, "alpha", 0, 1, "neither")
    live, before = read_sample(X, y, sample_weight, groups), read_reference(reference)
    dated = check_periods(periods, n_rows(X))
    baseline = read_baseline(model, X, before)
    refuse_other_blanks(model, baseline, live, before)
    run = Findings(baseline, tally_rows(baseline, live, dated), complete_until, alpha)
    return write_up(run, run.column_alarms(live, dated.times, before))


def monitor_counts(
    tree: Any, counts: Any, *, complete_until: Any = None, alpha: float = 0.05
) -> SegmentMonitor:
    """Do as :func:`monitor_segments`, from counts that a database has made.

    The rate and share alarms are the same, for independent and unweighted rows.

    Parameters
    ----------
    tree : Tree or estimator
        The approved version, with observed rates.
    counts : dataframe, dict of columns, or list of rows with named columns
        At most one row for each period and leaf. Letter case does not matter.

        - ``period``, and ``leaf``: the id that :meth:`Tree.apply` gives.
        - ``n_rows``: ``COUNT(*)``. The other columns may wait for the first outcomes.
        - ``n_outcomes``: ``COUNT(target)``.
        - ``total``: ``SUM(target)``. In its place, ``total_bad`` counts the rows of the
          class "bad". Two classes that are text need one such column, and more than
          two classes one each.
        - ``total_squares``, for regression: ``SUM(target * target)``.
    complete_until : period, default=None
        As in :func:`monitor_segments`.
    alpha : float, default=0.05
        The chance of any false rate alarm, and that of any false warning.

    Returns
    -------
    monitor : SegmentMonitor
        The verdict, the alarms, and each segment in each period.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import monitor_counts
    >>> X, y = [[0]] * 1000 + [[1]] * 1000, [1] * 50 + [0] * 1650 + [1] * 300
    >>> counts = {
    ...     "period": ["2024-01", "2024-01"], "leaf": [1, 2], "n_rows": [500, 500],
    ...     "n_outcomes": [500, 500], "total": [70, 140],
    ... }
    >>> monitor = monitor_counts(DecisionTreeClassifier().fit(X, y), counts)
    >>> print(monitor.alarms["text"][0])
    Segment 1 had 14.0% class 1 in 2024-01, against 5.0% approved.
    """
    alpha = check_number(alpha, "alpha", 0, 1, "neither")
    baseline = read_baseline(tree, None, None)
    tally = tally_counts(baseline, counts)
    return write_up(Findings(baseline, tally, complete_until, alpha))


def write_up(run: Findings, others: Iterable[dict[str, Any]] = ()) -> SegmentMonitor:
    """Put a tally's findings, and any ``others`` among its alarms, in a result."""
    baseline, tally, alarms = run.baseline, run.tally, [*run.alarms(), *others]
    alarms.sort(key=lambda one: (one["period"], KINDS.index(one["kind"])))
    table = {key: objects([one.get(key) for one in alarms]) for key in _ALARM_COLUMNS}
    for key in ("period", "since"):
        table[key] = tally.periods[table[key].astype(np.intp)]
    for key in ("expected", "observed"):
        table[key] = table[key].astype(np.float64)
    table["change"] = table["observed"] - table["expected"]
    due = [one for one in alarms if one["kind"] in KINDS[:2]]
    return SegmentMonitor(
        run.verdict(due, len(alarms) - len(due)),
        bool(due),
        table,
        *run.tables(),
        dict(zip(baseline.ids.tolist(), baseline.rules, strict=True)),
        run.alpha,
    )
