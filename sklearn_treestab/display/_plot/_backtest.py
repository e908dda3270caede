"""The picture of a backtest: what each way to retrain scores, and what it changes."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np

from sklearn_treestab.display._plot._canvas import (
    LITERAL,
    PALETTE,
    axes,
    columns_of,
    legend,
    pyplot,
    wrap,
)
from sklearn_treestab.model_selection import backtest_retraining
from sklearn_treestab.model_selection._backtest import default_scoring
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._estimators import score_name
from sklearn_treestab.utils._validation import ParameterError, check_choice

#: The columns that tell of change, and whether more change lowers them. Those that it
#: lowers are of single trees.
_CHANGES = {
    "adjusted_region": True,
    "splits_kept": True,
    "changed_rows": False,
    "mean_shift": False,
}
_MARKERS = "os^DvPX*"
_MAX_TICKS = 8


class BacktestDisplay:
    """Score against change for each retraining policy, and both over time.

    Parameters
    ----------
    table : dict or dataframe
        The result of :func:`~sklearn_treestab.model_selection.backtest_retraining`.
    score_name : str, default="score"
        What to call the score.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The mean score against the mean change. Change grows to the right.
    axes_ : list of matplotlib Axes
        That, and the score and the change over time where they were drawn.
    figure_ : matplotlib Figure
        Where it was drawn.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.display import BacktestDisplay
    >>> X, y = make_classification(800, random_state=0)
    >>> tree, periods = DecisionTreeClassifier(max_depth=2), np.arange(800) // 200
    >>> display = BacktestDisplay.from_estimator(tree, X, y, periods=periods)
    >>> display.ax_.get_ylabel()
    'mean accuracy'
    """

    def __init__(self, table: Mapping[str, Any], *, score_name: str = "score") -> None:
        self.table, self.score_name = table, score_name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        change: str | None = None,
        ax: Any = None,
        **options: Any,
    ) -> BacktestDisplay:
        """Run a backtest and draw it.

        Parameters
        ----------
        estimator, X, y : object
            As in :func:`~sklearn_treestab.model_selection.backtest_retraining`.
        change, ax : object
            As in :meth:`plot`. With a ``threshold`` or a ``top_share``, the change is
            "changed_rows" by default.
        **options : dict
            The backtest's other arguments, of which ``periods`` is required.

        Returns
        -------
        display : BacktestDisplay
            The table and the picture.
        """
        pyplot()  # these two fail before the long work
        if change is not None:
            check_choice(change, "change", *_CHANGES)
        elif any(options.get(key) is not None for key in ("threshold", "top_share")):
            change = "changed_rows"
        table = backtest_retraining(estimator, X, y, **options)
        scoring = options.get("scoring") or default_scoring(estimator)
        name = score_name(estimator, scoring)
        return cls(table, score_name=name).plot(ax, change=change)

    def plot(self, ax: Any = None, *, change: str | None = None) -> BacktestDisplay:
        """Draw one point for each policy, and its score and its change over time.

        Parameters
        ----------
        ax : matplotlib Axes, or three of them, default=None
            Where to draw. One gets the first panel alone. By default, a new figure.
        change : str, default=None
            The column that stands for change: "changed_rows", "mean_shift", or for a
            single tree "splits_kept" or its default, "adjusted_region".

        Returns
        -------
        self : object
            The display.
        """
        is_tree = "adjusted_region" in getattr(self.table, "columns", self.table)
        choices = [
            name for name, of_trees in _CHANGES.items() if is_tree or not of_trees
        ]
        change = choices[0] if change is None else change
        check_choice(change, "change", *choices)
        policies, periods, scores, changes = columns_of(
            self.table,
            "table",
            "backtest_retraining",
            "policy",
            "period",
            "score",
            change,
        )
        panels = _panels(ax)
        times = {period: time for time, period in enumerate(dict.fromkeys(periods))}
        names, marks = list(dict.fromkeys(policies)), []
        for name, colour, marker in zip(names, cycle(PALETTE), cycle(_MARKERS)):
            own = policies == name
            # Markers are hollow, since policies that keep the splits coincide.
            style = {"color": colour, "marker": marker, "fillstyle": "none"}
            point = np.nanmean(changes[own]), np.nanmean(scores[own])
            marks += panels[0].plot(*point, linestyle="", markersize=9, mew=2, **style)
            x = [times[period] for period in periods[own]]
            for panel, values in zip(panels[1:], (scores, changes), strict=False):
                panel.plot(x, values[own], markersize=6, linewidth=1.2, **style)
        score = wrap(self.score_name, 13)
        panels[0].set_ylabel(f"mean {score}", **LITERAL)
        panels[0].set_xlabel(f"mean {change} (more change →)")
        panels[0].margins(0.1)
        panels[0].xaxis.set_inverted(_CHANGES[change])
        legend(panels[0], marks, names, 2)
        for panel, name in zip(panels[1:], (score, change), strict=False):
            panel.set_ylabel(name, **LITERAL)
            _label_periods(panel, np.array(list(times)))
        self.ax_, self.axes_, self.figure_ = panels[0], panels, panels[0].figure
        return self


def _panels(ax: Any) -> list[Any]:
    if ax is None:
        figure = pyplot().figure(figsize=(11, 5.2), layout="constrained")
        panels = figure.subplots(1, 3).tolist()
        for panel in panels:
            panel.spines[["top", "right"]].set_visible(False)
        return panels
    panels = [axes(one) for one in np.ravel(ax)]
    if len(panels) not in (1, 3):
        raise ParameterError.of("ax", "None, one Axes or three", ax)
    return panels


def _label_periods(ax: Any, periods: Array) -> None:
    ticks = np.arange(0, len(periods), -(-len(periods) // _MAX_TICKS))
    labels = [
        wrap(str(period).removesuffix(" 00:00:00"), 8) for period in periods[ticks]
    ]
    slant = {"rotation": 45, "ha": "right"} if max(map(len, labels)) > 3 else {}
    ax.set_xticks(ticks, labels, **slant, **LITERAL)
    ax.set_xlabel("period scored")
