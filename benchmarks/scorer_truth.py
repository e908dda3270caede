"""Do the scorers rank trees as independent training sets would?

For each data set, 15 candidates are scored in a 5-fold search, and the ranking is
compared with their stability on disjoint halves. Then ``MostStableWithin`` is set
against selection by accuracy alone, on rows that neither search saw.
"""

import warnings

import numpy as np
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.model_selection import (
    GridSearchCV,
    ParameterGrid,
    StratifiedKFold,
    StratifiedShuffleSplit,
)
from sklearn.tree import DecisionTreeClassifier

from benchmarks import datasets
from benchmarks.timing import verdict
from sklearn_treestab import (
    MostStableWithin,
    ReplicatedEstimator,
    StabilityCV,
    make_stability_scorer,
)

GRID = {"max_depth": [2, 3, 5, 8, None], "min_samples_leaf": [1, 5, 20]}
TREE = DecisionTreeClassifier(random_state=0)
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def data_sets():
    for name in ("wdbc", "diabetes", "segment", "yeast", "page-blocks"):
        X, y = datasets.load(name)
        yield name, X.to_numpy(float), y.cat.codes.to_numpy()
    yield (
        "generated",
        *make_classification(2000, 20, n_informative=5, flip_y=0.1, random_state=0),
    )


def search(estimator, grid, X, y, cv=FOLDS):
    scoring = {"accuracy": "accuracy", "stability": make_stability_scorer()}
    fitted = GridSearchCV(estimator, grid, scoring=scoring, refit=False, cv=cv).fit(
        X, y
    )
    return fitted.cv_results_


def on_halves(params, X, y, X_eval=None):
    model = clone(TREE).set_params(**params)
    evaluation = StabilityCV(model, measures="adjusted_region", random_state=1)
    return evaluation.fit(X, y, X_eval=X_eval).summary_["mean"][0]


def correlations(X, y):
    truth = [on_halves(params, X, y) for params in ParameterGrid(GRID)]
    nested = {f"estimator__{key}": values for key, values in GRID.items()}
    return [
        spearmanr(truth, search(*arguments, X, y)["mean_test_stability"]).statistic
        for arguments in ((TREE, GRID), (ReplicatedEstimator(TREE), nested))
    ]


def selection(X, y):
    """Return (accuracy, stability, leaves) of each rule's pick, over five hold-outs."""
    outcomes = []
    for train, test in StratifiedShuffleSplit(5, test_size=0.3, random_state=0).split(
        X, y
    ):
        results = search(TREE, GRID, X[train], y[train], StratifiedKFold(5))
        for pick in (
            results["rank_test_accuracy"].argmin(),
            MostStableWithin()(results),
        ):
            params = results["params"][pick]
            model = clone(TREE).set_params(**params).fit(X[train], y[train])
            stability = on_halves(params, X[train], y[train], X_eval=X[test])
            outcomes.append(
                [model.score(X[test], y[test]), stability, model.get_n_leaves()]
            )
    return np.reshape(outcomes, (5, 2, 3)).mean(axis=0)


def main():
    datasets.require_data()
    warnings.filterwarnings("ignore", "The least populated class")
    print("              Spearman correlation   by accuracy -> by MostStableWithin")
    print(
        "set               bare  replicated   accuracy         stability        leaves"
    )
    found, picks = [], []
    for name, X, y in data_sets():
        found.append(correlations(X, y))
        picks.append(selection(X, y))
        print(line(name, found[-1], picks[-1]), flush=True)
    medians = np.median(found, axis=0)
    print(line("median / mean", medians, np.mean(picks, axis=0)))
    print(f"Target, both medians at least 0.85: {verdict(medians.min() >= 0.85)}")


def line(name, correlation, pick):
    accuracy, stability, leaves = pick.T
    return (
        f"{name:<14}{correlation[0]:8.3f}{correlation[1]:12.3f}   "
        f"{accuracy[0]:.3f} -> {accuracy[1]:.3f}   "
        f"{stability[0]:.3f} -> {stability[1]:.3f}   {leaves[0]:.0f} -> {leaves[1]:.0f}"
    )


if __name__ == "__main__":
    main()
