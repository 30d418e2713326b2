"""Inputs whose right answer is known, in the places that average scores hardly see."""
