"""Random numbers from a counter-based generator, with the names of `jax.random`."""
