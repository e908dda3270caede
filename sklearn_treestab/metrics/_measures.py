"""The one table of named measures. A new measure is a function and a row here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sklearn_treestab._data import Array
from sklearn_treestab.metrics import _prediction_measures as predictions
from sklearn_treestab.metrics import _region_measures as regions
from sklearn_treestab.metrics._sample import Sample


@dataclass(frozen=True)
class Measure:
    """All that the package knows about a measure."""

    name: str
    #: From a sample and an (n_pairs, 2) array of its models to one value per pair.
    #: For a measure of a set: from a sample and an array of its models to one value.
    compute: Callable[[Sample, Array], Any]
    #: Out of "regions", "predictions", "probabilities", "trees", "y", "reference"
    #: and "held_out".
    needs: tuple[str, ...]
    greater_is_better: bool
    #: One line for a reader of a report.
    meaning: str
    of_set: bool = False
    classification_only: bool = False
    #: Whether values stay within a fixed range, whatever the size of the trees.
    bounded: bool = True
    #: The options that it reads from ``Sample.options``.
    options: tuple[str, ...] = ()


_ROWS = (
    Measure(
        "adjusted_region",
        regions.adjusted_region,
        needs=("regions",),
        greater_is_better=True,
        meaning="1: the same groups of rows; 0: no more alike than chance",
    ),
    Measure(
        "region_compatibility",
        regions.jaccard_compatibility,
        needs=("regions",),
        greater_is_better=False,
        meaning="0: the same groups of rows; it also falls as leaves multiply",
    ),
    Measure(
        "region_compatibility_identity",
        regions.identity_compatibility,
        needs=("regions",),
        greater_is_better=False,
        meaning="0: the same groups of rows; near matches earn nothing",
    ),
    Measure(
        "labeled_region_compatibility",
        regions.labeled_compatibility,
        needs=("regions", "predictions"),
        greater_is_better=False,
        meaning="0: the same groups of rows, with the same labels",
        classification_only=True,
    ),
    Measure(
        "region_stability",
        regions.region_stability,
        needs=("regions",),
        greater_is_better=True,
        meaning="share of rows in leaves that both trees have exactly",
    ),
    Measure(
        "region_agreement",
        regions.region_agreement,
        needs=("regions", "y"),
        greater_is_better=True,
        meaning="share of rows whose two leaves have the same majority class",
        classification_only=True,
    ),
    Measure(
        "agreement",
        predictions.agreement,
        needs=("predictions",),
        greater_is_better=True,
        meaning="1: the same prediction on every row",
    ),
    Measure(
        "adjusted_agreement",
        predictions.adjusted_agreement,
        needs=("predictions",),
        greater_is_better=True,
        meaning="1: the same label on every row; 0: no more often than chance",
        classification_only=True,
    ),
    Measure(
        "probability_distance",
        predictions.probability_distance,
        needs=("probabilities",),
        greater_is_better=False,
        meaning="0: the same class probabilities; 1: no probability in common",
        classification_only=True,
    ),
)

MEASURES = {measure.name: measure for measure in _ROWS}


def get_measure_names() -> list[str]:
    """Return the names that ``measure=`` and ``measures=`` accept.

    Returns
    -------
    names : list of str
        Every measure, of pairs and of whole sets.

    Examples
    --------
    >>> from sklearn_treestab.metrics import get_measure_names
    >>> get_measure_names()[:2]
    ['adjusted_region', 'region_compatibility']
    """
    return list(MEASURES)


def get_measure(name: Any, argument: str = "measure") -> Measure:
    """Look up the measure that the user named in ``argument``."""
    if not isinstance(name, str) or name not in MEASURES:
        raise ValueError(
            f"Unknown measure {name!r} in {argument}. "
            f"Choose from: {', '.join(MEASURES)}."
        )
    return MEASURES[name]
