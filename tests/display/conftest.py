import numpy as np
import pandas as pd
import pytest

from sklearn_treestab.learners import C45Classifier
from tests.display.common import LABELS, NAMES
from tests.inspection.common import evaluate, tree
from tests.trees import mixed_frame


@pytest.fixture(scope="session")
def evaluations():
    """Five nodes with awkward names, 499 nodes on 300 features, and a multiway tree."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((200, 3)), columns=NAMES)
    y = np.where((X.iloc[:, 0] > 0.4) & (X.iloc[:, 2] > 0.3), *LABELS)
    wide, noise = rng.random((1200, 300)), rng.integers(4, size=1200)
    mixed, labels = mixed_frame(gaps=True)
    mixed["zone"] = rng.choice([f"<i>zone {k}" for k in range(12)], len(mixed))
    labels[mixed.zone == "<i>zone 1"] = "$?$"
    large = tree(max_leaf_nodes=250, max_features=5)
    return {
        "small": evaluate(tree(), X, y, n_repeats=3, measures=None),
        "large": evaluate(large, wide, noise, n_repeats=3),
        "multiway": evaluate(C45Classifier(), mixed, labels, n_repeats=3),
    }
