"""Measures that compare trees node by node."""
