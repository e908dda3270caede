"""Draw marked-tree.png. Run with ``python docs/images/draw.py``."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import StabilityCV
from sklearn_treestab.display import TreeStabilityDisplay

if __name__ == "__main__":
    # The loans of defend.md.
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        rng.integers(100, size=(4000, 3)), columns=["income", "debt", "age"]
    )
    risk = np.where(X.income > 40, 0.04, np.where(X.debt > 50, 0.25, 0.07))
    y = np.where(rng.random(4000) < risk, "bad", "good")
    tree = DecisionTreeClassifier(
        max_leaf_nodes=5, min_samples_leaf=100, random_state=0
    )
    path = Path(__file__).with_name("marked-tree.png")
    figure = TreeStabilityDisplay.from_estimator(StabilityCV(tree).fit(X, y)).figure_
    figure.savefig(path, dpi=150, bbox_inches="tight")
    # A palette keeps the file small.
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)
