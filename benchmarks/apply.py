"""The time of ``Tree.apply`` against scikit-learn's ``apply``, on 400,000 rows."""

import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier

from benchmarks.timing import best_times
from sklearn_treestab import as_tree


def main():
    X, y = make_classification(400_000, 20, flip_y=0.1, random_state=0)
    forms = {
        "float64": X,
        "float32": X.astype(np.float32),
        "pandas": pd.DataFrame(X).add_prefix("x"),
    }
    print(f"{'rows':9}{'leaves':>7}{'ours, ms':>10}{'theirs, ms':>12}{'ratio':>7}")
    for depth in (5, 10, None):
        for form, rows in forms.items():
            model = DecisionTreeClassifier(max_depth=depth, random_state=0)
            tree = as_tree(model.fit(rows[:20_000], y[:20_000]))
            assert np.array_equal(tree.apply(rows), model.apply(rows))
            jobs = {"ours": tree.apply, "theirs": model.apply}
            jobs = {name: partial(apply, rows) for name, apply in jobs.items()}
            ours, theirs = best_times(jobs, clock=time.process_time).values()
            print(
                f"{form:9}{tree.n_leaves:7}{1e3 * ours:10.1f}{1e3 * theirs:12.1f}"
                f"{ours / theirs:7.2f}"
            )


if __name__ == "__main__":
    main()
