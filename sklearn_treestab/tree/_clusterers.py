"""Reader for clusterers, whose clusters are regions."""

from __future__ import annotations

from typing import Any

from sklearn.base import BaseEstimator, is_clusterer
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

from sklearn_treestab._data import Array
from sklearn_treestab.tree._reader import Reader


class ClustererReader(Reader):
    """Those that can place new rows, as k-means can and DBSCAN cannot."""

    kind = "clusterer"

    def accepts(self, model: Any) -> bool:
        if not isinstance(model, BaseEstimator) or not hasattr(model, "predict"):
            return False
        mixtures = GaussianMixture, BayesianGaussianMixture
        return is_clusterer(model) or isinstance(model, mixtures)

    def leaves(self, model: Any, X: Any) -> Array:
        return model.predict(X)
