"""Substitution, pivots, marginal means, the optimum, R² and model comparison."""
