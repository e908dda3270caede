"""Hold live rows against the approved version of a model."""
