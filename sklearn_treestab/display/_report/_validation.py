"""One HTML page on how an approved version does on later rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_treestab.display._report._page import Report, check_title, render
from sklearn_treestab.display._report._record import describe_version, provenance
from sklearn_treestab.display._series import foremost, series_of
from sklearn_treestab.inspection._monitor._baseline import read_reference, read_sample
from sklearn_treestab.inspection._monitor._tally import period_text
from sklearn_treestab.inspection._monitor._validation import Validation
from sklearn_treestab.tree._export._rate_text import write_rates
from sklearn_treestab.utils import Array

_MAX_PICTURES = 40


class ValidationReport(Report):
    """The page that :func:`validation_report` makes. A notebook shows it as it is.

    The constructor is not public.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.display import validation_report
    >>> tree = DecisionTreeClassifier().fit([[0], [2]], ["no", "yes"])
    >>> validation_report(tree, [[1], [3], [4]], title="2025")
    <ValidationReport '2025': use save(path) to write it>
    """


def validation_report(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    periods: Any = None,
    reference: Any = None,
    complete_until: Any = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    title: str = "Validation report",
) -> ValidationReport:
    """Make one self-contained page on how a given version does on later rows.

    It shows the segments with their approved and observed rates, discrimination,
    calibration, and whether the segments keep their order. It refits nothing, and needs
    neither matplotlib nor a network.

    Parameters
    ----------
    model : estimator or Tree
        The approved version, as in :func:`monitor_segments`.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        Rows from after its training.
    y : array-like of shape (n_rows,), default=None
        Their outcomes. Only periods whose outcomes have all arrived count.
    periods : array-like of shape (n_rows,), default=None
        The period of each row. The page then adds the monitor's alarms and a picture
        of each segment over time, and its verdict is the monitor's.
    reference, complete_until, sample_weight, groups : object, default=None
        As in :func:`monitor_segments`.
    title : str, default="Validation report"
        The heading of the page.

    Returns
    -------
    report : ValidationReport
        Use ``save(path)``, or show it in a notebook.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.display import validation_report
    >>> X, y = make_classification(800, random_state=0)
    >>> tree = DecisionTreeClassifier(max_depth=2).fit(X[:400], y[:400])
    >>> "Nothing speaks" in validation_report(tree, X[400:], y[400:]).to_html()
    True
    """
    title, live = check_title(title), read_sample(X, y, sample_weight, groups)
    found = Validation(model, live, periods, read_reference(reference), complete_until)
    monitor, segments = found.monitor, dict(found.segments)
    segments["approved"] = write_rates(found.approved)
    if found.observed is not None:
        segments["observed"] = write_rates(found.observed)
        segments["is_moved"] = found.is_moved[:-1]
        segments["rises"] = found.observed["rate"] > found.approved["rate"]
        if found.most_moved:
            segments["most_moved"] = found.most_moved[:-1]
    # A page lists only so many, and those that need a look come first.
    order = np.arange(len(segments["leaf"]))
    if len(order) > 12 and "is_moved" in segments:
        order = np.argsort(~segments["is_moved"], kind="stable")
    shown = {None, *foremost(monitor, _MAX_PICTURES)}
    body = render(
        "validation.html",
        title=title,
        found=found,
        monitor=monitor,
        periods=[period_text(one) for one in monitor.overall["period"]],
        period_text=period_text,
        segments={key: np.asarray(one)[order] for key, one in segments.items()},
        pictures={
            kind: {
                one.leaf: one for one in series_of(monitor, kind) if one.leaf in shown
            }
            for kind in ("rate", "share")
        },
        path=_path,
        live=live,
        record=describe_version(model, "Model", found.baseline.bands is None)
        + provenance(model),
    )
    return ValidationReport(title, body)


def _path(x: Any, y: Any, across: Any, up: Any, *, joined: bool = False) -> str:
    """Write an SVG path in a box of 100 by 100, whose ranges are ``across`` and ``up``.

    ``x`` and ``y`` each hold the starts and the ends of some strokes, or one value for
    both. A ``joined`` path is one line through the starts.
    """

    def scaled(values: Any, low: float, high: float) -> Array:
        return np.clip(100 * (np.asarray(values, float) - low) / (high - low), 0, 100)

    x, y = np.broadcast_arrays(scaled(x, *across), 100 - scaled(y, *up), [[0], [0]])[:2]
    strokes = np.array([x[0], y[0], x[1], y[1]]).T
    strokes = strokes[~np.isnan(strokes).any(axis=1)]
    if joined:
        return "M" * bool(len(strokes)) + " ".join(
            f"{a:.1f} {b:.1f}" for a, b, *_ in strokes
        )
    return "".join("M{:.1f} {:.1f} {:.1f} {:.1f}".format(*one) for one in strokes)
