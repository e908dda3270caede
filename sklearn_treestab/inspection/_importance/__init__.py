"""Which drivers of a model hold from one refit to the next."""
