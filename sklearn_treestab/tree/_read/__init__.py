"""From a fitted model to a tree: its wrappers, its library, its steps, the check."""
