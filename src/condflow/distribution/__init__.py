"""The public `Distribution`, and what it asks of a density."""
