"""Transformers from trees to regions."""

from sklearn_treestab.preprocessing._regions import RegionEncoder, RegionPartitioner

__all__ = ["RegionEncoder", "RegionPartitioner"]
