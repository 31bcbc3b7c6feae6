"""What happens to the outcome when time moves, or a covariate changes."""
