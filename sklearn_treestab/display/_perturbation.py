"""The picture of Wang's yardstick, with the observed values on it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from sklearn_treestab.display._boxes import percent
from sklearn_treestab.display._canvas import (
    BLUE,
    ORANGE,
    axes,
    legend,
    measure_label,
    pyplot,
)
from sklearn_treestab.inspection._resamples import Resamples

_STYLES = (("v", ":"), ("o", "--"), ("^", "-."))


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
