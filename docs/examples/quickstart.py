"""Pick a stable tree among those that score well, and say how stable it is."""

from sklearn.datasets import load_breast_cancer
from sklearn.tree import DecisionTreeClassifier

import sklearn_treestab as ts

data = load_breast_cancer(as_frame=True)
X, y = data.data, data.target_names[data.target]

grid = {"max_depth": [2, 3, 5, None], "min_samples_leaf": [1, 5, 20]}
search = ts.make_stability_search(DecisionTreeClassifier(random_state=0), grid)
tree = search.fit(X, y).best_estimator_.estimator_
evaluation = ts.StabilityCV(tree).fit(X, y)
print(evaluation.headline())

accuracy = search.cv_results_["mean_test_accuracy"]
picked, best = accuracy[search.best_index_], accuracy.max()
print(f"\nPicked: {tree}")
print(f"Its accuracy is {picked:.1%}, and the best candidate's is {best:.1%}.\n")
print(ts.as_tree(tree))

ts.stability_report(evaluation, search=search).save("stability-report.html")
print("\nThe report is in stability-report.html.")
