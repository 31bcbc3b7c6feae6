"""Compiling, sampling, convergence checks, the `Fit` and its file format."""
