"""The yardstick's workloads on a GPU, or on a chosen number of cores."""
