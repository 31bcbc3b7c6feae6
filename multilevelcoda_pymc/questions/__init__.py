"""Questions about a fit's parameters, and about results."""
