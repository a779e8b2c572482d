"""BayesCF: an ordinal factor model across domains, fitted by Markov chain Monte Carlo."""
