"""The parts of benchmark.py. Each has `report()`, which yields Markdown tables."""
