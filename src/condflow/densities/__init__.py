"""Densities of one or several targets, and the public `Distribution` over them."""
