"""What was generated, for people to read."""
