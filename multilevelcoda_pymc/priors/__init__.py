"""Prior distributions, and the vectors of unknowns that they are put on."""
