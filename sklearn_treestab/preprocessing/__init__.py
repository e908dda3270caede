"""Transformers from trees to regions."""

from sklearn_treestab.preprocessing._regions import RegionEncoder, RegionPartitioner
from sklearn_treestab.utils._estimators import publish

__all__ = ["RegionEncoder", "RegionPartitioner"]

publish(__name__)
