"""Benchmarks of condflow and its peers. Run from the checkout: `python -m benchmarks.NAME`."""
