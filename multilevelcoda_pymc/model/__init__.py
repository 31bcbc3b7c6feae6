"""Equations bound to rows, their unknowns, and the PyMC model made from them."""
