"""Simulated data, and studies of what a design can detect."""
