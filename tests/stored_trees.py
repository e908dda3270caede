"""Trees whose routes depend on more than their thresholds, with rows that show it.

``python -m tests.stored_trees`` records the installed release's JSON for each of them,
and what that release answers. Recorded files are never edited.
"""

import json
import lzma

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn import preprocessing as pp
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBRegressor

import sklearn_treestab as ts
from sklearn_treestab import learners
from sklearn_treestab.tree import as_trees
from tests import release

CODES = np.arange(120) % 4
Y = np.array([5.0, 0, 9, 1])[CODES]


def piped(*steps):
    return make_pipeline(*steps, DecisionTreeRegressor(random_state=0))


def cases():
    """Map a name to a model, its target, and tables. The first trains it."""
    grid, single = release.GRID, release.GRID.astype(np.float32)
    wide = pd.DataFrame({"a": 1.7e9 + 128 * np.arange(13), "b": 1.0})
    between = pd.DataFrame({"a": 1.7e9 + 16 * np.arange(97), "b": 1.0})
    marked = np.where(CODES == 2, -999.9, CODES)[:, None]
    stored = sparse.csr_matrix(np.where(CODES == 3, np.nan, CODES)[:, None])
    large = 1_700_000_000 + 128 * CODES[:, None]
    shops = pd.DataFrame({"size": np.repeat([*"SMLX"], 30), "shop": CODES})
    texts = [
        pd.DataFrame({"c": ["a", "a", "b", blank] * 30}, dtype=object)
        for blank in (None, np.nan)
    ]
    small = {"min_child_samples": 2, "min_data_per_group": 2, "min_data_in_bin": 1}
    light = LGBMRegressor(n_estimators=1, verbose=-1, n_jobs=1, **small)
    weighted = DecisionTreeClassifier(max_depth=2, class_weight="balanced")
    rows, labels = [release.X, release.WITH_MISSING], release.Y
    return {
        "float32": (
            piped(pp.StandardScaler()),
            np.arange(61),
            [grid[::2], grid, single],
        ),
        "widened": (
            piped(pp.FunctionTransformer(np.log1p), pp.StandardScaler()),
            np.arange(13),
            [wide, between, between.astype({"a": "float32"}), -between],
        ),
        "None and NaN": (
            piped(SimpleImputer(strategy="most_frequent"), pp.OneHotEncoder()),
            Y,
            [*texts, pd.concat(texts)],
        ),
        "marker": (
            piped(SimpleImputer(missing_values=-999.9)),
            Y,
            [marked, marked.astype(np.float32)],
        ),
        "sparse": (
            make_pipeline(SimpleImputer(), XGBRegressor(n_estimators=1, n_jobs=1)),
            Y,
            [stored, stored.toarray()],
        ),
        "integers": (light, Y, [large, large + 64, large + 64.0]),
        "codes": (
            clone(light).set_params(min_split_gain=1),
            Y,
            [shops.astype({one: "category"}) for one in ("size", "shop")],
        ),
        "neighbours": (piped(KNNImputer()), release.TARGET, rows),
        "C4.5": (learners.C45Classifier(min_samples_leaf=5), labels, rows[::-1]),
        "calibrated": (CalibratedClassifierCV(weighted, ensemble=False), labels, rows),
        "threshold": (
            FixedThresholdClassifier(weighted, threshold=0.3),
            labels == "low",
            rows,
        ),
        "anchored": (
            ts.AnchoredTreeClassifier(release.cart().fit(rows[0][:60], labels[:60])),
            labels,
            rows,
        ),
        "distilled": (
            learners.DistilledTreeClassifier(max_leaf_nodes=4, random_state=0),
            labels,
            rows,
        ),
    }


def answers(tree, X):
    """Return what a tree makes of some rows, or None if it refuses them."""
    try:
        found = {"apply": tree.apply(X), "predict": tree.predict(X)}
    except ValueError:
        return None
    if tree.classes is not None:
        found["predict_proba"] = tree.predict_proba(X)
    return release.plain(found)


if __name__ == "__main__":
    record = {}
    for name, (model, y, tables) in cases().items():
        options = {"categorical_feature": ["shop"]} if name == "codes" else {}
        tree = as_trees(model.fit(tables[0], y, **options))[0]
        record[name] = {
            "json": tree.to_json(),
            "rules": tree.rules(),
            "answers": [answers(tree, X) for X in tables],
        }
    path = release.STORED / ts.__version__ / "trees.json.xz"
    path.write_bytes(lzma.compress(json.dumps(record).encode()))
