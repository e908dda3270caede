"""Pure functions from partitions, predictions and trees to numbers."""

from sklearn_treestab.metrics._pairwise import (
    pairwise_regions,
    pairwise_stability,
    set_stability,
)
from sklearn_treestab.metrics._perturbation import (
    PerturbationCurve,
    perturb_regions,
    perturbation_curve,
)
from sklearn_treestab.metrics._regions import (
    adjusted_region_score,
    expected_region_compatibility,
    labeled_region_compatibility,
    region_agreement,
    region_compatibility,
    region_stability,
)
from sklearn_treestab.metrics._registry import get_measure_names
from sklearn_treestab.metrics._structure._edit_distance import tree_edit_distance

__all__ = [
    "PerturbationCurve",
    "adjusted_region_score",
    "expected_region_compatibility",
    "get_measure_names",
    "labeled_region_compatibility",
    "pairwise_regions",
    "pairwise_stability",
    "perturb_regions",
    "perturbation_curve",
    "region_agreement",
    "region_compatibility",
    "region_stability",
    "set_stability",
    "tree_edit_distance",
]
