"""The picture of a monitor: each segment over time, with its alarms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sklearn_treestab.display._plot._canvas import (
    BLUE,
    GREY,
    LITERAL,
    ORANGE,
    axes,
    pyplot,
    wrap,
)
from sklearn_treestab.display._series import Series, foremost, series_of
from sklearn_treestab.inspection import SegmentMonitor, monitor_segments
from sklearn_treestab.inspection._monitor._tally import period_text
from sklearn_treestab.tree._export._rate_text import class_text
from sklearn_treestab.utils._validation import ParameterError, check_choice

_MAX_PANELS, _COLUMNS, _MAX_TICKS = 12, 3, 4


class SegmentMonitorDisplay:
    """Each segment's rate or share over time, against the approved one.

    Parameters
    ----------
    monitor : SegmentMonitor
        The result of :func:`~sklearn_treestab.inspection.monitor_segments` or of
        :func:`~sklearn_treestab.inspection.monitor_counts`.

    Attributes
    ----------
    axes_ : list of matplotlib Axes
        One for each segment. For rates, the first is that of all rows.
    ax_ : matplotlib Axes
        The first of those.
    figure_ : matplotlib Figure
        Where it was drawn.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.display import SegmentMonitorDisplay
    >>> X, y = make_classification(800, random_state=0)
    >>> tree = DecisionTreeClassifier(max_depth=1).fit(X[:400], y[:400])
    >>> display = SegmentMonitorDisplay.from_estimator(
    ...     tree, X[400:], y[400:], periods=np.arange(400) // 100
    ... )
    >>> len(display.axes_)
    3
    """

    def __init__(self, monitor: SegmentMonitor) -> None:
        if not isinstance(monitor, SegmentMonitor):
            raise TypeError(
                "monitor must be the result of monitor_segments or monitor_counts; got "
                f"{type(monitor).__name__}. For a model, use from_estimator."
            )
        self.monitor = monitor

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, y: Any = None, *, ax: Any = None, **options: Any
    ) -> SegmentMonitorDisplay:
        """Run the monitor and draw it.

        Parameters
        ----------
        model, X, y : object
            As in :func:`~sklearn_treestab.inspection.monitor_segments`.
        ax : object
            As in :meth:`plot`.
        **options : dict
            The monitor's other arguments, of which ``periods`` is required.

        Returns
        -------
        display : SegmentMonitorDisplay
            The monitor and the picture.
        """
        pyplot()
        return cls(monitor_segments(model, X, y, **options)).plot(ax)

    def plot(
        self,
        ax: Any = None,
        *,
        kind: str | None = None,
        leaves: Sequence[int] | None = None,
    ) -> SegmentMonitorDisplay:
        """Draw one panel for each segment.

        Parameters
        ----------
        ax : matplotlib Axes, or several, default=None
            Where to draw. There are as many panels as axes. By default, a new figure.
        kind : {"rate", "share"}, default=None
            What to draw. By default rates, once any period has them.
        leaves : list of int, default=None
            The ids of the segments to draw. By default all rows and up to 12 segments:
            those that alarmed, and then the largest.

        Returns
        -------
        self : object
            The display.
        """
        monitor, plt = self.monitor, pyplot()
        if kind is None:
            kind = "share" if np.isnan(monitor.overall["rate"]).all() else "rate"
        check_choice(kind, "kind", "rate", "share")
        found = {one.leaf: one for one in series_of(monitor, kind)}
        panels = [] if ax is None else [axes(one) for one in np.ravel(ax)]
        chosen: list[int | None] = [None] * (kind == "rate")
        if leaves is None:
            chosen += foremost(monitor, (len(panels) or _MAX_PANELS) - len(chosen))
        elif np.ndim(leaves) == 1 and set() < set(leaves) <= set(monitor.rules):
            chosen = list(leaves)
        else:
            expected = f"a list of ids, such as {list(monitor.rules)[:10]}"
            raise ParameterError.of("leaves", expected, leaves)
        if ax is None:
            shape = -(-len(chosen) // _COLUMNS), min(len(chosen), _COLUMNS)
            size = max(3.6 * shape[1], 6.4), 2.3 * shape[0] + 0.6
            figure = plt.figure(figsize=size, layout="constrained")
            panels = [figure.add_subplot(*shape, k + 1) for k in range(len(chosen))]
        elif len(panels) < len(chosen):
            raise ParameterError.of("ax", f"None, or {len(chosen)} Axes", ax)
        self.axes_ = panels[: len(chosen)]
        marks: dict[str, Any] = {}
        for panel, leaf in zip(panels, chosen, strict=False):
            marks |= self._draw(panel, found[leaf], kind)
        self.ax_, self.figure_ = panels[0], panels[0].figure
        if ax is None:
            where = {"loc": "outside upper center", "ncols": 4, "frameon": False}
            self.figure_.legend(marks.values(), marks, fontsize="small", **where)
        return self

    def _draw(self, ax: Any, one: Series, kind: str) -> dict[str, Any]:
        """Draw a panel, and return its marks by their meaning."""
        from matplotlib.ticker import PercentFormatter

        periods = self.monitor.overall["period"]
        x, (low, high) = np.arange(len(periods)), one.limits
        marks = {"observed": ax.plot(x, one.values, ".-", color=BLUE, linewidth=1)[0]}
        if one.ends is not None:
            ax.vlines(x, *one.ends, color=BLUE, alpha=0.4, linewidth=1)
        steps = np.add.outer(x, [-0.5, 0.5]).ravel(), one.approved.repeat(2)
        marks["approved"] = ax.plot(*steps, "--", color="black", linewidth=1)[0]
        if one.band is not None and not np.isnan(one.band).any():
            marks["its 95% interval"] = ax.axhspan(
                *one.band, color=GREY, alpha=0.25, lw=0
            )
        if one.alarm is not None:
            marks["alarm"] = ax.axvline(one.alarm, color=ORANGE, linewidth=2, zorder=1)
        title = "All rows\nagainst the approved rates in their mix"
        if one.leaf is not None:
            name = wrap(f"Segment {one.leaf}" + f" ({one.name})" * bool(one.name), 23)
            title = f"{name}\n{wrap(self.monitor.rules[one.leaf], 23, 2)}"
        ax.set_title(title, loc="left", fontsize="small", **LITERAL)
        what = "mean" if kind == "rate" else "share of the rows"
        what = what if one.label is None else f"rate of {class_text(one.label)}"
        ax.set_ylabel(wrap(what, 12), fontsize="small", **LITERAL)
        if what != "mean":
            ax.yaxis.set_major_formatter(PercentFormatter(1))
        pad, ticks = (high - low) / 12, x[:: -(-len(x) // _MAX_TICKS)]
        ax.set(xlim=(-0.5, len(x) - 0.5), ylim=(low - pad, high + pad))
        labels = [wrap(period_text(period), 6) for period in periods[ticks]]
        ax.set_xticks(ticks, labels, **LITERAL)
        ax.tick_params(labelsize="x-small")
        ax.spines[["top", "right"]].set_visible(False)
        return marks
