"""The benchmarks, with a folder for each suite. Run one from the root of the checkout, by `python -m benchmarks.…`."""
