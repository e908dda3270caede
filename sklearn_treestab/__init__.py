"""Measure how stable decision trees are, and select on it, in scikit-learn."""

from sklearn_treestab.metrics import (
    adjusted_region_score,
    pairwise_stability,
    region_compatibility,
)
from sklearn_treestab.tree import Tree, as_tree

__version__ = "0.1.0"

__all__ = [
    "Tree",
    "adjusted_region_score",
    "as_tree",
    "pairwise_stability",
    "region_compatibility",
]
