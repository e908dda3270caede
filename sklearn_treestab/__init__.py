"""Measure how stable decision trees are, and select on it, in scikit-learn."""

from sklearn_treestab.tree import Tree, as_tree

__version__ = "0.1.0"

__all__ = ["Tree", "as_tree"]
