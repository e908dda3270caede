"""What this package's meta-estimators have in common."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from sklearn_treestab._data import Array


class Wrapper(MetaEstimatorMixin, BaseEstimator):
    """Takes the input that ``estimator`` takes, and fits it as ``estimator_``."""

    estimator: Any
    estimator_: Any

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in ``fit``."""
        return self._treestab_inner().n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns seen in ``fit``, if they had any."""
        return self._treestab_inner().feature_names_in_

    def _treestab_inner(self) -> Any:
        check_is_fitted(self, "estimator_")
        return self.estimator_

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = deepcopy(inner.input_tags)
        tags.target_tags = deepcopy(inner.target_tags)
        return tags
