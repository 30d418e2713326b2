"""How fast condflow is, and how it scales: `python -m benchmarks.speed`."""
