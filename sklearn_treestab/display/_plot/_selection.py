"""The picture of a search's candidates, by performance and stability."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from sklearn_treestab.display._plot._canvas import (
    BLUE,
    GREY,
    LITERAL,
    ORANGE,
    axes,
    legend,
    wrap,
)
from sklearn_treestab.model_selection import MostStableWithin, pareto_front
from sklearn_treestab.model_selection._selection import (
    candidate_scores,
    settings_of,
    split_scores,
    standard_errors,
)
from sklearn_treestab.tree._read._wrappers import require_fitted
from sklearn_treestab.utils._validation import ParameterError


class TradeoffDisplay:
    """Performance against stability, with the Pareto front and the chosen candidate.

    Error bars are one standard error over the search's splits.

    Parameters
    ----------
    cv_results : dict or dataframe
        A search's ``cv_results_``. Candidates with a NaN score are left out, as are
        those that never split or predict a constant.
    performance, stability : str, default="accuracy" and "stability"
        The keys of the two scores in the search's ``scoring``.
    chosen : int, default=None
        The position of the chosen candidate, such as ``best_index_``.
    rule : MostStableWithin, default=None
        Shade the band of performance that this rule allows, and mark the candidates
        that are within noise of its pick.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.

    Examples
    --------
    >>> from sklearn_treestab.display import TradeoffDisplay
    >>> results = {
    ...     "mean_test_accuracy": [0.95, 0.94, 0.80],
    ...     "mean_test_stability": [0.40, 0.70, 0.60],
    ... }
    >>> TradeoffDisplay(results, chosen=1).plot().ax_.get_ylabel()
    'accuracy'
    """

    rule: MostStableWithin | None = None  # for displays that were stored without one

    def __init__(
        self,
        cv_results: Mapping[str, Any],
        performance: str = "accuracy",
        stability: str = "stability",
        *,
        chosen: int | None = None,
        rule: MostStableWithin | None = None,
    ) -> None:
        self.cv_results, self.chosen, self.rule = cv_results, chosen, rule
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
        refit = getattr(search, "refit", None)
        rule = refit if isinstance(refit, MostStableWithin) else MostStableWithin()
        names = performance or rule.performance, stability or rule.stability
        applies = rule is refit and names == (rule.performance, rule.stability)
        return cls(
            search.cv_results_,
            *names,
            chosen=getattr(search, "best_index_", None),
            rule=rule if applies else None,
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
        y, x, shown = candidate_scores(results, self.performance, self.stability)
        self._check_rule()
        if chosen is not None and not (
            isinstance(chosen, Integral) and 0 <= chosen < len(x)
        ):
            raise ValueError(
                f"chosen must be a position from 0 to {len(x) - 1}; got {chosen!r}."
            )
        ax = axes(ax)
        dx, dy = (
            standard_errors(split_scores(results, name))
            for name in (self.stability, self.performance)
        )
        has_errors = bool(np.isfinite([dx[shown], dy[shown]]).all())
        if has_errors:
            bars = {"color": GREY, "linewidth": 0.8, "alpha": 0.6}
            ax.hlines(y[shown], (x - dx)[shown], (x + dx)[shown], **bars)
            ax.vlines(x[shown], (y - dy)[shown], (y + dy)[shown], **bars)
        marks = ax.plot(x[shown], y[shown], "o", color=GREY, markersize=4)
        marks += ax.plot(x[front], y[front], "s-", color=BLUE, markersize=5)
        labels = ["candidates" + ", ± one standard error" * has_errors, "Pareto front"]
        if self.rule is not None:
            low, high = self.rule._band(results)
            marks.append(ax.axhspan(low, high, color=BLUE, alpha=0.1, linewidth=0))
            labels.append("performs well enough")
            if has_errors and len(close := self.rule.within_noise(results)):
                ring = {"s": 110, "facecolors": "none", "edgecolors": ORANGE}
                marks.append(ax.scatter(x[close], y[close], linestyle=":", **ring))
                labels.append("within noise of the chosen")
        if chosen is not None:
            ring = {"markersize": 14, "markeredgewidth": 2, "fillstyle": "none"}
            marks += ax.plot(x[chosen], y[chosen], "o", color=ORANGE, **ring)
            settings = settings_of(results, chosen)
            labels.append(f"chosen: {settings}" if settings else "chosen")
        legend(ax, marks, labels, 1)
        across, up = wrap(self.stability, 24), wrap(self.performance, 18)
        ax.set_xlabel(f"{across} (higher is more stable)", **LITERAL)
        ax.set_ylabel(up, **LITERAL)
        ax.margins(0.07)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _check_rule(self) -> None:
        names, rule = (self.performance, self.stability), self.rule
        if rule is not None and not (
            isinstance(rule, MostStableWithin)
            and (rule.performance, rule.stability) == names
        ):
            expected = f"None, or a MostStableWithin of the scores drawn, {names}"
            raise ParameterError.of("rule", expected, rule)
