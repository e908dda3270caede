"""One small tree that imitates a steadier model."""
