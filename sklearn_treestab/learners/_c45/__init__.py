"""C4.5: the estimator, its grower and its search for splits."""
