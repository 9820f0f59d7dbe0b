"""Benchmarks of eigencut beside its baselines. Run each as `python -m bench.NAME --help`."""
