"""Columns of a table to numbers: features, targets and row weights."""
