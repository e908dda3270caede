"""Generated data for the learners' tests."""

import numpy as np
import pandas as pd


def mixed_data(seed, n_rows=300, *, gaps=0.0, n_numeric=3, n_nominal=3, n_classes=3):
    """Return a frame and labels that depend, with noise, on most of its columns.

    Numbers come at several precisions. Categories and classes are declared out of
    alphabetical order, and some of them are rare or unused.
    """
    rng = np.random.default_rng(seed)
    scores = rng.gumbel(size=(n_rows, n_classes))
    columns = {}
    for place in range(n_numeric):
        x = rng.normal(size=n_rows).round(rng.choice([0, 1, 3, 9]))
        scores += np.outer(x, rng.normal(size=n_classes))
        columns[f"n{place}"] = x
    for place in range(n_nominal):
        count = rng.integers(2, 9)
        codes = rng.choice(count, n_rows, p=rng.dirichlet(np.full(count, 2.0)))
        scores += rng.normal(size=(count, n_classes))[codes]
        declared = [f"v{code}" for code in rng.permutation(count + rng.integers(2))]
        columns[f"c{place}"] = pd.Categorical.from_codes(codes, declared)
    X = pd.DataFrame(columns)
    X = X.mask(rng.random(X.shape) < gaps * rng.integers(3, size=X.shape[1]))
    declared = [f"k{code}" for code in rng.permutation(n_classes + rng.integers(2))]
    return X, pd.Series(pd.Categorical.from_codes(scores.argmax(axis=1), declared))


def declared_proba(model, X, y):
    """Return probabilities with one column per class that ``y`` declares."""
    proba = pd.DataFrame(model.predict_proba(X), columns=model.classes_)
    return proba.reindex(columns=y.cat.categories, fill_value=0.0).to_numpy()


def from_counts(table):
    """Expand ``{value: {label: count}}`` into a frame with one column, and labels."""
    rows = [
        (value, label)
        for value, counts in table.items()
        for label, count in counts.items()
        for _ in range(count)
    ]
    frame = pd.DataFrame(rows, columns=["x", "y"])
    return frame[["x"]], frame["y"]
