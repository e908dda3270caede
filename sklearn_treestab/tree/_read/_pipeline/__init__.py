"""Splits carried back through a pipeline, to the user's columns and units."""
