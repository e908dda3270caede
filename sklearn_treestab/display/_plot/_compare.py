"""Pictures of learners: by the amount of training data, and against each other."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from sklearn_treestab.display._plot._canvas import (
    BLUE,
    GREY,
    PALETTE,
    axes,
    columns_of,
    label_rows,
    legend,
    measure_label,
    note_rows,
    pyplot,
)
from sklearn_treestab.metrics._registry import get_measure
from sklearn_treestab.model_selection import compare_stability, stability_curve
from sklearn_treestab.model_selection._summary import model_size

_MARKERS = "osD^vP"


class StabilityCurveDisplay:
    """Stability against the amount of training data, as in Wang's Figure 5.

    Parameters
    ----------
    table : dict of columns
        From :func:`stability_curve`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.display import StabilityCurveDisplay
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> X, y = load_iris(return_X_y=True)
    >>> display = StabilityCurveDisplay.from_estimator(tree, X, y, n_splits=5)
    >>> display.table["train_size"].tolist()
    [0.5, 0.6, 0.7, 0.8, 0.9]
    """

    def __init__(self, table: Any) -> None:
        self.table = table

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any = None, *, ax: Any = None, **options: Any
    ) -> StabilityCurveDisplay:
        """Run :func:`stability_curve`, and draw its table.

        Parameters
        ----------
        estimator : estimator or dict
            One learner, or a dict from names to learners.
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            The rows.
        y : array-like of shape (n_rows,), default=None
            The target.
        ax : matplotlib Axes, default=None
            As in :meth:`plot`.
        **options : dict
            Passed to :func:`stability_curve`.

        Returns
        -------
        display : StabilityCurveDisplay
            The table and the picture.
        """
        pyplot()
        return cls(stability_curve(estimator, X, y, **options)).plot(ax)

    def plot(self, ax: Any = None) -> StabilityCurveDisplay:
        """Draw one line for each learner, within its 95% interval.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, a new figure.

        Returns
        -------
        self : object
            The display.
        """
        wanted = "learner", "measure", "train_size", "mean", "ci_low", "ci_high"
        learners, measures, sizes, mean, low, high = columns_of(
            self.table, "table", "stability_curve", *wanted
        )
        ax, names, marks = axes(ax), list(dict.fromkeys(learners)), []
        for place, name in enumerate(names):
            rows = np.flatnonzero([one == name for one in learners])
            rows = rows[np.argsort(sizes[rows])]
            colour, marker = (
                cycle[place % len(cycle)] for cycle in (PALETTE, _MARKERS)
            )
            ax.fill_between(
                sizes[rows], low[rows], high[rows], color=colour, alpha=0.15, lw=0
            )
            marks += ax.plot(sizes[rows], mean[rows], color=colour, marker=marker)
        legend(ax, marks, names, 2)
        unit = "Share of the data" if sizes.dtype.kind == "f" else "Rows or groups"
        ax.set_xlabel(
            f"{unit} in each training set\n(larger sets also overlap more;\n"
            "bands cover resampling error alone)"
        )
        ax.set_ylabel(measure_label(measures[0]).replace(" (", "\n("))
        self.ax_, self.figure_ = ax, ax.figure
        return self


class ComparisonDisplay:
    """Each learner's stability with its 95% interval, the most stable on top.

    Parameters
    ----------
    comparison : StabilityComparison
        From :func:`compare_stability`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
    >>> from sklearn_treestab.display import ComparisonDisplay
    >>> learners = {
    ...     "greedy": DecisionTreeClassifier(max_depth=2, random_state=0),
    ...     "random": ExtraTreeClassifier(random_state=0),
    ... }
    >>> X, y = load_iris(return_X_y=True)
    >>> ComparisonDisplay.from_estimators(learners, X, y).comparison.best
    'greedy'
    """

    def __init__(self, comparison: Any) -> None:
        self.comparison = comparison

    @classmethod
    def from_estimators(
        cls,
        estimators: Mapping[Any, Any],
        X: Any,
        y: Any = None,
        *,
        ax: Any = None,
        **options: Any,
    ) -> ComparisonDisplay:
        """Run :func:`compare_stability`, and draw its result.

        Parameters
        ----------
        estimators : dict
            From a name to each of two or more learners.
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            The rows.
        y : array-like of shape (n_rows,), default=None
            The target.
        ax : matplotlib Axes, default=None
            As in :meth:`plot`.
        **options : dict
            Passed to :func:`compare_stability`.

        Returns
        -------
        display : ComparisonDisplay
            The comparison and the picture.
        """
        pyplot()
        return cls(compare_stability(estimators, X, y, **options)).plot(ax)

    def plot(self, ax: Any = None) -> ComparisonDisplay:
        """Draw one interval for each learner, with its held-out score beside it.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, a new figure.

        Returns
        -------
        self : object
            The display.
        """
        result, wanted = self.comparison, ("learner", "mean", "ci_low", "ci_high")
        if not hasattr(result, "tied_with_best"):
            raise TypeError(
                f"comparison must be the result of compare_stability; got "
                f"{type(result).__name__}. For learners, use from_estimators."
            )
        measure, table = get_measure(result.measure), result.table
        sign = -1 if measure.greater_is_better else 1
        constant = np.array([name in result.no_evidence for name in table["learner"]])
        order = np.lexsort((sign * table["mean"], constant))
        names, mean, low, high = (table[column][order] for column in wanted)
        constant = constant[order]
        leads = np.array(
            [n == result.best or n in result.tied_with_best for n in names]
        )
        ax, rows = axes(ax, (7, 1.5 + 0.35 * len(names))), np.arange(len(names))
        marks = {}
        for label, chosen, colour, marker in (
            ("most stable, or not significantly less so", leads, BLUE, "o"),
            ("significantly less stable", ~leads & ~constant, GREY, "s"),
            ("never splits, or constant: no evidence", constant, GREY, "x"),
        ):
            if chosen.any():
                ax.hlines(rows[chosen], low[chosen], high[chosen], color=colour, lw=2)
                (marks[label],) = ax.plot(mean[chosen], rows[chosen], marker, c=colour)
        label_rows(ax, names)
        if "score" in table:
            scores = table["score"][order]
            note_rows(ax, [f"{result.score_name} {score:.3f}" for score in scores])
        legend(ax, list(marks.values()), list(marks), 1)
        size = model_size(next(iter(result.evaluations.values()))._run)
        ax.set_xlabel(
            f"{measure_label(measure.name)}\nof {size};\n"
            "bars cover resampling error alone"
        )
        ax.locator_params(axis="x", nbins=5)
        self.ax_, self.figure_ = ax, ax.figure
        return self
