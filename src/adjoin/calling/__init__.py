"""From graphs and Python functions to callables on arrays: tracing, and the handling of arrays."""
