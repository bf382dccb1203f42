"""The recipes that trained the shipped weights."""
