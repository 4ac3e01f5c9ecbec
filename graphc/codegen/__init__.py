"""Loop program to text."""
