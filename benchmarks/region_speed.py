"""All pairs of 10 trees on 200,000 rows, beside a loop over contingency_matrix."""

import itertools
import tracemalloc
from functools import partial

import numpy as np
from sklearn.datasets import make_classification
from sklearn.metrics.cluster import contingency_matrix
from sklearn.tree import DecisionTreeClassifier

from benchmarks.timing import best_times, verdict
from sklearn_treestab.metrics import pairwise_regions


def peer(regions):
    """Region compatibility from scikit-learn's sparse contingency tables."""
    n_rows, n_trees = regions.shape
    matrix = np.zeros((n_trees, n_trees))
    for i, j in itertools.combinations(range(n_trees), 2):
        table = contingency_matrix(regions[:, i], regions[:, j], sparse=True).tocoo()
        a, b = (np.ravel(table.sum(axis=axis)) / n_rows for axis in (1, 0))
        mass_a, mass_b, shared = a[table.row], b[table.col], table.data / n_rows
        cross = (mass_a * mass_b * shared / (mass_a + mass_b - shared)).sum()
        matrix[i, j] = matrix[j, i] = np.sqrt(a @ a + b @ b - 2 * cross)
    return matrix


def grow(n_leaves):
    X, y = make_classification(200_000, 10, n_informative=6, flip_y=0.2, random_state=0)
    rng = np.random.default_rng(0)
    columns = []
    for _ in range(10):
        rows = rng.choice(len(y), 50_000, replace=False)
        tree = DecisionTreeClassifier(max_leaf_nodes=n_leaves, random_state=0)
        columns.append(tree.fit(X[rows], y[rows]).apply(X))
        assert tree.get_n_leaves() == n_leaves
    return np.column_stack(columns)


def main():
    for n_leaves in (32, 4000):
        regions = grow(n_leaves)
        ours = partial(pairwise_regions, regions, measure="region_compatibility")
        np.testing.assert_allclose(ours(), peer(regions), atol=1e-12)
        adjusted = partial(pairwise_regions, regions, measure="adjusted_region")
        times = best_times(
            {"peer": partial(peer, regions), "ours": ours, "adjusted": adjusted}
        )
        tracemalloc.start()
        adjusted()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        speedup, cost = times["peer"] / times["ours"], times["adjusted"] / times["ours"]
        print(
            f"{n_leaves} leaves\n"
            f"  contingency_matrix loop {times['peer'] * 1e3:7.1f} ms\n"
            f"  region_compatibility    {times['ours'] * 1e3:7.1f} ms, "
            f"{speedup:.1f} times faster (target 5: {verdict(speedup >= 5)})\n"
            f"  adjusted_region         {times['adjusted'] * 1e3:7.1f} ms, "
            f"{cost:.2f} times as long (limit 3: {verdict(cost <= 3)})\n"
            f"  peak memory {peak:.1f} MB; one dense table would take "
            f"{n_leaves**2 * 8 / 1e6:.2f} MB"
        )


if __name__ == "__main__":
    main()
