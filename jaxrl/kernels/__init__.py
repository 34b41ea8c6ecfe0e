"""Pallas kernels, and the XLA twins that are their fallback and their test oracle."""
