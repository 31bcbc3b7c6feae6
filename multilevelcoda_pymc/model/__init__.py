"""From a design to a PyMC graph."""
