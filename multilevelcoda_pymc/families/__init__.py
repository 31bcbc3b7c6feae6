"""One record per family: parameters, links, support, default priors, distribution, mean."""
