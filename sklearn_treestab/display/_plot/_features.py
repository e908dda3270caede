"""Pictures of the features that trees split on, and of their thresholds."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sklearn_treestab.display._plot._canvas import (
    BLUE,
    LITERAL,
    ORANGE,
    axes,
    columns_of,
    label_rows,
    legend,
    pyplot,
    wrap,
)
from sklearn_treestab.inspection import feature_usage
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._validation import check_count

_DEFAULT_PANELS = 6
_MAX_LINES = 8


class FeatureUsageDisplay:
    """The share of trees that split on each feature, and of rows that meet it.

    Parameters
    ----------
    usage : dict of columns
        From :func:`feature_usage`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.display import FeatureUsageDisplay
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> evaluation = StabilityCV(tree).fit(*load_iris(return_X_y=True))
    >>> FeatureUsageDisplay.from_estimator(evaluation).usage["feature"][0]
    'x3'
    """

    def __init__(self, usage: Any) -> None:
        self.usage = usage

    @classmethod
    def from_estimator(
        cls, evaluation: Any, *, max_features: int = 20, ax: Any = None
    ) -> FeatureUsageDisplay:
        """Inspect a fitted evaluation, and draw its features.

        Parameters
        ----------
        evaluation : StabilityCV
            Fitted, with a tree or an ensemble of trees as its estimator.
        max_features : int, default=20
            As in :meth:`plot`.
        ax : matplotlib Axes, default=None
            As in :meth:`plot`.

        Returns
        -------
        display : FeatureUsageDisplay
            The table and the picture.
        """
        pyplot()
        return cls(feature_usage(evaluation)).plot(ax, max_features=max_features)

    def plot(self, ax: Any = None, *, max_features: int = 20) -> FeatureUsageDisplay:
        """Draw one bar for each feature, with its 95% interval.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, a new figure.
        max_features : int, default=20
            Show only this many rows of the table.

        Returns
        -------
        self : object
            The display.
        """
        wanted = "feature", "in_full", "frequency", "ci_low", "ci_high", "reach"
        columns = columns_of(self.usage, "usage", "feature_usage", *wanted)
        limit, total = check_count(max_features, "max_features", 1), len(columns[0])
        names, in_full, frequency, low, high, share_met = (c[:limit] for c in columns)
        ax = axes(ax, (7, 1.4 + 0.26 * len(names)))
        rows, marks = np.arange(len(names)), {}
        for label, chosen, colour in (
            (f"in the full-data {_model_word(self.usage)}", in_full, "#72b4e0"),
            ("not in it", ~in_full, "#d5d7db"),
        ):
            if chosen.any():
                marks[label] = ax.barh(rows[chosen], frequency[chosen], color=colour)
        if np.isfinite(low).all():
            marks["95% interval"] = ax.hlines(rows, low, high, color="black", lw=1)
        (marks["share of rows that meet it"],) = ax.plot(
            share_met, rows, "D", color=ORANGE, markersize=5, clip_on=False, zorder=3
        )
        label_rows(ax, names.tolist())
        shown = f" (top {limit} of {total:,})" if limit < total else ""
        ax.set(xlim=(0, 1), xlabel=f"Share of trees that split on the feature{shown}")
        legend(ax, list(marks.values()), list(marks), 2)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _model_word(usage: Any) -> str:
    return "ensemble" if "full_cut_support" in usage else "tree"


def threshold_histogram(row: Mapping[str, Any]) -> tuple[Array, Array]:
    """Bin one feature's thresholds by the weight there. Return shares and edges.

    The bins span the data too, or the firmest threshold would look as scattered as any.
    """
    span = [row["data_low"], row["data_high"]]
    every = np.concatenate([row["cuts"], row["full_cuts"], span])
    low, high = np.nanmin(every), np.nanmax(every)
    if high - low <= 1e-12 * abs(high):
        margin = abs(high) / 10 or 0.5
        low, high = low - margin, high + margin
    heights, edges = np.histogram(
        row["cuts"], 41, (low, high), weights=row["cut_support"]
    )
    return heights / (heights.sum() or 1), edges


class CutPointDisplay:
    """Histograms of the resampled trees' thresholds, against the full-data tree's.

    A threshold counts by the share of the training weight that it divides, so the many
    small splits of a deep tree do not hide its few large ones. The thresholds of a
    full-data ensemble are drawn as the outline of a second histogram.

    Parameters
    ----------
    usage : dict of columns
        From :func:`feature_usage`.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        One for each feature shown.
    figure_ : matplotlib Figure
        Where it was drawn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.display import CutPointDisplay
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> evaluation = StabilityCV(tree).fit(*load_iris(return_X_y=True))
    >>> len(CutPointDisplay.from_estimator(evaluation, features=["x2", "x3"]).axes_)
    2
    """

    def __init__(self, usage: Any) -> None:
        self.usage = usage

    @classmethod
    def from_estimator(
        cls, evaluation: Any, *, features: Sequence[str] | None = None, ax: Any = None
    ) -> CutPointDisplay:
        """Inspect a fitted evaluation, and draw its thresholds.

        Parameters
        ----------
        evaluation : StabilityCV
            Fitted, with a tree or an ensemble of trees as its estimator.
        features : str or list of str, default=None
            As in :meth:`plot`.
        ax : matplotlib Axes or list of them, default=None
            As in :meth:`plot`.

        Returns
        -------
        display : CutPointDisplay
            The table and the picture.
        """
        pyplot()
        return cls(feature_usage(evaluation)).plot(ax, features=features)

    def plot(
        self, ax: Any = None, *, features: Sequence[str] | None = None
    ) -> CutPointDisplay:
        """Draw one histogram for each feature.

        Parameters
        ----------
        ax : matplotlib Axes or list of them, default=None
            One for each feature. By default, a new figure.
        features : str or list of str, default=None
            The names to show. By default, the six most used that have numeric
            thresholds, or as many as there are axes.

        Returns
        -------
        self : object
            The display.
        """
        wanted = "feature", "cuts", "cut_support", "full_cuts", "data_low", "data_high"
        columns = columns_of(self.usage, "usage", "feature_usage", *wanted)
        rows = [
            dict(zip(wanted, row, strict=True)) for row in zip(*columns, strict=True)
        ]
        word = _model_word(self.usage)
        if word == "ensemble":
            for row, support in zip(rows, self.usage["full_cut_support"], strict=True):
                row["full_cut_support"] = support
        drawable = {
            row["feature"]: row
            for row in rows
            if len(row["cuts"]) + len(row["full_cuts"])
        }
        panels = None if ax is None else [axes(one) for one in np.ravel(ax)]
        if features is None:
            features = list(drawable)[: len(panels) if panels else _DEFAULT_PANELS]
        features = [features] if isinstance(features, str) else list(features)
        absent = [name for name in features if name not in drawable]
        if absent or not features:
            raise ValueError(
                f"features must name features that some tree splits at a number; got "
                f"{absent or features}. Those are: {list(drawable)[:20]}."
            )
        panels = _grid(len(features)) if panels is None else panels
        if len(panels) != len(features):
            raise ValueError(
                f"ax holds {len(panels)} Axes for {len(features)} features. "
                "Pass one for each."
            )
        for panel, name in zip(panels, features, strict=True):
            marks = _draw_thresholds(panel, drawable[name])
            if panel is panels[0]:
                legend(panel, marks, [f"resampled {word}s", f"full-data {word}"], 1)
        self.axes_, self.figure_ = np.array(panels), panels[0].figure
        return self


def _grid(count: int) -> list[Any]:
    across = 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    size = 0.4 + 3.3 * across, 0.6 + 2.2 * down
    figure = pyplot().figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return panels


def _draw_thresholds(ax: Any, row: Mapping[str, Any]) -> list[Any]:
    name, full = row["feature"], row["full_cuts"]
    heights, edges = threshold_histogram(row)
    bars = ax.stairs(heights, edges, fill=True, color=BLUE)
    if "full_cut_support" in row:  # an ensemble has too many to mark each one
        heights = np.histogram(full, edges, weights=row["full_cut_support"])[0]
        marks = ax.stairs(heights / (heights.sum() or 1), edges, color=ORANGE, lw=1.5)
    else:
        style = {"color": ORANGE, "transform": ax.get_xaxis_transform()}
        if len(full) <= _MAX_LINES:
            ax.vlines(full, 0, 0.96, linestyles="--", linewidth=1, **style)
        (marks,) = ax.plot(full, np.full(len(full), 0.96), "v", markersize=5, **style)
    label = wrap(name, 16, 2)
    ax.set_xlabel(label, **LITERAL)
    ax.set(ylabel="Share, by weight", ylim=(0, ax.get_ylim()[1] * 1.1))
    ax.locator_params(axis="x", nbins=4)
    return [bars, marks]
