"""The one table of named measures, and which of them apply to a model.

A new measure is a function and a row here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sklearn_treestab.metrics import _ensembles as ensembles
from sklearn_treestab.metrics import _predictions as predictions
from sklearn_treestab.metrics import _regions as regions
from sklearn_treestab.metrics._outputs import ModelSet
from sklearn_treestab.metrics._structure import _tree_set as sets
from sklearn_treestab.metrics._structure._edit_distance import (
    edit_distance,
    relative_edit_distance,
)
from sklearn_treestab.metrics._structure._options import Options
from sklearn_treestab.metrics._structure._path_distance import path_distance
from sklearn_treestab.metrics._structure._split_similarity import split_similarity
from sklearn_treestab.tree._read._model import Traits
from sklearn_treestab.utils import Array


@dataclass(frozen=True)
class Measure:
    """All that the package knows about a measure."""

    name: str
    #: From a model set and an (n_pairs, 2) array of its models to one value per pair.
    #: For a measure of a set: from a model set and an array of its models to one value.
    compute: Callable[[ModelSet, Array], Any]
    #: Out of "regions", "predictions", "probabilities", "trees", "y", "reference"
    #: "held_out", "leaves" (of every tree of a model) and "scores" (probabilities,
    #: or a regressor's predictions).
    needs: tuple[str, ...]
    greater_is_better: bool
    #: One line for a reader of a report.
    meaning: str
    of_set: bool = False
    #: Whether a measure of trees also takes whole ensembles.
    of_ensembles: bool = False
    classification_only: bool = False
    #: Whether values stay within a fixed range, whatever the size of the trees.
    bounded: bool = True
    #: The options that it reads from ``ModelSet.options``.
    options: tuple[str, ...] = ()

    @property
    def reads_labels(self) -> bool:
        """Whether it sees nothing of a classifier but its labels."""
        return "predictions" in self.needs and "regions" not in self.needs

    @property
    def needs_unseen(self) -> bool:
        """Whether it reads predictions or proximities, which training rows distort."""
        return set(self.needs) <= {"predictions", "probabilities", "scores", "leaves"}


_EDIT_OPTIONS = (
    "feature_ranges",
    "target_range",
    "cost",
    "ignore_empty",
    "max_depth",
    "max_work",
)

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
        regions.region_stability_of_pairs,
        needs=("regions",),
        greater_is_better=True,
        meaning="share of rows in leaves that both trees have exactly",
    ),
    Measure(
        "region_agreement",
        regions.region_agreement_of_pairs,
        needs=("regions", "y"),
        greater_is_better=True,
        meaning="share of rows whose two leaves have the same majority class",
        classification_only=True,
    ),
    Measure(
        "adjusted_proximity",
        ensembles.adjusted_proximity,
        needs=("leaves", "scores"),
        greater_is_better=True,
        meaning="1: the same rows share leaves and scores; 0: unrelated models",
    ),
    Measure(
        "proximity_agreement",
        ensembles.proximity_agreement,
        needs=("leaves",),
        greater_is_better=True,
        meaning="1: the same rows share leaves; forests score well on noise too",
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
    Measure(
        "rank_agreement",
        predictions.rank_agreement,
        needs=("scores",),
        greater_is_better=True,
        meaning="1: the rows rank alike by probability or value; 0: unrelated ranks",
    ),
    Measure(
        "prediction_stability",
        predictions.prediction_stability,
        needs=("predictions",),
        greater_is_better=True,
        meaning="share of the models that give a row its commonest label",
        of_set=True,
        classification_only=True,
    ),
    Measure(
        "generalization_bound",
        predictions.generalization_bound,
        needs=("predictions", "y", "held_out"),
        greater_is_better=False,
        meaning="bound on the error of the models' vote; above 1 it says nothing",
        of_set=True,
        classification_only=True,
        bounded=False,
    ),
    Measure(
        "edit_distance",
        edit_distance,
        needs=("trees",),
        greater_is_better=False,
        meaning="0: the same splits and leaves; about 1 for each node that differs",
        bounded=False,
        options=_EDIT_OPTIONS,
    ),
    Measure(
        "relative_edit_distance",
        relative_edit_distance,
        needs=("trees", "reference"),
        greater_is_better=False,
        meaning="edit distance per node of the reference tree; it can exceed 1",
        bounded=False,
        options=_EDIT_OPTIONS,
    ),
    Measure(
        "split_similarity",
        split_similarity,
        needs=("trees",),
        greater_is_better=True,
        meaning="1: the same split at every position; 0: never the same feature",
        options=("feature_ranges", "max_depth"),
    ),
    Measure(
        "path_distance",
        path_distance,
        needs=("trees",),
        greater_is_better=False,
        meaning="0: the same rules, in whatever order the trees apply them",
        bounded=False,
        options=tuple(option for option in _EDIT_OPTIONS if option != "cost"),
    ),
    Measure(
        "feature_stability",
        ensembles.feature_stability,
        of_ensembles=True,
        needs=("trees",),
        greater_is_better=True,
        meaning="1: all trees use the same features; 0: no more alike than chance",
        of_set=True,
        options=("max_depth",),
    ),
    Measure(
        "size_variation",
        sets.size_variation,
        needs=("trees",),
        greater_is_better=False,
        meaning="standard deviation of the trees' node counts, over their mean",
        of_set=True,
        bounded=False,
        options=("ignore_empty", "max_depth"),
    ),
    Measure(
        "depth_variation",
        sets.depth_variation,
        needs=("trees",),
        greater_is_better=False,
        meaning="standard deviation of the trees' depths, over their mean",
        of_set=True,
        bounded=False,
        options=("ignore_empty", "max_depth"),
    ),
)

MEASURES = {measure.name: measure for measure in _ROWS}
_DEFAULTS = ("adjusted_region", "region_compatibility", "region_stability", "agreement")
#: Plain agreement is high for any model of a rare class, so it needs company.
_DEFAULTS_WITHOUT_REGIONS = (
    "adjusted_proximity",
    "proximity_agreement",
    "agreement",
    "adjusted_agreement",
)
#: Where one measure is wanted, it is the first of these that applies.
HEADLINES = (
    "adjusted_region",
    "adjusted_proximity",
    "adjusted_agreement",
    "agreement",
    "proximity_agreement",
)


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


def obstacle(measure: Measure, traits: Traits, has_y: bool) -> str | None:
    """Say why a measure does not apply, or return None if it does."""
    needs = set(measure.needs)
    if "scores" in needs:
        needs.add("probabilities" if traits.task == "classification" else "predictions")
    if needs & {"regions", "trees", "leaves"}:
        if traits.kind == "other":
            return f"{traits.name} has no trees that can be read"
        if traits.kind == "ensemble" and not (
            "leaves" in needs or measure.of_ensembles
        ):
            return (
                f"{traits.name} is an ensemble, not one tree (to compare its members "
                "with each other, pass it to pairwise_stability on its own)"
            )
        if not traits.has_leaves:
            return f"the members of {traits.name} have no trees that can be read"
    if "trees" in needs and traits.kind == "clusterer":
        return f"{traits.name} has no tree"
    if measure.classification_only and traits.task != "classification":
        return f"it is for classification, and {traits.name} is not a classifier"
    if "predictions" in needs and traits.task is None:
        return f"{traits.name} predicts neither labels nor numbers"
    if "probabilities" in needs and not traits.has_probabilities:
        return f"{traits.name} has no predict_proba"
    if traits.multi_output and not needs <= {"regions", "leaves"}:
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


def default_measure(models: Sequence[Traits], skip: str = "") -> Measure:
    """Return the first of ``HEADLINES``, but ``skip``, that applies to every model."""
    for measure in (MEASURES[name] for name in HEADLINES if name != skip):
        if not any(obstacle(measure, traits, has_y=False) for traits in models):
            return measure
    names = " and ".join(dict.fromkeys(traits.name for traits in models))
    raise ValueError(
        f"No default measure applies to {names}. Pass trees, or models that all "
        "predict one target."
    )


def choose_measures(
    measures: Any,
    traits: Traits,
    *,
    has_y: bool,
    pairs_only: bool,
    holds_out_twice: Callable[[], bool],
) -> list[Measure]:
    """Resolve the names that a user gave as ``measures``, the default or "all"."""

    def run_obstacle(measure: Measure) -> str | None:
        if measure.of_set and pairs_only:
            return "it describes a whole set of models, not a split. Use StabilityCV"
        if "held_out" in measure.needs and not holds_out_twice():
            return (
                "cv holds each row out only once, so no row has a vote. Use a "
                "repeated splitter, ShuffleSplit or Bootstrap"
            )
        return None

    if measures is None or (isinstance(measures, str) and measures == "all"):
        usable = applicable(traits, has_y)
        if measures is None:
            has_regions = MEASURES[_DEFAULTS[0]] in usable
            wanted = _DEFAULTS if has_regions else _DEFAULTS_WITHOUT_REGIONS
            usable = [measure for measure in usable if measure.name in wanted]
        if chosen := [measure for measure in usable if not run_obstacle(measure)]:
            return chosen
        measures = _DEFAULTS[0]  # whose refusal says why nothing applies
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
