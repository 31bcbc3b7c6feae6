"""Filling in zeros, missing parts and missing covariates."""
