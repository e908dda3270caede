"""Which measures a model and its data allow, and what to say about the others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sklearn_treestab.metrics._measures import MEASURES, Measure
from sklearn_treestab.metrics._options import Options
from sklearn_treestab.tree._views import Traits


def obstacle(measure: Measure, traits: Traits, has_y: bool) -> str | None:
    """Say why a measure does not apply, or return None if it does."""
    needs = set(measure.needs)
    if needs & {"regions", "trees"}:
        if traits.kind == "other":
            return f"{traits.name} has no trees that can be read"
        if traits.kind == "ensemble":
            return (
                f"{traits.name} is an ensemble, not one tree (to compare its members "
                "with each other, pass it to pairwise_stability on its own)"
            )
    if "trees" in needs and traits.kind != "tree":
        return f"{traits.name} has no tree"
    if measure.classification_only and traits.task != "classification":
        return f"it is for classification, and {traits.name} is not a classifier"
    if "predictions" in needs and traits.task is None:
        return f"{traits.name} predicts neither labels nor numbers"
    if "probabilities" in needs and not traits.has_probabilities:
        return f"{traits.name} has no predict_proba"
    if traits.multi_output and needs != {"regions"}:
        return "it is for one output, and the target has several"
    if "y" in needs and not has_y:
        return "it needs y, the true labels of the evaluation rows, so pass those"
    return None


def applicable(traits: Traits, has_y: bool) -> list[Measure]:
    """List the measures that apply."""
    return [m for m in MEASURES.values() if obstacle(m, traits, has_y) is None]


def check_applies(measures: Iterable[Measure], traits: Traits, has_y: bool) -> None:
    """Refuse the first measure that does not apply, and name those that do."""
    for measure in measures:
        if cause := obstacle(measure, traits, has_y):
            names = ", ".join(other.name for other in applicable(traits, has_y))
            raise ValueError(
                f"The measure {measure.name!r} does not apply: {cause}. "
                + (f"These apply: {names}." if names else "Use a decision tree.")
            )


def check_options(options: Any, measures: Sequence[Measure]) -> dict[str, Any]:
    """Refuse options that none of the measures would read, and bad values."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise TypeError("measure_params must be a dict, such as {'max_depth': 3}.")
    known = sorted({option for measure in measures for option in measure.options})
    if unknown := [option for option in options if option not in known]:
        names = ", ".join(measure.name for measure in measures)
        raise ValueError(
            f"{unknown[0]!r} is not an option of {names}. "
            + (f"The options are: {', '.join(known)}." if known else "Leave it out.")
        )
    Options(**options)
    return dict(options)


def needs_of(measures: Iterable[Measure]) -> frozenset[str]:
    """Return all that any of the measures needs."""
    return frozenset(need for measure in measures for need in measure.needs)
