"""NumPy's functions as builders of graph nodes, in files named after its manual's chapters."""
