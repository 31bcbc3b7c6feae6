"""Draws that allow for a survey's weights, strata and sampling units."""
