"""Which splits of a fitted tree are real."""
