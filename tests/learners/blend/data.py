"""Loans with a known risk, and quick learners of it."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier


def loans(seed, n=600, slope=3.0, level=0.0):
    """Return three numeric columns, and a class whose log-odds are linear in two."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((n, 3)), columns=["debt", "age", "noise"])
    risk = expit(level + slope * (2 * X.debt - 1) + 1 - 2 * X.age)
    return X, 1 * (rng.random(n) < risk).to_numpy()


def mixed(seed, shops="ab", **options):
    """Add a categorical column, and missing values."""
    X, y = loans(seed, **options)
    shop = np.random.default_rng(seed).choice(list(shops), len(y))
    return X.assign(age=X.age.mask(X.noise < 0.1), shop=pd.Categorical(shop)), y


def encoded(model):
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["shop"]), remainder="passthrough"
    )
    return make_pipeline(columns, model)


def noisy(**options):
    """A learner whose refits differ much."""
    return DecisionTreeClassifier(min_samples_leaf=15, random_state=0, **options)
