"""Benchmarks of condflow and its peers. Run them from the checkout, as `python -m benchmarks.NAME`."""
