"""Say what changed since the last version of a model, without its pickle."""

from pathlib import Path

from sklearn.datasets import load_wine
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import Tree, as_tree, tree_diff

X, y = load_wine(return_X_y=True, as_frame=True)
model = DecisionTreeClassifier(max_depth=2, random_state=0)

# Last quarter there were fewer rows.
earlier = X.index % 4 > 0
stored = Path("last-quarter.json")
stored.write_text(as_tree(model.fit(X[earlier], y[earlier])).to_json())

print(tree_diff(Tree.from_json(stored.read_text()), model.fit(X, y), X))
