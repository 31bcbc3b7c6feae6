"""One file for each kind of term: its columns, parameters, priors and saved form."""
