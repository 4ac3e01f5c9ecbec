"""The public functions: thin wrappers over the layers beneath."""
