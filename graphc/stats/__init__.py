"""Probability distributions, with the names and meanings of `scipy.stats`."""
