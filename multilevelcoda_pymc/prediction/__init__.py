"""Reference grids, expected values, predictive draws, likelihoods and summaries of draws."""
