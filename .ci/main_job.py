"""Search and retrain in a bare environment. The argument is "compiled" or "plain"."""

import importlib.util
import sys
import warnings
from pathlib import Path

from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

import sklearn_treestab as ts
from sklearn_treestab.display import change_report
from sklearn_treestab.learners import C45Classifier

package = Path(ts.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").is_file()
assert not any(map(importlib.util.find_spec, ["pandas", "matplotlib", "Cython"]))

X, y = load_iris(return_X_y=True)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    search = GridSearchCV(
        DecisionTreeClassifier(random_state=0),
        {"max_depth": [1, 2]},
        scoring={"accuracy": "accuracy", "stability": ts.make_stability_scorer()},
        refit=ts.MostStableWithin(),
    ).fit(X, y)
    evaluation = ts.StabilityCV(search.best_estimator_, measures="all").fit(X, y)
    ts.stability_report(evaluation).save("report.html")
    previous = ts.Tree.from_json(ts.as_tree(search).to_json())
    update = ts.AnchoredTreeClassifier(previous).fit(X[::2], y[::2])
    change_report(previous, update, X[1::2], y[1::2]).save("changes.html")
    n_leaves = C45Classifier().fit(X, y).get_n_leaves()

assert search.best_params_ == {"max_depth": 2}
assert "edit_distance" in evaluation.summary()
assert list(update.changes_["action"]) == ["kept", "kept"]
assert n_leaves == 5
messages = [str(warning.message) for warning in caught]
assert len(messages) == (sys.argv[1] == "plain"), messages
assert all("without its compiled kernels" in message for message in messages)
