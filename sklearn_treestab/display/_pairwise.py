"""The picture of one measure between all pairs of trees."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_treestab.display._canvas import axes, measure_label, pyplot
from sklearn_treestab.inspection import cluster_trees
from sklearn_treestab.metrics._measures import get_measure

_MAX_TICKS = 30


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
        ax : matplotlib Axes, default=None
            As in :meth:`plot`.

        Returns
        -------
        display : PairwiseDisplay
            The matrix and the picture.
        """
        pyplot()
        found = cluster_trees(
            models, X, y, measure=measure, sample_weight=sample_weight
        )
        return cls(found.matrix, measure=measure, order=found.order).plot(ax)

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
