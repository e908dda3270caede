"""A monitor's segments over time, as the page and the plot both draw them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab.inspection import SegmentMonitor
from sklearn_treestab.utils import Array


class Series(NamedTuple):
    """The rate or the share of one segment, or of all rows, in each period."""

    #: The segment's id and name. None and "" for all rows.
    leaf: int | None
    name: str
    #: The class of a rate, or None.
    label: Any
    values: Array
    approved: Array
    #: The 95% interval of each value, and the approved one, where there are any.
    ends: Array | None
    band: Array | None
    #: The position of the period in which it alarmed, or None.
    alarm: int | None

    @property
    def limits(self) -> tuple[float, float]:
        """The range to draw. The interval of a period with few rows may leave it."""
        parts: list[Any] = [
            self.values,
            self.approved,
            [] if self.band is None else self.band,
        ]
        if self.ends is None:  # a share's noise should not look like a change
            parts.append(np.minimum(self.approved[0] * np.array([0.7, 1.3]), 1))
        elif not np.isnan(self.ends).all():
            parts.append(np.nanquantile(self.ends, [0.05, 0.95], axis=1).diagonal())
        values = np.concatenate(parts)
        values = values[~np.isnan(values)]
        low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
        return low, high if high > low else low + max(abs(low), 1) / 100


def series_of(monitor: SegmentMonitor, kind: str) -> list[Series]:
    """List each segment's "share", or its "rate" after that of all rows."""
    overall, alarms = monitor.overall, monitor.alarms
    count = len(overall["period"])
    table = {key: one.reshape(count, -1).T for key, one in monitor.table.items()}
    times = {period: time for time, period in enumerate(overall["period"])}
    rows = zip(alarms["kind"], alarms["leaf"], alarms["period"], strict=True)
    first = {(what, leaf): times[period] for what, leaf, period in rows}
    found = []
    if kind == "rate":
        rates = [overall[key] for key in ("rate", "expected_rate")]
        ends = np.array([overall["rate_low"], overall["rate_high"]])
        label, alarm = overall.get("rate_of", [None])[0], first.get(("overall", None))
        found.append(Series(None, "", label, rates[0], rates[1], ends, None, alarm))
    for place, leaf in enumerate(monitor.rules):
        own = {key: one[place] for key, one in table.items()}
        values = own[kind], own[f"approved_{kind}"]
        one = Series(
            leaf, own["name"][0], None, *values, None, None, first.get((kind, leaf))
        )
        if kind == "rate":
            one = one._replace(
                label=own.get("rate_of", [None])[0],
                ends=np.array([own["rate_low"], own["rate_high"]]),
                band=np.array([own["approved_low"][0], own["approved_high"][0]]),
            )
        found.append(one)
    return found


def foremost(monitor: SegmentMonitor, limit: int) -> list[int]:
    """Choose some segments: those that alarmed, and then the largest."""
    ids = list(monitor.rules)
    sizes = monitor.table["n_rows"].reshape(-1, len(ids)).sum(axis=0)
    alarmed = set(monitor.alarms["leaf"])
    order = np.lexsort((-sizes, [one not in alarmed for one in ids]))
    return [ids[place] for place in sorted(order[:limit])]
