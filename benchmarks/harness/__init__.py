"""What the suites share. The checks against float64 are the yardstick's, in `yardstick/run.py`."""
