"""Each example is a script. The tests and benchmarks also import some of them."""
