"""The model file: stored names and migrations."""
