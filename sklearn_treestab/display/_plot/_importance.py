"""A picture of the features' importances across the refits."""

from __future__ import annotations

from typing import Any

import numpy as np

from sklearn_treestab.display._plot._canvas import (
    BLUE,
    GREY,
    LITERAL,
    axes,
    label_rows,
    legend,
    note_rows,
    pyplot,
    wrap,
)
from sklearn_treestab.inspection import ImportanceStability, importance_stability
from sklearn_treestab.utils._text import percent
from sklearn_treestab.utils._validation import ParameterError, check_count


class ImportanceStabilityDisplay:
    """Each feature's importance in every refit, with the drivers that hold in blue.

    Parameters
    ----------
    result : ImportanceStability
        From :func:`importance_stability`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.display import ImportanceStabilityDisplay
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> evaluation = StabilityCV(tree, n_repeats=3).fit(*load_iris(return_X_y=True))
    >>> ImportanceStabilityDisplay.from_estimator(evaluation, top_k=2).result.top_k
    2
    """

    def __init__(self, result: ImportanceStability) -> None:
        self.result = result

    @classmethod
    def from_estimator(
        cls, evaluation: Any, *, max_features: int = 20, ax: Any = None, **options: Any
    ) -> ImportanceStabilityDisplay:
        """Inspect a fitted evaluation, and draw its drivers.

        Parameters
        ----------
        evaluation : StabilityCV
            Fitted, with any classifier or regressor as its estimator.
        max_features : int, default=20
            As in :meth:`plot`.
        ax : matplotlib Axes, default=None
            As in :meth:`plot`.
        **options : dict
            Passed to :func:`importance_stability`.

        Returns
        -------
        display : ImportanceStabilityDisplay
            The result and the picture.
        """
        pyplot()
        check_count(max_features, "max_features", 1)
        result = importance_stability(evaluation, **options)
        return cls(result).plot(ax, max_features=max_features)

    def plot(
        self, ax: Any = None, *, max_features: int = 20
    ) -> ImportanceStabilityDisplay:
        """Draw one row for each feature: a bar for its mean, and a dot per refit.

        On the right stands the share of refits that have the feature in the top k.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, a new figure.
        max_features : int, default=20
            Show only this many of the most important features.

        Returns
        -------
        self : object
            The display.
        """
        result = self.result
        if not isinstance(result, ImportanceStability):
            expected = "the result of importance_stability"
            raise ParameterError.of("result", expected, type(result).__name__)
        limit = check_count(max_features, "max_features", 1)
        table = {key: values[:limit] for key, values in result.features.items()}
        count, total = len(table["feature"]), len(result.features["feature"])
        ax = axes(ax, (7, 1.6 + 0.3 * count))
        rows, marks = np.arange(count), {}
        kinds = [("mean; favours columns with many values", rows >= 0, "#d5d7db")]
        if "holds" in table:
            holds = table["holds"]
            kinds = [("holds", holds, "#72b4e0"), ("does not hold", ~holds, "#d5d7db")]
        for label, chosen, colour in kinds:
            if chosen.any():
                means = table["importance"][chosen]
                marks[label] = ax.barh(rows[chosen], means, color=colour)
        refits = result.importances[:, :limit]
        heights = rows + np.linspace(-0.25, 0.25, len(refits))[:, np.newaxis]
        marks["one refit"] = ax.scatter(
            refits, heights, 7, BLUE, linewidths=0, zorder=3
        )
        ax.axvline(0, color=GREY, linewidth=0.8)
        label_rows(ax, table["feature"].tolist())
        note_rows(ax, list(map(percent, table["top_share"])), f"In top {result.top_k}")
        shown = f" (top {limit} of {total:,})" if limit < total else ""
        label = wrap(f"{result.unit[0].upper()}{result.unit[1:]}{shown}", 26, 3)
        ax.set_xlabel(label, **LITERAL)
        legend(ax, list(marks.values()), list(marks), 3 if "holds" in table else 1)
        self.ax_, self.figure_ = ax, ax.figure
        return self
