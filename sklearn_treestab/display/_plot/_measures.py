"""Pictures of one measure: between all pairs of trees, and on Wang's yardstick."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_treestab.display._plot._canvas import (
    BLUE,
    ORANGE,
    axes,
    legend,
    measure_label,
    pyplot,
)
from sklearn_treestab.inspection import cluster_trees
from sklearn_treestab.inspection._resamples import Resamples
from sklearn_treestab.metrics._registry import get_measure
from sklearn_treestab.utils._text import percent
from sklearn_treestab.utils._validation import check_flag

_MAX_TICKS = 30
_STYLES = (("v", ":"), ("o", "--"), ("^", "-."))


class PairwiseDisplay:
    """A heat map of one measure between all pairs of trees. Darker is more alike.

    Parameters
    ----------
    matrix : array-like of shape (n_trees, n_trees)
        From :func:`pairwise_stability`, :func:`cluster_trees` or ``pairwise_``.
        The diagonal and NaN are left blank.
    measure : str, default="adjusted_region"
        The name of its measure.
    order : array-like of int, default=None
        The trees to show, in order. By default, all as they stand.

    Attributes
    ----------
    im_ : matplotlib AxesImage
        The heat map.
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from sklearn_treestab.display import PairwiseDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> forest = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> PairwiseDisplay.from_estimator(forest, X).matrix.shape
    (10, 10)
    """

    def __init__(
        self,
        matrix: ArrayLike,
        *,
        measure: str = "adjusted_region",
        order: ArrayLike | None = None,
    ) -> None:
        self.matrix, self.measure, self.order = matrix, measure, order

    @classmethod
    def from_estimator(
        cls,
        models: Any,
        X: Any = None,
        y: ArrayLike | None = None,
        *,
        measure: str = "adjusted_region",
        sample_weight: ArrayLike | None = None,
        keep_order: bool = False,
        ax: Any = None,
    ) -> PairwiseDisplay:
        """Compare all pairs, and draw them with similar trees next to each other.

        Parameters
        ----------
        models : StabilityCV, ensemble or list of estimators
            As in :func:`cluster_trees`.
        X : {array-like, sparse matrix, dataframe}, default=None
            The rows to compare on. A ``StabilityCV`` brings its own.
        y : array-like of shape (n_rows,), default=None
            The target of ``X``, for the measures that need it.
        measure : str, default="adjusted_region"
            Any measure of pairs.
        sample_weight : array-like of shape (n_rows,), default=None
            The weights of ``X``.
        keep_order : bool, default=False
            Draw the trees in the order given, as for consecutive periods.
        ax : matplotlib Axes, default=None
            As in :meth:`plot`.

        Returns
        -------
        display : PairwiseDisplay
            The matrix and the picture.
        """
        pyplot()
        check_flag(keep_order, "keep_order")
        found = cluster_trees(
            models, X, y, measure=measure, sample_weight=sample_weight
        )
        order = np.sort(found.order) if keep_order else found.order
        return cls(found.matrix, measure=measure, order=order).plot(ax)

    def plot(self, ax: Any = None) -> PairwiseDisplay:
        """Draw the heat map.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, a new figure.

        Returns
        -------
        self : object
            The display.
        """
        measure = get_measure(self.measure)
        matrix = np.array(self.matrix, dtype=np.float64)
        if matrix.ndim != 2 or not 1 < matrix.shape[0] == matrix.shape[1]:
            raise ValueError(
                f"matrix must be square, with two or more trees; got shape "
                f"{matrix.shape}. Pass the result of pairwise_stability."
            )
        np.fill_diagonal(matrix, np.nan)
        order = np.arange(len(matrix)) if self.order is None else np.asarray(self.order)
        if order.dtype.kind not in "iu" or not np.isin(order, range(len(matrix))).all():
            raise ValueError(f"order must hold positions from 0 to {len(matrix) - 1}.")
        ax = axes(ax, (6.4, 5.4))
        # The scale runs to the best value, so that small gaps do not look large.
        best = float(measure.greater_is_better)
        seen = np.append(matrix[np.isfinite(matrix)], [0.0, best])
        self.im_ = ax.imshow(
            matrix[np.ix_(order, order)],
            cmap="viridis_r" if measure.greater_is_better else "viridis",
            vmin=seen.min(),
            vmax=seen.max() or 1.0,
            interpolation="nearest",
        )
        ax.figure.colorbar(self.im_, ax=ax, label=measure_label(measure.name))
        named = order if len(order) <= _MAX_TICKS else order[:0]
        ax.set_xticks(range(len(named)), named, fontsize="x-small", rotation=90)
        ax.set_yticks(range(len(named)), named, fontsize="x-small")
        label = "Tree" if len(named) else f"{len(order):,} trees"
        ax.set(xlabel=label, ylabel=label)
        self.ax_, self.figure_ = ax, ax.figure
        return self


class PerturbationDisplay:
    """Region compatibility against swapped rows, as in Wang's Figures 3 and 4.

    Parameters
    ----------
    curve : PerturbationCurve
        From :func:`perturbation_curve`.
    observed : dict, default=None
        From labels to values of region compatibility, to mark on the curve.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.

    Examples
    --------
    >>> from sklearn_treestab.display import PerturbationDisplay
    >>> from sklearn_treestab.metrics import perturbation_curve
    >>> curve = perturbation_curve([0] * 50 + [1] * 50, n_copies=5)
    >>> PerturbationDisplay(curve, {"ours": 0.3}).plot().ax_.get_xlabel()
    'Swapped pairs per row'
    """

    def __init__(self, curve: Any, observed: Mapping[str, float] | None = None) -> None:
        self.curve, self.observed = curve, observed

    @classmethod
    def from_estimator(cls, evaluation: Any, *, ax: Any = None) -> PerturbationDisplay:
        """Draw a typical tree's curve, with the pairs' least, mean and greatest.

        Parameters
        ----------
        evaluation : StabilityCV
            Fitted, with a region measure.
        ax : matplotlib Axes, default=None
            As in :meth:`plot`.

        Returns
        -------
        display : PerturbationDisplay
            The curve and the picture.
        """
        pyplot()
        Resamples(evaluation)  # refuses anything else
        result = evaluation.perturbation()
        return cls(result.curve, dict(result.region_compatibility)).plot(ax)

    def plot(self, ax: Any = None) -> PerturbationDisplay:
        """Draw the curve, within one standard deviation of its copies.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, a new figure.

        Returns
        -------
        self : object
            The display.
        """
        curve = self.curve
        if not hasattr(curve, "equivalent_ratio") or not hasattr(curve, "ratios"):
            raise TypeError(
                f"curve must be the result of perturbation_curve; got "
                f"{type(curve).__name__}. For a StabilityCV, use from_estimator."
            )
        ax = axes(ax)
        x, mean, std = (np.append(0, v) for v in (curve.ratios, curve.mean, curve.std))
        band = ax.fill_between(x, mean - std, mean + std, color=BLUE, alpha=0.2, lw=0)
        marks = [(band, *ax.plot(x, mean, color=BLUE))]
        labels = ["tree against swapped copies"]
        for place, (name, value) in enumerate((self.observed or {}).items()):
            ratio = curve.equivalent_ratio(value)
            marker, dashes = _STYLES[place % len(_STYLES)]
            style = {"color": ORANGE, "lw": 1, "marker": marker, "ls": dashes}
            marks += ax.plot(
                [0, ratio, ratio], [value, value, 0], markevery=[1], **style
            )
            like = (
                "above the curve" if value > mean.max() else f"{percent(ratio)} swapped"
            )
            labels.append(f"{name} {value:.3f}: {like}")
        legend(ax, marks, labels, 2)
        ax.set(xlim=(0, 0.51), xlabel="Swapped pairs per row")
        ax.set_ylim(bottom=0)
        ax.set_ylabel(measure_label("region_compatibility").replace(" (", "\n("))
        self.ax_, self.figure_ = ax, ax.figure
        return self
