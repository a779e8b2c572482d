"""CFMPM and TLMPM: ordered thresholds over several dimensions of interest."""
