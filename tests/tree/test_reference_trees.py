"""Trees from Weka and R route the UCI rows as those programs did."""

import numpy as np
import pytest

from sklearn_treestab import Tree


@pytest.mark.parametrize(
    ("learner", "count"), [("j48", 36), ("ctree", 20), ("cart", 20)]
)
def test_full_trees(uci, learner, count):
    names = [path.stem for path in (uci.DATA / "reference" / learner).glob("*.json")]
    assert len(names) == count
    for name in names:
        stored, (X, _) = uci.reference(learner, name), uci.load(name)
        tree = Tree.from_nested(stored["tree"])
        assert tree.to_nested() == stored["tree"]
        assert Tree.from_json(tree.to_json()) == tree
        assert len(tree.rules()) == tree.n_leaves
        # J48 predicts a row with gaps from several leaves at once.
        whole = X.notna().all(axis=1).to_numpy()
        assert (tree.predict(X) == stored["predicted"])[whole].all(), name
        if "leaf" in stored:
            positions = np.searchsorted(tree._nodes.leaves, tree.apply(X))
            assert positions.tolist() == stored["leaf"], name


def test_fold_trees(uci):
    paths = list((uci.DATA / "reference" / "j48_folds").glob("*.json"))
    assert len(paths) == 6
    for path in paths:
        stored, (X, _) = uci.reference("j48_folds", path.stem), uci.load(path.stem)
        whole = X.notna().all(axis=1).to_numpy()
        for fold, spec in enumerate(stored["trees"]):
            rows = whole & (np.array(stored["fold"]) == fold)
            assert (Tree.from_nested(spec).predict(X) == stored["predicted"])[
                rows
            ].all()
