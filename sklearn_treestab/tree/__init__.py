"""One library-neutral tree, and the readers that get it out of fitted models."""

from sklearn_treestab.tree._read._convert import as_tree, as_trees, leaf_ids
from sklearn_treestab.tree._tree import Tree

__all__ = ["Tree", "as_tree", "as_trees", "leaf_ids"]
