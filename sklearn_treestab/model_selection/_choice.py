"""From the user's ``measures=`` to rows of the table of measures."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sklearn_treestab.metrics._applicability import applicable, check_applies, obstacle
from sklearn_treestab.metrics._measures import Measure, get_measure
from sklearn_treestab.model_selection._design import Design
from sklearn_treestab.tree._views import traits_of

_DEFAULT_REGION_MEASURES = (
    "adjusted_region",
    "region_compatibility",
    "region_stability",
)


def choose_measures(
    measures: Any,
    estimator: Any,
    *,
    multi_output: bool,
    has_y: bool,
    design: Design | None,
    pairs_only: bool,
) -> list[Measure]:
    """Resolve names, the default or "all". ``design`` is None for fresh rows."""
    traits = traits_of(estimator, fitted=False, name="estimator")
    traits = replace(traits, multi_output=multi_output)

    def run_obstacle(measure: Measure) -> str | None:
        if measure.of_set and pairs_only:
            return "it describes a whole set of models, not a split. Use StabilityCV"
        if "held_out" in measure.needs and design and not _holds_out_twice(design):
            return (
                "cv holds each row out only once, so no row has a vote. Use a "
                "repeated splitter, ShuffleSplit or Bootstrap"
            )
        return None

    if isinstance(measures, str) and measures == "all":
        chosen = [m for m in applicable(traits, has_y) if run_obstacle(m) is None]
        if chosen:
            return chosen
        measures = None  # whose refusal says why nothing applies
    if measures is None:
        measures = list(_DEFAULT_REGION_MEASURES)
        if obstacle(get_measure("agreement"), traits, has_y) is None:
            measures.append("agreement")
    one = isinstance(measures, str) or not hasattr(measures, "__iter__")
    named = [
        get_measure(name, "measures") for name in ([measures] if one else measures)
    ]
    if not named:
        raise ValueError("measures is empty. Name a measure, or pass None or 'all'.")
    check_applies(named, traits, has_y)
    for measure in named:
        if cause := run_obstacle(measure):
            raise ValueError(f"The measure {measure.name!r} does not apply: {cause}.")
    return list(dict.fromkeys(named))


def _holds_out_twice(design: Design) -> bool:
    times: Any = sum(~design.trained_on(split) for split in range(len(design.splits)))
    return times.max() >= 2
