"""The picture of a search's candidates, by performance and stability."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from sklearn_treestab.display._plot._canvas import (
    BLUE,
    GREY,
    ORANGE,
    axes,
    legend,
    literal,
    wrap,
)
from sklearn_treestab.model_selection import MostStableWithin, pareto_front
from sklearn_treestab.tree._unwrap import require_fitted


class TradeoffDisplay:
    """Performance against stability, with the Pareto front and the chosen candidate.

    Parameters
    ----------
    cv_results : dict or dataframe
        A search's ``cv_results_``. Candidates with a NaN score are left out.
    performance, stability : str, default="accuracy" and "stability"
        The keys of the two scores in the search's ``scoring``.
    chosen : int, default=None
        The position of the chosen candidate, such as ``best_index_``.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.

    Examples
    --------
    >>> from sklearn_treestab.display import TradeoffDisplay
    >>> results = {
    ...     "mean_split_accuracy": [0.95, 0.94, 0.80],
    ...     "mean_split_stability": [0.40, 0.70, 0.60],
    ... }
    >>> TradeoffDisplay(results, chosen=1).plot().ax_.get_ylabel()
    'accuracy'
    """

    def __init__(
        self,
        cv_results: Mapping[str, Any],
        performance: str = "accuracy",
        stability: str = "stability",
        *,
        chosen: int | None = None,
    ) -> None:
        self.cv_results, self.chosen = cv_results, chosen
        self.performance, self.stability = performance, stability

    @classmethod
    def from_estimator(
        cls,
        search: Any,
        performance: str | None = None,
        stability: str | None = None,
        *,
        ax: Any = None,
    ) -> TradeoffDisplay:
        """Draw the candidates of a fitted search.

        Parameters
        ----------
        search : estimator
            A fitted search with a dict of scorers, such as ``GridSearchCV``.
        performance, stability : str, default=None
            The keys of the two scores. By default, those of the search's
            :class:`MostStableWithin`, or else "accuracy" and "stability".
        ax : matplotlib Axes, default=None
            As in :meth:`plot`.

        Returns
        -------
        display : TradeoffDisplay
            The scores and the picture.
        """
        if not hasattr(search, "cv_results_"):
            if hasattr(search, "fit"):
                require_fitted(search, "search")
            raise TypeError(
                f"search must be a fitted search; got {type(search).__name__}. "
                "For cv_results_ alone, use TradeoffDisplay(cv_results).plot()."
            )
        rule: Any = getattr(search, "refit", None)
        rule = rule if isinstance(rule, MostStableWithin) else MostStableWithin()
        return cls(
            search.cv_results_,
            performance or rule.performance,
            stability or rule.stability,
            chosen=getattr(search, "best_index_", None),
        ).plot(ax)

    def plot(self, ax: Any = None) -> TradeoffDisplay:
        """Draw one point for each candidate.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, a new figure.

        Returns
        -------
        self : object
            The display.
        """
        results, chosen = self.cv_results, self.chosen
        front = pareto_front(results, self.performance, self.stability)
        x, y = (
            np.asarray(results[f"mean_split_{name}"], dtype=np.float64)
            for name in (self.stability, self.performance)
        )
        if chosen is not None and not (
            isinstance(chosen, Integral) and 0 <= chosen < len(x)
        ):
            raise ValueError(
                f"chosen must be a position from 0 to {len(x) - 1}; got {chosen!r}."
            )
        ax = axes(ax)
        marks = ax.plot(x, y, "o", color=GREY, markersize=4)
        marks += ax.plot(x[front], y[front], "s-", color=BLUE, markersize=5)
        labels = ["candidates", "Pareto front"]
        if chosen is not None:
            ring = {"markersize": 14, "markeredgewidth": 2, "fillstyle": "none"}
            marks += ax.plot(x[chosen], y[chosen], "o", color=ORANGE, **ring)
            params = list(results["params"])[chosen] if "params" in results else {}
            settings = ", ".join(f"{k.split('__')[-1]}={v}" for k, v in params.items())
            labels.append(f"chosen: {settings}" if settings else "chosen")
        legend(ax, marks, labels, 1)
        across, up = wrap(self.stability, 24), wrap(self.performance, 18)
        ax.set_xlabel(f"{across} (higher is more stable)", **literal([across]))
        ax.set_ylabel(up, **literal([up]))
        ax.margins(0.07)
        self.ax_, self.figure_ = ax, ax.figure
        return self
