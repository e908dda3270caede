"""Read a pipeline's tree in your own columns, and use its regions as features."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import RegionEncoder, StabilityCV, as_tree

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": rng.integers(18, 80, 1000),
        "plan": rng.choice(["basic", "family", "premium"], 1000),
        "calls": np.where(rng.random(1000) < 0.1, np.nan, rng.poisson(3, 1000)),
    }
)
at_risk = ((X.age < 35) & (X.plan == "basic")) | (X.calls > 5)
y = np.where(at_risk ^ (rng.random(1000) < 0.05), "leaves", "stays")

columns = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "calls"]),
    (OneHotEncoder(handle_unknown="ignore"), ["plan"]),
)
model = make_pipeline(columns, DecisionTreeClassifier(max_leaf_nodes=4, random_state=0))

evaluation = StabilityCV(model, measures=["adjusted_region", "edit_distance"]).fit(X, y)
print(*as_tree(evaluation.estimator_).rules(), sep="\n")
print(f"\n{evaluation.summary()}\n")

on_regions = make_pipeline(RegionEncoder(model), LogisticRegression())
print(f"Accuracy on the regions alone: {cross_val_score(on_regions, X, y).mean():.3f}")
print(pd.DataFrame(on_regions.fit(X, y)[0].regions_).to_string())
