"""Timings of magtwin beside its peers. Run `python -m benchmarks --help`."""
