"""Tune a tree by accuracy and stability, and report on the winner."""

from itertools import zip_longest

from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import (
    MostStableWithin,
    ReplicatedEstimator,
    StabilityCV,
    as_tree,
    make_stability_scorer,
    stability_report,
)

data = load_breast_cancer(as_frame=True)
X, y = data.data, data.target_names[data.target]

tree = DecisionTreeClassifier(random_state=0)
search = GridSearchCV(
    ReplicatedEstimator(tree),
    {
        "estimator__max_depth": [2, 3, 5, None],
        "estimator__min_samples_leaf": [1, 5, 20],
    },
    scoring={"accuracy": "accuracy", "stability": make_stability_scorer()},
    refit=MostStableWithin("accuracy", "stability"),
    cv=StratifiedKFold(5, shuffle=True, random_state=0),
).fit(X, y)
results = search.cv_results_


def describe(title, candidate):
    params = {
        name.removeprefix("estimator__"): value
        for name, value in results["params"][candidate].items()
    }
    fitted = as_tree(clone(tree).set_params(**params).fit(X, y))
    return [
        title,
        ", ".join(f"{name}={value}" for name, value in params.items()),
        f"accuracy {results['mean_test_accuracy'][candidate]:.3f}, "
        f"stability {results['mean_test_stability'][candidate]:.3f}",
        "",
        *str(fitted).splitlines(),
    ]


left = describe("PICKED BY ACCURACY ALONE", results["rank_test_accuracy"].argmin())
right = describe("PICKED BY THE STABILITY RULE", search.best_index_)
width = max(map(len, left)) + 3
for first, second in zip_longest(left, right, fillvalue=""):
    print(f"{first:<{width}}{second}".rstrip())

print(f"\n{search.refit.summary(results)}")

evaluation = StabilityCV(search.best_estimator_.estimator_).fit(X, y)
print(f"\n{evaluation.summary()}\n")

stability_report(evaluation).save("stability-report.html")
print("The marked-up tree and its rules are in stability-report.html.")
