"""Frames to columns: type inference, the schema, observations and folds."""
