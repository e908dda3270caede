"""Measure, select on and cure the instability of decision trees, in scikit-learn."""

from sklearn_treestab._pickles import restore_old_paths
from sklearn_treestab.display import stability_report
from sklearn_treestab.inspection import tree_diff
from sklearn_treestab.learners import (
    AnchoredClassifier,
    AnchoredRegressor,
    AnchoredTreeClassifier,
    AnchoredTreeRegressor,
)
from sklearn_treestab.metrics import (
    adjusted_region_score,
    pairwise_stability,
    region_compatibility,
    tree_edit_distance,
)
from sklearn_treestab.model_selection import (
    MostStableWithin,
    ReplicatedEstimator,
    StabilityCV,
    compare_stability,
    cross_validate_stability,
    make_stability_scorer,
    make_stability_search,
)
from sklearn_treestab.preprocessing import RegionEncoder, RegionPartitioner
from sklearn_treestab.tree import Tree, as_tree

__version__ = "0.3.0"

__all__ = [
    "AnchoredClassifier",
    "AnchoredRegressor",
    "AnchoredTreeClassifier",
    "AnchoredTreeRegressor",
    "MostStableWithin",
    "RegionEncoder",
    "RegionPartitioner",
    "ReplicatedEstimator",
    "StabilityCV",
    "Tree",
    "adjusted_region_score",
    "as_tree",
    "compare_stability",
    "cross_validate_stability",
    "make_stability_scorer",
    "make_stability_search",
    "pairwise_stability",
    "region_compatibility",
    "stability_report",
    "tree_diff",
    "tree_edit_distance",
]

restore_old_paths()
