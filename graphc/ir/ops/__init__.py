"""The primitives, a family to a file. Each file imports only those that its rules emit."""
