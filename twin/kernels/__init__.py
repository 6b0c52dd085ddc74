"""Field formulas, and the one loop that sums any of them over sources and points."""
