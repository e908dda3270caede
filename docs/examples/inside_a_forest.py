"""Measure a forest's diversity, and find the tree that best stands for it."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier

from sklearn_treestab import StabilityCV, pairwise_stability
from sklearn_treestab.inspection import cluster_trees, representative_tree
from sklearn_treestab.tree import as_trees

X, y = load_wine(return_X_y=True, as_frame=True)
forest = RandomForestClassifier(30, max_depth=2, random_state=0).fit(X, y)

between_members = pairwise_stability(forest, X)[np.triu_indices(30, k=1)]
print(f"adjusted_region between members: {between_members.mean():.2f}")
print(f"Families of trees: {cluster_trees(forest, X).n_clusters}")
print("The most typical tree:")
print(as_trees(forest)[representative_tree(forest, X).index], end="\n\n")

# Whole forests are compared by their predictions.
measures = ["adjusted_agreement", "probability_distance"]
print(StabilityCV(forest, measures=measures, n_repeats=5).fit(X, y).summary())
