"""`jit`, `compile` and `build`: tracing, arguments and results."""
