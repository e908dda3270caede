"""Retraining boosters and forests: the anchored blend beside a refit."""
