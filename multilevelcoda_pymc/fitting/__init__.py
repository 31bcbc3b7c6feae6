"""From a formula and data to a `Fit`."""
